"""Turns the experiment that `recipes` fits to the data into one that fine-tunes a ResNet."""

from typing import Any, NamedTuple

from official_revnet.data import examples

_SMALL_NETWORK, _LARGE_NETWORK = "timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"
_MANY_LABELLED_IMAGES, _MANY_ANNOTATED_IMAGES = 10_000, 5_000
# The weights were trained at 224 px, and do poorly on images that are far smaller.
_SMALLEST_SIDE, _LARGEST_SIDE = 128, 224
# Norms cannot estimate their statistics from a smaller batch.
_SMALLEST_BATCH_FOR_NORMS = 8


class Schedule(NamedTuple):
    batch: int
    epochs: int
    optimizer: dict[str, Any]
    rate: float


def adapt(task_name: str, task: dict[str, Any], count: int, batch: int, weights: str) -> Schedule:
    """Changes the `task:` block for `count` training images. Empty `weights` are chosen here.

    `batch` is that of training from scratch.
    """
    classifies = task_name == examples.CLASSIFICATION
    is_large = count >= (_MANY_LABELLED_IMAGES if classifies else _MANY_ANNOTATED_IMAGES)
    backbone = task["model"]["backbone"]
    revnet: dict[str, Any] = {
        "pretrained": weights or (_LARGE_NETWORK if is_large else _SMALL_NETWORK)
    }
    if "output_stride" in backbone["revnet"]:
        revnet["output_stride"] = backbone["revnet"]["output_stride"]
    backbone["revnet"] = revnet
    task["losses"] = {**task.get("losses", {}), "l2_weight_decay": 0.0}
    adam = {"type": "adam"}
    if classifies:
        _enlarge(task)
        if not (weights or is_large):
            revnet["backprop"] = "store"  # This job is too small to be short of memory.
        return Schedule(min(batch, 64), 10, adam, 0.0005 if is_large else 0.001)
    rate = 0.0003 if is_large else 0.001
    if batch < _SMALLEST_BATCH_FOR_NORMS:
        # Frozen norms no longer undo a change in a kernel's scale, so the steps must be shorter.
        revnet["bn_trainable"], rate = False, 0.0001
    return Schedule(batch, 12 if is_large else 30, adam, rate)


def _enlarge(task: dict[str, Any]) -> None:
    """Scales small images up, and crops less boldly than training from scratch does."""
    side = min(max(5 * min(task["model"]["input_size"][:2]) // 2, _SMALLEST_SIDE), _LARGEST_SIDE)
    task["model"]["input_size"] = [side, side, 3]
    is_tiny = task["train_data"].pop("aug_crop", True) is False
    task["train_data"]["crop_area_range"] = [0.6 if is_tiny else 0.25, 1.0]
