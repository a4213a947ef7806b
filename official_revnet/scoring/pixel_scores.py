"""Compares a segmenter's labels with the true ones, pixel by pixel."""

import collections
from collections.abc import Collection, Mapping

import numpy as np

_PIXELS_AT_ONCE = 2**20


def count_pairs(
    true: np.ndarray, guess: np.ndarray, class_count: int, ignored: Collection[int]
) -> collections.Counter[tuple[int, int]]:
    """Counts the pixels by their true and their predicted label, except the `ignored` true ones."""
    counts = collections.Counter[tuple[int, int]]()
    rows = max(_PIXELS_AT_ONCE // true.shape[1], 1)
    for top in range(0, len(true), rows):
        band = true[top : top + rows].astype(np.int64)
        pairs = np.bincount(
            (band * class_count + guess[top : top + rows])[~np.isin(band, [*ignored])]
        )
        for pair in np.flatnonzero(pairs).tolist():
            counts[divmod(pair, class_count)] += int(pairs[pair])
    return counts


def summarize(counts: Mapping[tuple[int, int], float], class_count: int) -> dict[str, float]:
    """Returns `mean_iou`, and each `iou/LABEL`.

    A class that no pixel truly has scores -1, and is not in the mean. Pixels that are taken for it
    still count against their own class.
    """
    shared, either, is_present = np.zeros([3, class_count])
    for (true, guess), count in counts.items():
        shared[true] += count * (true == guess)
        either[list({true, guess})] += count
        is_present[true] = 1
    ious = np.where(is_present, shared / np.maximum(either, 1), -1).tolist()
    scored = [each for each in ious if each >= 0]
    return {
        "mean_iou": sum(scored) / max(len(scored), 1),
        "classes_scored": len(scored),
        "classes_absent": class_count - len(scored),
        **{f"iou/{label}": each for label, each in enumerate(ious)},
    }


def rescale_earlier_mean(mean_iou: float, later: Mapping[str, float]) -> float:
    """Converts a mean that counted absent classes as 0, by the `later` scores on the same data."""
    scored = later["classes_scored"]
    return mean_iou * (scored + later["classes_absent"]) / max(scored, 1)
