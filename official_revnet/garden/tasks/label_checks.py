"""Checks labels in the input pipeline. Model Garden would train on wrong ones without a word."""

import re
from collections.abc import Callable
from typing import Any

import tensorflow as tf

_MESSAGE = re.compile(r"<<(.*?)>>")


def checking_decoder(decode: Callable[..., Any], task_config: Any) -> Callable[..., Any]:
    """Adds a check of classes and boxes to a decoder, before mixup can hide a wrong label."""
    count = task_config.model.get("num_classes")
    key = task_config.train_data.get("label_field_key")

    def decode_and_check(record: Any) -> Any:
        example = decode(record)
        if key in example:
            labels = getattr(example[key], "values", example[key])
            hint = f"A record without {key} reads as -1. "
            return _checked(example, [_in_range(labels, 0, count, hint)])
        if "groundtruth_classes" in example:
            labels, boxes = example["groundtruth_classes"], example["groundtruth_boxes"]
            one_each = tf.size(labels) == tf.shape(boxes)[0]
            problem = "it has {} labels, not one for each box. Write the record again."
            checks = [
                _in_range(labels, 1, count, "0 is the background. "),
                require(one_each, problem, tf.size(labels)),
            ]
            return _checked(example, checks)
        return example

    return tf.autograph.experimental.do_not_convert(decode_and_check) if count else decode


def checking_parser(parse: Callable[..., Any], task_config: Any) -> Callable[..., Any]:
    """Adds a check of segmentation masks to a parser, which is what decodes them."""
    losses = task_config.get("losses") or {}
    if "ignore_label" not in losses or losses.get("gt_is_matting_map"):
        return parse

    def parse_and_check(example: Any) -> Any:
        image, labels = parse(example)
        pixels = tf.cast(labels["masks"], tf.int64)
        pixels = tf.where(pixels == losses.get("ignore_label"), tf.zeros_like(pixels), pixels)
        hint = f"Pixels to ignore are {losses.get('ignore_label')}. "
        return _checked(
            (image, labels), [_in_range(pixels, 0, task_config.model.num_classes, hint)]
        )

    return parse_and_check


def problem_in(error: tf.errors.OpError) -> str | None:
    """Returns the sentence of a failed check, if that is what `error` is."""
    match = _MESSAGE.search(error.message)
    return match[1] if match else None


def _in_range(labels: tf.Tensor, lowest: int, count: int, hint: str) -> tf.Operation:
    labels = tf.concat([tf.reshape(tf.cast(labels, tf.int64), [-1]), [lowest]], 0)
    least, most = tf.reduce_min(labels), tf.reduce_max(labels)
    problem = (
        f"it has the label {{}}, outside {lowest} to {count - 1}. {hint}Correct the label, or "
        f"task.model.num_classes, which is {count}."
    )
    wrong = tf.where(least < lowest, least, most)
    return require((least >= lowest) & (most < count), problem, wrong)


def require(holds: tf.Tensor, problem: str, value: tf.Tensor) -> tf.Operation:
    """Returns a check that names the record when it fails. `value` fills the problem's `{}`."""
    return tf.raw_ops.Assert(condition=holds, data=[tf.strings.format(f"<<{problem}>>", value)])


def _checked(example: Any, checks: list[tf.Operation]) -> Any:
    with tf.control_dependencies(checks):
        return tf.nest.map_structure(tf.identity, example)
