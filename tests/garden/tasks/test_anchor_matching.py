"""Anchors get Model Garden's targets, in memory that does not grow with the boxes."""

import numpy as np
import pytest
import tensorflow as tf
from official.vision.dataloaders import retinanet_input
from official.vision.ops import anchor
from support import memory

from official_revnet.garden.tasks import anchor_matching


def random_boxes(count, side):
    random = np.random.default_rng(count)
    corners = random.integers(0, side, (count, 2))  # Whole numbers, so that there are ties.
    boxes = np.hstack([corners, corners + random.integers(1, 60, (count, 2))])
    boxes[count // 2 :: 7] = [-900, -900, -890, -890]  # No anchor meets these.
    return tf.constant(boxes, tf.float32), tf.range(1, count + 1)[:, None]


def ours(name, *thresholds):
    with anchor_matching.bounded():
        return getattr(retinanet_input.anchor, name)(*thresholds)


@pytest.mark.parametrize("count", [0, 1, 40, 400])
def test_the_targets_are_model_gardens(count):
    anchors = anchor.Anchor(3, 5, 3, [0.5, 1, 2], 3, [160, 128]).multilevel_boxes
    boxes, labels = random_boxes(count, 128)
    labelers = ours("AnchorLabeler", 0.5, 0.4), anchor.AnchorLabeler(0.5, 0.4)
    results = [tf.nest.flatten(each.label_anchors(anchors, boxes, labels)) for each in labelers]
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_array_equal(actual, expected)

    labelers = ours("RpnAnchorLabeler"), anchor.RpnAnchorLabeler()
    actual, expected = (each.label_anchors(anchors, boxes, labels)[1] for each in labelers)
    for level in expected:
        np.testing.assert_array_equal(actual[level], expected[level])


def test_ten_times_the_boxes_take_no_more_memory():
    anchors = anchor.Anchor(3, 5, 3, [0.5, 1, 2], 3, [512, 512]).multilevel_boxes
    label = tf.function(lambda *truth: ours("AnchorLabeler").label_anchors(anchors, *truth)[3:])
    few, many = random_boxes(400, 512), random_boxes(4000, 512)
    peaks = [memory.activation_peak(lambda x=x: label(*x)) for x in (few, many)]
    one_whole_table = 48_384 * 400 * 4
    assert 0 < max(peaks) < one_whole_table / 2
