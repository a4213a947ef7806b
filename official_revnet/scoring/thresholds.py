"""Fits the least score at which a class or a box counts."""

from collections.abc import Callable, Sequence

import numpy as np

USUAL = 0.5
_MOST_CANDIDATES = 2_000
# Takes the true and the false positives at each candidate, and how many cases there are of each.
Measure = Callable[[np.ndarray, np.ndarray, int, int], np.ndarray]


def f1(true: np.ndarray, false: np.ndarray, positives: int, negatives: int) -> np.ndarray:
    return 2 * true / (true + false + positives)


def balanced_accuracy(
    true: np.ndarray, false: np.ndarray, positives: int, negatives: int
) -> np.ndarray:
    return (true / positives + 1 - false / max(negatives, 1)) / 2


def fit(classes: Sequence[tuple[np.ndarray, np.ndarray, int]], measure: Measure) -> float:
    """Returns the threshold with the highest mean measure. Of equals, that nearest to `USUAL`.

    Each class gives its right guesses' scores, its wrong ones', and how many there were to find.
    """
    classes = [each for each in classes if each[2]]
    scores = np.unique(np.concatenate([[0.0, 1.0], *(x for each in classes for x in each[:2])]))
    # Halfway between two scores, rounding cannot move either to the other side.
    between = (scores[1:] + scores[:-1]) / 2
    candidates = np.r_[USUAL, between[:: len(between) // _MOST_CANDIDATES + 1]]
    total = np.zeros(len(candidates))
    for right, wrong, count in classes:
        true, false = (
            np.asarray(len(x) - np.searchsorted(np.sort(x), candidates)) for x in (right, wrong)
        )
        total += measure(true, false, count, len(wrong))
    best = candidates[total >= total.max() - 1e-9]
    return float(best[abs(best - USUAL).argmin()])
