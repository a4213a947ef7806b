"""Scores a classifier's probabilities, with scikit-learn, alike in training and in `evaluate`.

The truth, the guesses and the probabilities each have a row for an image and a column for a class.
A score is -1 where there is nothing to score, and such a class is in no mean.
"""

import numpy as np

from official_revnet.scoring import intervals, thresholds

# With more, a probability for each image and class would take too much memory and time.
MOST_CLASSES = 500
# It is moved by a rare class as by a common one, and by every change in a probability.
MAIN_SCORE = "balanced_skill"
BY_CLASS = ("f1", "average_precision", "auc")
ByLabel = dict[int, dict[str, float]]


def guess(probabilities: np.ndarray, threshold: float, has_several: bool) -> np.ndarray:
    """Says which classes each image is taken for. Of two, the second needs the `threshold`."""
    passes = probabilities.astype(np.float64) >= threshold
    if has_several:
        return passes
    best = passes[..., 1] if probabilities.shape[-1] == 2 else probabilities.argmax(-1)
    return np.equal.outer(best, np.arange(probabilities.shape[-1]))


def has_threshold(class_count: int, has_several: bool) -> bool:
    return has_several or class_count == 2


def fit_threshold(truth: np.ndarray, probabilities: np.ndarray, has_several: bool) -> float:
    """Returns that of the best mean F1 for several labels, or else the best balanced accuracy."""
    if not has_several and not truth.any(0).all():
        return thresholds.USUAL
    columns = [*zip(truth.T, probabilities.T, strict=True)][0 if has_several else 1 :]
    classes = [(scores[true], scores[~true], int(true.sum())) for true, scores in columns]
    return thresholds.fit(classes, thresholds.f1 if has_several else thresholds.balanced_accuracy)


def summarize(
    truth: np.ndarray, probabilities: np.ndarray, threshold: float, has_several: bool
) -> tuple[dict[str, float], ByLabel]:
    """Returns the overall scores, some with `_low` and `_high` limits, and each label's."""
    from sklearn import metrics  # Slow to import.

    probabilities = np.nan_to_num(probabilities)  # A run that has diverged is reported elsewhere.
    guesses, total = guess(probabilities, threshold, has_several), len(truth)
    by_label: ByLabel = {}
    for label, (true, guessed, scores) in enumerate(
        zip(truth.T, guesses.T, probabilities.T, strict=True)
    ):
        hits, count, taken = int((true & guessed).sum()), int(true.sum()), int(guessed.sum())
        by_label[label] = {
            "count": count,
            "precision": hits / max(taken, 1),
            "recall": hits / max(count, 1),
            "f1": 2 * hits / (count + taken) if count else -1.0,
            "average_precision": float(metrics.average_precision_score(true, scores))
            if count
            else -1.0,
            "auc": float(metrics.roc_auc_score(true, scores)) if 0 < count < total else -1.0,
        }
    counts, aucs = (np.array([row[x] for row in by_label.values()]) for x in ("count", "auc"))
    # Two classes have one curve, and with one label a class's negatives are the others' positives.
    is_ranked = (aucs >= 0) & (np.arange(len(aucs)) >= (len(aucs) == 2 and not has_several))
    sides = [truth, ~truth] if has_several else [truth]
    cases = np.concatenate([side.sum(0) for side in sides])
    right = np.concatenate([(side & (guesses == truth)).sum(0) for side in sides])
    overall = {
        **_shares("accuracy", np.array([(guesses == truth).all(1).sum()]), np.array([total])),
        **_shares("balanced_accuracy", right[cases > 0], cases[cases > 0]),
        "auc": -1.0,
        **{name: _mean([row[name] for row in by_label.values()]) for name in BY_CLASS[:2]},
        MAIN_SCORE: _balanced_skill(truth, probabilities, has_several),
    }
    if is_ranked.any():
        low, high = intervals.of_mean_auc(aucs[is_ranked], counts[is_ranked], total)
        overall |= {"auc": float(aucs[is_ranked].mean()), "auc_low": low, "auc_high": high}
    if has_threshold(truth.shape[1], has_several):
        overall["threshold"] = threshold
    return overall, by_label


def _balanced_skill(truth: np.ndarray, probabilities: np.ndarray, has_several: bool) -> float:
    """Returns Brier's skill, with each class weighted alike: 0 for an even guess, and 1 at best."""
    errors = np.square(probabilities - truth, dtype=np.float64)
    if has_several:
        columns = zip([*truth.T, *~truth.T], [*errors.T] * 2, strict=True)
        return 1 - 4 * float(np.mean([own[side].mean() for side, own in columns if side.any()]))
    by_image, even = errors.sum(1), 1 - 1 / max(truth.shape[1], 2)
    return 1 - float(np.mean([by_image[true].mean() for true in truth.T if true.any()])) / even


def _shares(name: str, right: np.ndarray, cases: np.ndarray) -> dict[str, float]:
    low, high = intervals.of_mean_share(right / cases, cases)
    return {name: float(np.mean(right / cases)), f"{name}_low": low, f"{name}_high": high}


def _mean(scores: list[float]) -> float:
    return float(np.mean([each for each in scores if each >= 0] or [-1]))
