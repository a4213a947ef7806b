"""Carries a GeoTIFF's place on the earth over to a map that is made from it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

_SCALE, _TIE_POINTS, _MATRIX, _KEYS, _POLYNOMIALS = 33550, 33922, 34264, 34735, 50844
_TYPES = {_SCALE: "d", _TIE_POINTS: "d", _MATRIX: "d", _KEYS: "H", 34736: "d", 34737: "s"}
_TYPES[_POLYNOMIALS] = "d"
# The key which says that coordinates are those of the pixels' centres, and not of their corners.
_PIXEL_IS_POINT = [1025, 0, 1, 2]


def read(page: Any) -> dict[int, Any]:
    return {code: page.tags[code].value for code in _TYPES if code in page.tags}


def as_extra_tags(tags: Mapping[int, Any], factor: int) -> list[tuple[int, str, int, Any, bool]]:
    """Returns the tags as tifffile writes them, for a map that is `factor` times smaller."""
    own = {x: value if _TYPES[x] == "s" else np.ravel(value).copy() for x, value in tags.items()}
    keys = np.reshape(own.get(_KEYS, []), (-1, 4)).tolist()
    shift = (factor - 1) / 2 if _PIXEL_IS_POINT in keys else 0
    if _SCALE in own:
        own[_SCALE][:2] *= factor
    if _TIE_POINTS in own:
        places = own[_TIE_POINTS].reshape(-1, 6)[:, :2]
        places[:] = (places - shift) / factor
    if _MATRIX in own:
        matrix = own[_MATRIX].reshape(4, 4)
        matrix[:, 3] += shift * matrix[:, :2].sum(1)
        matrix[:, :2] *= factor
    if _POLYNOMIALS in own:  # They give the centre of a pixel, by an offset and a scale.
        own[_POLYNOMIALS][2:4] = (own[_POLYNOMIALS][2:4] - (factor - 1) / 2) / factor
        own[_POLYNOMIALS][7:9] /= factor
    return [
        (code, "s", 0, value.encode(), True)
        if isinstance(value, str)
        else (code, _TYPES[code], len(value), value.tolist(), True)
        for code, value in own.items()
    ]
