"""Warns of settings that are valid, but that would quietly cost accuracy."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from official.vision.ops import anchor
from pycocotools import mask as coco_masks

from official_revnet import batches
from official_revnet.config import plain_flags
from official_revnet.files import manifest
from official_revnet.garden import backbones, step
from official_revnet.garden.fields import trainer_fields
from official_revnet.garden.tasks import inputs, kinds

_IMAGES_SAMPLED = 32

_MATCHING_OVERLAP, _LEAST_SHARE_MATCHED = 0.5, 2 / 3


def warnings_for_run(config: Any, pipeline: inputs.Pipeline | None) -> Iterator[str]:
    """Yields the warnings for a run that trains from `pipeline`, or that scans."""
    task = config.task
    problems = (
        _check_schedule(config.trainer),
        _check_images_for_norms(config),
        _check_image_size(task),
        pipeline and _check_anchors(task, pipeline),
    )
    return (f"warning: {problem}" for problem in problems if problem)


def _check_schedule(trainer: Any) -> str | None:
    steps, settings = trainer.train_steps, trainer.optimizer_config
    end, warmup = plain_flags.schedule_end(trainer), settings.warmup.get()
    drops = settings.learning_rate.type == "stepwise" and settings.learning_rate.get().boundaries
    if end and not 0.95 * steps <= end <= 1.05 * steps:
        problem = f"the learning rate decays until step {end:,}"
    elif drops and drops[-1] >= steps:
        problem = f"the learning rate last drops at step {drops[-1]:,}"
    elif warmup is not None and (warmup.warmup_steps or 0) > steps:
        problem = f"the warm-up lasts until step {warmup.warmup_steps:,}"
    else:
        return None
    return f"train_steps is {steps:,}, but {problem}. --epochs changes both together."


def _check_images_for_norms(config: Any) -> str | None:
    slices, batch = trainer_fields.slices_of(config), config.task.train_data.global_batch_size
    replicas = tf.distribute.get_strategy().num_replicas_in_sync
    seen, backbone = step.images_per_norm(config, replicas), backbones.find(config)
    if seen >= batches.SMALLEST_FOR_NORMS or not backbone.has_live_norms:
        return None
    cause, fix = f"a batch of {batch}", "a larger batch"
    if slices > 1:
        cause, fix = f"accumulation_steps {slices}", "fewer slices"
    elif seen < batch:
        cause, fix = f"{cause} on {replicas} devices", f"{fix} or norm_activation.use_sync_bn"
    if backbone.can_freeze_norms:
        fix += ", or with trained weights, `bn_trainable: false`"
    return (
        f"with {cause}, the norms see only {seen} image{'s' * (seen > 1)} at a time, too few for "
        f"good statistics. Use {fix}."
    )


def _check_image_size(task: Any) -> str | None:
    prepared, kind = manifest.beside(task.train_data.input_path), kinds.find(task)
    if not (kind and prepared and (limit := prepared.limit)):
        return None
    if task.get("tile_size"):
        return (
            "task.tile_size counts the pixels of the stored images, which were scaled down, so "
            "`predict` will see larger objects than training. Prepare again with --tile_size."
        )
    height, width = kinds.interface_of(task).input_size[:2]
    if height <= limit.height and width <= limit.width:
        return None
    return (
        f"the network takes {height}x{width} pixels, but the images were scaled down to "
        f"{limit.height}x{limit.width} when they were prepared. Prepare them again with "
        f"--image_size={max(height, width)}."
    )


def _check_anchors(task: Any, pipeline: inputs.Pipeline) -> str | None:
    if not kinds.detects(task):
        return None
    model, size = task.model, task.model.input_size[:2]
    shapes = (model.anchor.num_scales, model.anchor.aspect_ratios, model.anchor.anchor_size)
    levels = anchor.Anchor(model.min_level, model.max_level, *shapes, size).multilevel_boxes
    anchors = np.vstack([_as_coco(each) for each in levels.values()])
    matched = total = 0
    for example in pipeline.decoded(_IMAGES_SAMPLED):
        own = np.array(example["image"].shape[:2])
        scaled = own * min(size / own) if kinds.interface_of(task).keeps_aspect else size
        if tile_size := task.get("tile_size"):  # Its objects are learnt at the scale of a tile.
            scaled = own * max(size) / tile_size
        for box in _as_coco(example["groundtruth_boxes"] * np.tile(scaled, 2))[:100]:
            matched += coco_masks.iou(anchors, box[None], [0]).max() >= _MATCHING_OVERLAP
            total += 1
    if matched >= _LEAST_SHARE_MATCHED * total:
        return None
    return (
        f"only {matched} of {total} sampled boxes have an anchor of their size and shape, so the "
        "rest are learnt poorly. `revnet prepare --image_size` fits the anchors to a size. By "
        "hand, change task.model.anchor, min_level or max_level."
    )


def _as_coco(boxes: Any) -> np.ndarray:
    """Converts boxes from two corners to a corner and a size."""
    corners = np.asarray(boxes, np.float64).reshape(-1, 4)
    return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
