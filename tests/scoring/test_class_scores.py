"""Intervals hold the true score as often as they say, and a threshold is the best there is."""

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from official_revnet.scoring import class_scores


def sample(random, positives, negatives, gap):
    truth = np.arange(positives + negatives) < positives
    scores = stats.norm.cdf(random.normal(size=len(truth)) + gap * (truth - 0.5))
    return np.c_[~truth, truth], np.float32(np.c_[1 - scores, scores])


@pytest.mark.parametrize(
    ("positives", "negatives", "gap"), [(8, 22, 1.5), (5, 95, 3), (150, 250, 1)]
)
def test_intervals_cover_the_true_scores(positives, negatives, gap):
    random, right = np.random.default_rng(0), stats.norm.cdf(gap / 2)
    true = {"accuracy": right, "balanced_accuracy": right, "auc": stats.norm.cdf(gap / 2**0.5)}
    runs = [
        class_scores.summarize(*sample(random, positives, negatives, gap), 0.5, False)[0]
        for _ in range(120)
    ]
    for name, value in true.items():
        low, own, high = (np.array([x[name + end] for x in runs]) for end in ("_low", "", "_high"))
        assert np.mean((low <= value) & (value <= high)) >= 0.9
        if positives > 100:  # The scores are then spread normally.
            assert np.mean(high - low) == pytest.approx(2 * 1.96 * own.std(), rel=0.2)


def test_no_threshold_is_better_than_the_fitted_one():
    truth, scores = sample(np.random.default_rng(0), 10, 90, 1.5)
    scores[:, 1] **= 4
    for has_several, measure in (
        (False, lambda x: metrics.balanced_accuracy_score(truth[:, 1], scores[:, 1] >= x)),
        (True, lambda x: metrics.f1_score(truth, scores >= x, average="macro")),
    ):
        best = max(map(measure, scores.ravel()[:: -1 if has_several else -2]))
        assert (
            measure(class_scores.fit_threshold(truth, scores, has_several)) == best > measure(0.5)
        )


def test_the_score_that_chooses_a_checkpoint_heeds_a_rare_class_and_does_not_tie():
    truth = np.c_[np.arange(100) >= 5, np.arange(100) < 5]

    def skill(rare, common):
        second = np.where(truth[:, 1], rare, common)
        return class_scores.summarize(truth, np.c_[1 - second, second], 0.5, False)[0][
            "balanced_skill"
        ]

    assert (skill(1, 0), skill(0.5, 0.5)) == (1, 0)
    assert skill(0, 0) < 0 < skill(0.6, 0.4) < skill(0.9, 0.4) < skill(0.9, 0.1)
