"""Computes RetinaNet's losses one level at a time, keeping only the head's outputs.

Model Garden joins all levels first, and keeps several float32 tensors with a value for every anchor
and class.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import tensorflow as tf

from official_revnet.reversible import recompute

_OUTPUTS = ("cls_outputs", "box_outputs")
BuildLosses = Callable[[Mapping[str, Any], Mapping[str, Any]], tuple[tf.Tensor, ...]]


def summed(
    build_losses: BuildLosses, outputs: Mapping[str, Any], labels: Mapping[str, Any], dtype: str
) -> list[tf.Tensor]:
    """Returns `build_losses(outputs, labels)`. `dtype` is the type that the head computed in."""

    def losses_at_level(
        level: str, own_labels: Mapping[str, Any], *values: tf.Tensor
    ) -> list[tf.Tensor]:
        pairs = zip(_OUTPUTS, values, strict=True)
        own = {key: {level: tf.cast(value, tf.float32)} for key, value in pairs}
        return list(build_losses(own, own_labels))

    by_level = []
    for level, own_labels in _by_level(labels):
        # The task has widened them to float32. Narrowing them again loses nothing.
        values = [tf.cast(outputs[key][level], dtype) for key in _OUTPUTS]
        function = functools.partial(losses_at_level, level, own_labels)
        losses = recompute.recomputed(function, values, "the loss", has_user_code=False)
        by_level.append(tf.stack(losses) * _divisor(own_labels))
    return tf.unstack(tf.add_n(by_level) / _divisor(labels))


def _by_level(labels: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Splits the labels. Their weights list the anchors of all levels in a row."""
    start = 0
    for level in sorted(labels["cls_targets"], key=int):
        stop = start + labels["cls_targets"][level].shape[1:].num_elements()
        targets = {key: {level: labels[key][level]} for key in ("cls_targets", "box_targets")}
        weights = {key: labels[key][:, start:stop] for key in ("cls_weights", "box_weights")}
        yield level, targets | weights
        start = stop


def _divisor(labels: Mapping[str, Any]) -> tf.Tensor:
    """Returns what Model Garden divides by: one more than the anchors that have an object."""
    return tf.reduce_sum(labels["box_weights"]) + 1
