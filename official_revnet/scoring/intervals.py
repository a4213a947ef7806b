"""Gives a score its 95% interval, as if the images had been drawn independently.

A share gets Wilson's interval. An AUC gets that of a share with Hanley and McNeil's variance. The
limits of a mean over classes are combined from the classes' own, by Zou and Donner's method.
"""

import numpy as np

_Z = 1.96


def of_mean_share(shares: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """Returns the limits for the mean of `shares`, each of which is of so many cases."""
    pull = _Z**2 / counts
    centres = (shares + pull / 2) / (1 + pull)
    halves = np.sqrt(pull * shares * (1 - shares) + pull**2 / 4) / (1 + pull)
    below, above = (np.linalg.norm(centres + x * halves - shares) / len(shares) for x in (-1, 1))
    return float(max(shares.mean() - below, 0)), float(min(shares.mean() + above, 1))


def of_mean_auc(aucs: np.ndarray, positives: np.ndarray, total: int) -> tuple[float, float]:
    negatives = total - positives
    # Hanley and McNeil's variance over that of one trial, which stays finite at an AUC of 1.
    spread = 1 + (positives - 1) * (1 - aucs) / (2 - aucs) + (negatives - 1) * aucs / (1 + aucs)
    return of_mean_share(aucs, positives * negatives / spread)
