"""In half precision, a detector's boxes keep float32's precision, with any kind of suppression."""

import numpy as np
import pytest
import tensorflow as tf
from support import commands, tiny

from official_revnet import registry_imports  # noqa: F401
from official_revnet.config import loading
from official_revnet.garden.step import TrainStep

# Neither half type holds these corners, and float16 does not hold the area.
ANCHOR = [700.25, 701.25, 1001.25, 1002.25]
SMALL = {
    **tiny.four_stages(),
    "task.model": {"min_level": 3, "max_level": 3, "num_classes": 2, "input_size": 64},
    "task.model.anchor": {"num_scales": 1, "aspect_ratios": [1.0]},
    "task.model.decoder.fpn.num_filters": 8,
}


def model_of(experiment, precision, changes):
    changes = {**SMALL, **changes, "runtime.mixed_precision_dtype": precision}
    changes = dict(sorted(changes.items()))
    return TrainStep.build(loading.load(experiment, [], commands.nested(changes))).model


def two_equal_candidates(precision, classes):
    """Returns boxes, scores and anchors by level, and the image's size."""
    boxes, scores = tf.zeros([1, 1, 2, 4], precision), tf.ones([1, 1, 2, classes], precision)
    anchors = tf.constant([[[ANCHOR, ANCHOR]]])
    return {"3": boxes}, {"3": scores}, {"3": anchors}, tf.constant([[1024.0, 1024.0]])


@pytest.mark.parametrize(
    ("precision", "version"),
    [("bfloat16", "batched"), ("float16", "batched"), ("bfloat16", "v1"), ("float16", "v2")],
)
def test_retinanet_finds_one_exact_box(precision, version):
    settings = {"nms_version": version, "max_num_detections": 2}
    changes = {"task.model.detection_generator": settings}
    model = model_of("retinanet_revnetfpn_coco", precision, changes)
    found = model.detection_generator(*two_equal_candidates(precision, classes=2))
    assert found["num_detections"] == 1
    np.testing.assert_allclose(found["detection_boxes"][0, 0], ANCHOR, atol=1e-3)
    assert float(found["detection_scores"][0, 0]) == pytest.approx(1 / (1 + np.exp(-1)), abs=1e-6)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mask_rcnn_proposes_one_exact_box_and_samples_it_so(precision):
    model = model_of("maskrcnn_revnetfpn_coco", precision, {})
    boxes, scores = model.roi_generator(*two_equal_candidates(precision, classes=1), training=False)
    assert np.count_nonzero(scores) == 1
    np.testing.assert_allclose(boxes[0, 0], ANCHOR, atol=1e-3)

    proposals = tf.tile(boxes[:, :1], [1, 600, 1])
    sampled, targets, *_ = model.roi_sampler[0](proposals, boxes[:, :1], tf.ones([1, 1]))
    np.testing.assert_allclose([sampled[0, 0], targets[0, 0]], [ANCHOR] * 2, atol=1e-3)
