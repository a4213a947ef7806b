"""Turns a classifier's fine-tuning into one that sees every pixel, one tile at a time."""

import math

from official_revnet.data.recipes.schedules import Schedule
from official_revnet.data.recipes.wishes import Config, Wishes
from official_revnet.data.survey import Survey

_MOST_PIXELS_FOR_TWO = 2**24
# On `benchmarks.small_marks` at a small size, a third of this rate was slow to start, and three
# times as much did not learn.
_EPOCHS, _RATE = 10, 0.0003


def fit_for_tiles(task: Config, data: Survey, wishes: Wishes) -> Schedule:
    """Changes a `task:` block that starts from trained weights, and returns the schedule for it."""
    model = task["model"]
    revnet = model["backbone"]["revnet"]
    for name in ("backprop", "stochastic_depth_drop_rate"):
        revnet.pop(name, None)
    revnet |= {"tile_size": wishes.tile_size, "bn_trainable": False}
    if not wishes.init:
        revnet["layout"] = "resnet"  # The published statistics do not fit a rewired network.
    # Frozen norms need short steps, which could not undo a random head.
    model |= {"pooling": "max", "pad_to_input_size": True, "kernel_initializer": "zeros"}
    for key in ("train_data", "validation_data"):
        task[key] = {"aug_crop": False, "cycle_length": 1, "prefetch_buffer_size": 1}
    is_huge = math.prod(data.size) > _MOST_PIXELS_FOR_TWO
    batch = 1 if is_huge else min(data.training_images, 2)
    return Schedule(batch, _EPOCHS, {"type": "adam"}, _RATE)
