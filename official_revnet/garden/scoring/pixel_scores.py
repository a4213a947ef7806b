"""Compares a segmenter's labels with the true ones, pixel by pixel."""

import collections

import numpy as np

_PIXELS_AT_ONCE = 2**20


def count_pairs(
    true: np.ndarray, guess: np.ndarray, class_count: int, ignored: int
) -> collections.Counter[tuple[int, int]]:
    """Counts the pixels by their true and their predicted label, except the `ignored` true one."""
    counts = collections.Counter[tuple[int, int]]()
    rows = max(_PIXELS_AT_ONCE // true.shape[1], 1)
    for top in range(0, len(true), rows):
        band = true[top : top + rows].astype(np.int64)
        pairs = np.bincount((band * class_count + guess[top : top + rows])[band != ignored])
        for pair in np.flatnonzero(pairs).tolist():
            counts[divmod(pair, class_count)] += int(pairs[pair])
    return counts


def summarize(counts: collections.Counter[tuple[int, int]], class_count: int) -> dict[str, float]:
    """Returns `mean_iou` and each `iou/LABEL`. A class that is nowhere scores 0."""
    shared, either = np.zeros(class_count), np.zeros(class_count)
    for (true, guess), count in counts.items():
        shared[true] += count * (true == guess)
        either[list({true, guess})] += count
    ious = shared / np.maximum(either, 1)
    return {"mean_iou": float(ious.mean()), **{f"iou/{x}": float(y) for x, y in enumerate(ious)}}
