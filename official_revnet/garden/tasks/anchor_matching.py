"""Matches anchors to boxes as Model Garden does, in memory that does not grow with their product.

Model Garden makes several tables of every anchor against every box: 3 GB each for 400 boxes in an
image of 3,200 px. Here a loop takes a run of anchors at a time, with only the boxes that it meets.
"""

import contextlib
import functools
import types
from collections.abc import Iterator
from typing import Any
from unittest import mock

import tensorflow as tf
from official.vision.dataloaders import maskrcnn_input, retinanet_input
from official.vision.ops import anchor, box_matcher, iou_similarity

_CELLS_IN_A_TABLE = 2**20


@contextlib.contextmanager
def bounded() -> Iterator[None]:
    """Has the detectors' parsers match in this way. Their results stay the same."""
    labelers = {
        name: functools.partial(_make_labeler, getattr(anchor, name))
        for name in ("AnchorLabeler", "RpnAnchorLabeler")
    }
    module = types.SimpleNamespace(**vars(anchor) | labelers)
    with (
        mock.patch.object(retinanet_input, "anchor", module),
        mock.patch.object(maskrcnn_input, "anchor", module),
    ):
        yield


@tf.autograph.experimental.do_not_convert
def _make_labeler(stock: type, *args: Any, **kwargs: Any) -> Any:
    labeler = stock(*args, **kwargs)
    labeler.similarity_calc = lambda anchors, boxes: (anchors, boxes)
    labeler.matcher = functools.partial(_match, labeler.matcher)
    return labeler


@tf.autograph.experimental.do_not_convert
def _match(
    stock: box_matcher.BoxMatcher, anchors_and_boxes: tuple[tf.Tensor, tf.Tensor]
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns each anchor's box, and the indicator of `stock` for how well they overlap."""
    anchors, boxes = anchors_and_boxes
    best_boxes, ious, best_anchors = _find_best(anchors, tf.cast(boxes, tf.float32))
    count, box_count = anchors.shape[0], tf.shape(boxes)[0]
    grades = tf.searchsorted(tf.constant(stock.thresholds[1:-1], tf.float32), ious, "right")
    indicators = tf.gather(stock.indicators, grades * tf.sign(box_count))
    # Each box also gets its best anchor, however poor. The first box to want an anchor has it.
    claims = tf.math.unsorted_segment_min(tf.range(box_count), best_anchors, count)
    is_claimed = claims < box_count
    return (
        tf.ensure_shape(tf.where(is_claimed, claims, best_boxes), [count]),
        tf.ensure_shape(tf.where(is_claimed, stock.indicators[-1], indicators), [count]),
    )


def _find_best(anchors: tf.Tensor, boxes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns each anchor's best box and their IoU, and each box's best anchor. The first wins."""
    # An empty first box keeps each table from being empty, and is best where nothing overlaps.
    boxes = tf.pad(boxes, [[1, 0], [0, 0]])
    box_count = tf.shape(boxes)[0]
    run = tf.maximum(_CELLS_IN_A_TABLE // box_count, 1)
    runs = (anchors.shape[0] + run - 1) // run

    def compare(index: tf.Tensor, columns: Any, rows: Any, highest: Any, chosen: Any) -> tuple:
        own = anchors[index * run : (index + 1) * run]
        first, last = tf.reduce_min(own[:, :2], 0), tf.reduce_max(own[:, 2:], 0)
        meets = tf.reduce_all((boxes[1:, :2] < last) & (boxes[1:, 2:] > first), 1)
        near = tf.cast(tf.where(tf.concat([[True], meets], 0)), tf.int32)
        table = iou_similarity.iou(own, tf.gather_nd(boxes, near))
        here, so_far = tf.reduce_max(table, 0), tf.gather_nd(highest, near)
        best_here = index * run + tf.argmax(table, 0, tf.int32)
        best = tf.where(here > so_far, best_here, tf.gather_nd(chosen, near))
        return (
            index + 1,
            columns.write(index, tf.gather(near[:, 0], tf.argmax(table, 1, tf.int32))),
            rows.write(index, tf.reduce_max(table, 1)),
            tf.tensor_scatter_nd_max(highest, near, here),
            tf.tensor_scatter_nd_update(chosen, near, best),
        )

    lists = (
        tf.TensorArray(dtype, runs, element_shape=[None], infer_shape=False)
        for dtype in (tf.int32, tf.float32)
    )
    start = (0, *lists, tf.zeros([box_count]), tf.zeros([box_count], tf.int32))
    _, columns, ious, _, chosen = tf.while_loop(
        lambda index, *_: index < runs, compare, start, parallel_iterations=1
    )
    return tf.maximum(columns.concat() - 1, 0), ious.concat(), chosen[1:]
