"""Turns an experiment that trains from scratch into one that fine-tunes a ResNet or a run."""

from official_revnet import batches
from official_revnet.data import examples
from official_revnet.data.recipes.schedules import Schedule
from official_revnet.data.recipes.wishes import Config, Wishes

_SMALL_NETWORK, _LARGE_NETWORK = "timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"
_MANY_LABELLED_IMAGES, _MANY_ANNOTATED_IMAGES = 10_000, 5_000
# The weights were trained at 224 px, and do poorly on images that are far smaller.
_SMALLEST_SIDE, _LARGEST_SIDE = 128, 224
_LARGEST_STORED = 256

# The published statistics do not fit a rewired network's features.
_FROZEN_AND_PUBLISHED = {"bn_trainable": False, "layout": "resnet"}


def fit_for_fine_tuning(
    task_name: str, task: Config, image_count: int, from_scratch_batch_size: int, wishes: Wishes
) -> Schedule:
    """Changes the `task:` block to start from trained weights, and returns the schedule for it."""
    classifies, batch = task_name == examples.CLASSIFICATION, from_scratch_batch_size
    is_large = image_count >= (_MANY_LABELLED_IMAGES if classifies else _MANY_ANNOTATED_IMAGES)
    model = task["model"]
    if wishes.init:
        revnet = dict(wishes.init.revnet)
        model["norm_activation"] |= wishes.init.norm_activation
    else:
        default = _LARGE_NETWORK if is_large else _SMALL_NETWORK
        revnet = {"pretrained": wishes.pretrained or default}
    if stride := model["backbone"]["revnet"].get("output_stride"):
        revnet["output_stride"] = stride
    model["backbone"]["revnet"] = revnet
    task["losses"] = {**task.get("losses", {}), "l2_weight_decay": 0.0}
    if classifies:
        is_tiny = task["train_data"].pop("aug_crop", True) is False
        task["train_data"]["crop_area_range"] = [0.6 if is_tiny else 0.25, 1.0]
        _enlarge(task, wishes.image_size or (wishes.init.side if wishes.init else None))
        if is_tiny and not is_large and not wishes.init:
            # Enlarged images lack fine detail, and their own statistics would amplify the noise
            # in its place.
            revnet |= _FROZEN_AND_PUBLISHED
            for key in ("train_data", "validation_data"):
                task[key]["tf_resize_method"] = "bicubic"
    elif batch < batches.SMALLEST_FOR_NORMS:
        if not wishes.init:
            revnet |= _FROZEN_AND_PUBLISHED
        elif revnet.get("layout") != "rewired":
            # A rewired run keeps its norms as they were. Frozen ones train it less well, and the
            # published layout would change the features that it has learnt.
            revnet["bn_trainable"] = False
    if wishes.pretrained == "" and not is_large and max(model["input_size"]) <= _LARGEST_STORED:
        revnet["backprop"] = "store"  # This job is too small to be short of memory.

    # Frozen norms no longer undo a change in a kernel's scale, so their steps must be shorter.
    is_frozen, adam = revnet.get("bn_trainable") is False, {"type": "adam"}
    if not classifies:
        has_short_steps = is_frozen or batch < batches.SMALLEST_FOR_NORMS
        rate = 0.0001 if has_short_steps else 0.0003 if is_large else 0.002
        return Schedule(batch, 12 if is_large else 60, adam, rate)
    if is_frozen:
        model["kernel_initializer"] = "zeros"  # Short steps could not undo a random head.
    rate = 0.0003 if is_frozen else 0.0005 if is_large else 0.001
    return Schedule(min(batch, 64), 10, adam, rate)


def _enlarge(task: Config, side: int | None) -> None:
    """Sets the input to `side`, or else scales small images up."""
    enlarged = 5 * min(task["model"]["input_size"][:2]) // 2
    side = side or min(max(enlarged, _SMALLEST_SIDE), _LARGEST_SIDE)
    task["model"]["input_size"] = [side, side, 3]
