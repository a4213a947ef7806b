"""Fits the values that become black and white to a sample of a data set.

The range has to hold what most images show, and must not follow a glint, a cloud or a dead pixel.
So each part of the sample is measured by itself, and the most extreme tenth of them has no say.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

# The values that become black and white.
Range = tuple[float, float]

# What files hold where nothing was measured, even if no tag says so.
_FILLERS, _HUGE = (0, -9999, -32767, -32768, 65535), 1e30
_OUTSIDE_THE_BODY, _STRAY, _LEAST_STRAY = 0.005, 0.0001, 3
_FEWEST_FOR_A_STRAY, _ODD_PARTS = 200, 0.1
# In spans of the body. Small bright spots are clipped there, so the body keeps enough levels.
_FARTHEST_REACH = 3
_MARGIN = 1 / 8


class Spread(NamedTuple):
    """The values of one part. The body holds 99% of them, and the ends all but a few."""

    lowest: float
    body_low: float
    body_high: float
    highest: float


def without_fillers(values: np.ndarray) -> np.ndarray:
    wide = values.astype(np.result_type(values.dtype, np.float32))
    return values[~np.isin(wide, _FILLERS) & (abs(wide) < _HUGE)]


def measure(values: np.ndarray) -> Spread | None:
    """Returns None if the part holds nothing but fillers."""
    if not (count := (values := without_fillers(values)).size):
        return None
    stray = min(max(int(_STRAY * count), _LEAST_STRAY), count // _FEWEST_FOR_A_STRAY)
    outside = max(int(_OUTSIDE_THE_BODY * count), stray)
    ranks = [stray, outside, count - 1 - outside, count - 1 - stray]
    return Spread(*np.partition(values, ranks)[ranks].tolist())


def fit(parts: Sequence[Spread], are_whole: bool) -> Range:
    """Returns a sensor's own range if the data fills half of that, and else the data's.

    `are_whole` says whether the values are whole numbers.
    """
    if not parts:
        return 0, 65535 if are_whole else 1
    lowest, body_lows, body_highs, highest = np.array(parts, np.float64).T
    # Flat parts must not make the reach so short that what they differ in is lost.
    span = _usual_top(body_highs) + _usual_top(-body_lows) or highest.max() - lowest.min()
    low, high = -_upper_end(-lowest, -body_lows, span), _upper_end(highest, body_highs, span)
    white = (
        1 if high <= 1 and not are_whole else 2 ** max(math.ceil(max(high, 0)).bit_length(), 8) - 1
    )
    if low >= 0 and (2 * (high - low) >= white or low == high):
        return 0, white
    margin = _MARGIN * (high - low) or 1
    digits = min(1 - math.floor(math.log10(margin)), 0 if are_whole else 30)
    margin = max(margin, 1) if are_whole else margin
    ends = max(low - margin, 0) if low >= 0 else low - margin, high + margin
    black, white = (round(float(x), digits) if digits > 0 else int(round(x, digits)) for x in ends)
    return black, white


def to_text(value: Any) -> str:
    number = float(value)
    return f"{number:,.0f}" if number.is_integer() and abs(number) < _HUGE else f"{number:,.7g}"


def _upper_end(ends: np.ndarray, bodies: np.ndarray, span: float) -> float:
    """Returns the usual end of the parts, or a higher one that is not far out."""
    reach = _usual_top(bodies) + _FARTHEST_REACH * span
    usual = min(_usual_top(ends), reach)
    return max(usual, bodies[bodies <= reach].max(), *ends[ends <= usual + span / 2])


def _usual_top(values: np.ndarray) -> float:
    return float(np.quantile(values, 1 - _ODD_PARTS, method="nearest"))
