"""Fits an experiment to prepared data: network, image size, batch, steps and learning rate.

These are starting points, not tuned results. `fine_tuning` adapts them to pretrained weights.
"""

import math
from pathlib import Path
from typing import Any

from official_revnet.data import examples, fine_tuning, records
from official_revnet.data.census import Census, quantile

EXPERIMENTS = {
    examples.CLASSIFICATION: "revnet_imagenet",
    examples.DETECTION: "retinanet_revnetfpn_coco",
    examples.INSTANCE_SEGMENTATION: "maskrcnn_revnetfpn_coco",
    examples.SEMANTIC_SEGMENTATION: "seg_revnet_pascal",
}
_FEWEST_STEPS = 200
_EVALUATIONS = 5
_LONGEST_INTERVAL = 5_000
_CENTRE_CROP = 0.875
# Below this many training images, a network smaller than RevNet-56 does as well.
_MANY_LABELLED_IMAGES, _MANY_ANNOTATED_IMAGES = 100_000, 5_000
_SMALLEST_OBJECT_PIXELS = 16

Config = dict[str, Any]


def fit(
    task_name: str, census: Census, class_count: int, folder: Path, pretrained: str | None = None
) -> Config:
    """The contents of `experiment.yaml`, for TFRecords that lie in `folder`.

    With `pretrained` it fine-tunes those weights, or if that is empty, ones that suit the data.
    """
    count = census.examples["train"]
    if task_name == examples.CLASSIFICATION:
        is_large = count >= _MANY_LABELLED_IMAGES
        task = _classification(census, class_count, is_large)
        batch, epochs = (256, 90) if is_large else (32, 30)
        optimizer, rate = {"type": "sgd", "sgd": {"momentum": 0.9, "nesterov": True}}, 0.1
        rate = rate if is_large else 0.03
    else:
        is_large = count >= _MANY_ANNOTATED_IMAGES
        fit_task = _segmentation if task_name == examples.SEMANTIC_SEGMENTATION else _detection
        task = fit_task(census, task_name, is_large)
        batch, epochs = (16, 36) if is_large else (8, 60)
        optimizer, rate = {"type": "adam"}, 0.0005 if is_large else 0.002
    batch = min(batch, 2 ** int(math.log2(count)))
    if pretrained is not None:
        batch, epochs, optimizer, rate = fine_tuning.adapt(
            task_name, task, count, batch, pretrained
        )

    task["model"] = {"num_classes": class_count, **task["model"]}
    task["model"]["norm_activation"] = {"activation": "relu", "norm_momentum": 0.9}
    for key, split in (("train_data", "train"), ("validation_data", census.validation_split)):
        path = str(folder / records.pattern(split))
        task[key] = {"input_path": path, "global_batch_size": batch, **task.get(key, {})}
    task["train_data"]["shuffle_buffer_size"] = min(count, 1_000)  # The records are shuffled too.
    steps = max(epochs * count // batch, _FEWEST_STEPS)
    return {"task": task, "trainer": _trainer(steps, optimizer, rate)}


def _trainer(least_steps: int, optimizer: Config, rate: float) -> Config:
    loop = 20 if least_steps < 5_000 else 100
    interval = min(_round_up(least_steps / _EVALUATIONS, loop), _LONGEST_INTERVAL)
    steps = _round_up(least_steps, interval)
    schedule = {"initial_learning_rate": rate, "decay_steps": steps}
    warmup = {"warmup_steps": steps // 20, "warmup_learning_rate": 0.0}
    return {
        "train_steps": steps,
        "steps_per_loop": loop,
        "summary_interval": loop,
        "validation_interval": interval,
        "checkpoint_interval": interval,
        "validation_steps": -1,
        "optimizer_config": {
            "optimizer": optimizer,
            "learning_rate": {"type": "cosine", "cosine": schedule},
            "warmup": {"type": "linear", "linear": warmup},
        },
    }


def _backbone(is_large: bool, filters: list[int], **options: Any) -> Config:
    small = {"model_id": 38, "filters": filters, "block_repeats": [2] * len(filters)}
    network = {"model_id": 56} if is_large else small
    return {"type": "revnet", "revnet": {**network, "layout": "paper", **options}}


def _classification(census: Census, class_count: int, is_large: bool) -> Config:
    width, height = _median_size(census)
    side = min(int(min(width, height) * _CENTRE_CROP) // 32 * 32, 224)
    if side >= 64:
        size, backbone = [side, side], _backbone(is_large, [64, 128, 256, 512])
        train_data: Config = {"crop_area_range": [0.08 if is_large else 0.25, 1.0]}
        validation_data = {}
    else:  # Too small to crop. Often these are symbols, which must not be mirrored.
        size, backbone = [height, width], _backbone(False, [32, 64, 112], stem="cifar")
        train_data = {"aug_crop": False, "aug_rand_hflip": False}
        validation_data = {"aug_crop": False}
    return {
        "model": {"input_size": [*size, 3], "backbone": backbone},
        "losses": {"l2_weight_decay": 1e-4 if is_large else 5e-4, "label_smoothing": 0.1},
        "evaluation": {"top_k": min(5, class_count)},
        "train_data": train_data,
        "validation_data": validation_data,
    }


def _detection(census: Census, task_name: str, is_large: bool) -> Config:
    """Shrinks the images as far as the small objects allow, and spans the objects with anchors."""
    small, large = (quantile(census.box_sides, share) / 1000 for share in (0.05, 0.99))
    longer = min(max(_SMALLEST_OBJECT_PIXELS / small, 640 if is_large else 256), 1024)
    longer = min(longer, max(_median_size(census)))
    with_masks = task_name == examples.INSTANCE_SEGMENTATION
    min_level = 2 if with_masks or small * longer < 12 else 3
    anchor_size = round(min(max(small * longer / 2**min_level, 2), 8), 1)
    max_level = min(max(math.ceil(math.log2(large * longer / anchor_size / 1.5)), 5), 7)
    model: Config = {
        "input_size": [*_scaled_size(census, longer, 2**max_level), 3],
        "min_level": min_level,
        "max_level": max_level,
        "anchor": {"anchor_size": anchor_size, "num_scales": 3},
        "backbone": _backbone(is_large, [32, 64, 128, 256]),
    }
    if not is_large:
        model["decoder"] = {"fpn": {"num_filters": 64}}
        model |= _SMALL_MASK_RCNN_HEADS if with_masks else _SMALL_RETINANET_HEAD
    most = max(census.most_objects, 100)
    model["detection_generator"] = {"max_num_detections": most}
    validation_data: Config = {"parser": {"max_num_instances": most}}
    if with_masks:
        validation_data["num_examples"] = census.examples[census.validation_split]
    return {
        "model": model,
        "annotation_file": None,
        "train_data": {"parser": {"max_num_instances": most}},
        "validation_data": validation_data,
    }


_SMALL_RETINANET_HEAD = {"head": {"num_filters": 64, "num_convs": 2}}
_SMALL_MASK_RCNN_HEADS = {
    "rpn_head": {"num_filters": 64},
    "roi_generator": {"num_proposals": 256, "test_num_proposals": 256},
    "roi_sampler": {"num_sampled_rois": 64},
    "detection_head": {"num_convs": 0, "num_fcs": 2, "fc_dims": 256},
    "mask_sampler": {"num_sampled_masks": 16},
    "mask_head": {"num_filters": 64, "num_convs": 2},
}


def _segmentation(census: Census, task_name: str, is_large: bool) -> Config:
    size = _scaled_size(census, min(max(_median_size(census)), 512 if is_large else 256), 32)
    level = 4 if is_large else 3
    model: Config = {
        "input_size": [*size, 3],
        "backbone": _backbone(is_large, [32, 64, 128, 256], output_stride=2**level),
    }
    if not is_large:
        aspp = {"level": level, "num_filters": 64, "dilation_rates": [2, 4, 8]}
        model |= {"decoder": {"aspp": aspp}, "head": {"level": level}}
    return {
        "model": model,
        "train_data": {"output_size": size, "aug_scale_min": 0.75, "aug_scale_max": 1.5},
        "validation_data": {"output_size": list(size), "resize_eval_groundtruth": True},
    }


def _median_size(census: Census) -> tuple[int, int]:
    return quantile(census.widths, 0.5), quantile(census.heights, 0.5)


def _scaled_size(census: Census, longer_side: float, multiple: int) -> list[int]:
    """Height and width, in the median image's proportions."""
    size = _median_size(census)[::-1]
    return [max(round(side * longer_side / max(size) / multiple), 1) * multiple for side in size]


def _round_up(value: float, multiple: int) -> int:
    return math.ceil(value / multiple) * multiple
