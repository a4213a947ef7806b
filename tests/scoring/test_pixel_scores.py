import types

import pytest
import tensorflow as tf
from sklearn import metrics

from official_revnet.runs import best
from official_revnet.scoring import pixel_scores


def test_a_perfect_model_scores_1_though_a_class_is_absent():
    scores = pixel_scores.summarize({(0, 0): 5, (1, 1): 3}, 3)
    assert (scores["mean_iou"], scores["iou/2"]) == (1, -1)


def test_pixels_taken_for_an_absent_class_count_against_their_own():
    counts = {(0, 0): 5, (0, 2): 2, (1, 1): 3, (1, 0): 1}
    true, guess = zip(*counts, strict=True)
    options = {"labels": [0, 1], "average": "macro", "sample_weight": [*counts.values()]}
    expected = metrics.jaccard_score(true, guess, **options)
    assert pixel_scores.summarize(counts, 3)["mean_iou"] == pytest.approx(expected)


@pytest.mark.parametrize(("later", "replaces"), [(0.85, False), (0.95, True)])
def test_a_best_score_that_counted_the_absent_class_is_compared_fairly(later, replaces, tmp_path):
    settings = types.SimpleNamespace(
        best_checkpoint_eval_metric="mean_iou",
        best_checkpoint_metric_comp="higher",
        best_checkpoint_export_subdir="best",
    )
    (tmp_path / "best").mkdir()
    stored = best.BestScore({"mean_iou": 0.9 * 2 / 3}, 1, 1)
    keeper = best.Keeper(settings, stored, str(tmp_path), None, lambda: None)
    logs = {"mean_iou": later, "classes_scored": 2, "classes_absent": 1}
    assert keeper.maybe_export_checkpoint(tf.train.Checkpoint(), logs, 2) == replaces
