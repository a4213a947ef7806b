"""Chooses the network, its input size and its augmentation: the `task:` block of each task."""

import math
from typing import Any

from official_revnet.data.recipes.wishes import Config
from official_revnet.data.survey import Survey

CENTRE_CROP = 0.875
_SMALLEST_OBJECT_PIXELS = 16
_SMALLEST_SIDE_TO_CROP = 64

_SMALL_RETINANET_HEAD = {"head": {"num_filters": 64, "num_convs": 2}}
_SMALL_MASK_RCNN_HEADS = {
    "rpn_head": {"num_filters": 64},
    "roi_generator": {"num_proposals": 256, "test_num_proposals": 256},
    "roi_sampler": {"num_sampled_rois": 64},
    "detection_head": {"num_convs": 0, "num_fcs": 2, "fc_dims": 256},
    "mask_sampler": {"num_sampled_masks": 16},
    "mask_head": {"num_filters": 64, "num_convs": 2},
}


def classifier(data: Survey, is_large: bool, wanted_side: int | None) -> Config:
    own_side = min(int(min(data.size) * CENTRE_CROP) // 32 * 32, 224)
    if own_side >= _SMALLEST_SIDE_TO_CROP:
        size = [own_side, own_side]
        train_data: Config = {"crop_area_range": [0.08 if is_large else 0.25, 1.0]}
        validation_data = {}
    else:  # Often these are symbols, which must not be mirrored.
        size = list(data.size[::-1])
        train_data = {"aug_crop": False, "aug_rand_hflip": False}
        validation_data = {"aug_crop": False}
    if (wanted_side or own_side) >= _SMALLEST_SIDE_TO_CROP:
        backbone = _backbone(is_large, [64, 128, 256, 512])
    else:
        backbone = _backbone(False, [32, 64, 112], stem="cifar")
    size = [wanted_side] * 2 if wanted_side else size
    return {
        "model": {"input_size": [*size, 3], "backbone": backbone},
        "losses": {"l2_weight_decay": 1e-4 if is_large else 5e-4, "label_smoothing": 0.1},
        "train_data": train_data,
        "validation_data": validation_data,
    }


def detector(data: Survey, is_large: bool, wanted_side: int | None, with_masks: bool) -> Config:
    """Shrinks the images as far as the small objects allow, and spans the objects with anchors."""
    longer = min(max(_SMALLEST_OBJECT_PIXELS / data.small_box, 640 if is_large else 256), 1024)
    longer = wanted_side or min(longer, max(data.size))
    small, large = data.small_box * longer, data.large_box * longer
    min_level = 2 if with_masks or small < 12 else 3
    anchor_size = round(min(max(small / 2**min_level, 2), 8), 1)
    max_level = min(max(math.ceil(math.log2(large / anchor_size / 1.5)), 5), 7)
    model: Config = {
        "input_size": [*_scaled_size(data, longer, 2**max_level), 3],
        "min_level": min_level,
        "max_level": max_level,
        "anchor": {"anchor_size": anchor_size, "num_scales": 3},
        "backbone": _backbone(is_large, [32, 64, 128, 256]),
    }
    if not is_large:
        model["decoder"] = {"fpn": {"num_filters": 64}}
        model |= _SMALL_MASK_RCNN_HEADS if with_masks else _SMALL_RETINANET_HEAD
    return {"model": model, "annotation_file": None, "train_data": {}, "validation_data": {}}


def segmenter(data: Survey, is_large: bool, wanted_side: int | None) -> Config:
    size = _scaled_size(data, wanted_side or min(max(data.size), 512 if is_large else 256), 32)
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


def _backbone(is_large: bool, filters: list[int], **options: Any) -> Config:
    small = {"model_id": 38, "filters": filters, "block_repeats": [2] * len(filters)}
    network = {"model_id": 56} if is_large else small
    return {"type": "revnet", "revnet": {**network, "layout": "paper", **options}}


def _scaled_size(data: Survey, longer_side: float, multiple: int) -> list[int]:
    """Returns a height and a width, in the median image's proportions."""
    sides = (side * longer_side / max(data.size) for side in data.size[::-1])
    return [max(round(side / multiple), 1) * multiple for side in sides]
