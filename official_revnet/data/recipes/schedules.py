"""Chooses the batch, the optimizer and the steps: the `trainer:` block."""

import math
from typing import NamedTuple

from official_revnet import batches
from official_revnet.data.recipes.recipe_options import Config

ADAM: Config = {"type": "adam"}
SGD: Config = {"type": "sgd", "sgd": {"momentum": 0.9, "nesterov": True}}
_EVALUATIONS = 5
_LONGEST_INTERVAL = 5_000
# Eight images of 1,024 px, or twice that for much data, which calls for a larger machine.
_MOST_PIXELS_IN_A_BATCH = 2**23


class Schedule(NamedTuple):
    batch: int
    epochs: int
    optimizer: Config
    rate: float
    fewest_steps: int = 200


def within_memory(plan: Schedule, is_large: bool, count: int, pixels: int) -> Schedule:
    """Lowers the batch and the rate to suit `count` images, at an input of so many `pixels`."""
    fitting = max((1 + is_large) * _MOST_PIXELS_IN_A_BATCH // pixels, 1)
    batch = min(plan.batch, 2 ** int(math.log2(fitting)))
    rate = plan.rate * (batch / plan.batch) ** (0.5 if plan.optimizer == ADAM else 1)
    return plan._replace(batch=min(batch, 2 ** int(math.log2(count))), rate=round(rate, 6))


def trainer(schedule: Schedule, count: int, validation_inputs: int, best_by: str) -> Config:
    """Returns the `trainer:` block for `count` images. It keeps the highest `best_by`."""
    least_steps = max(schedule.epochs * count // schedule.batch, schedule.fewest_steps)
    loop = 20 if least_steps < 5_000 else 100
    cost = batches.steps_for_validation(validation_inputs, schedule.batch)
    shortest = _round_up(least_steps / batches.affordable_validations(least_steps, cost), loop)
    interval = max(min(_round_up(least_steps / _EVALUATIONS, loop), _LONGEST_INTERVAL), shortest)
    steps = _round_up(least_steps, interval)
    cosine = {"initial_learning_rate": schedule.rate, "decay_steps": steps}
    warmup = {"warmup_steps": steps // 20, "warmup_learning_rate": 0.0}
    return {
        "train_steps": steps,
        "steps_per_loop": loop,
        "summary_interval": loop,
        "validation_interval": interval,
        "checkpoint_interval": interval,
        "validation_steps": -1,
        "best_checkpoint_export_subdir": "best",
        "best_checkpoint_eval_metric": best_by,
        "optimizer_config": {
            "optimizer": schedule.optimizer,
            "learning_rate": {"type": "cosine", "cosine": cosine},
            "warmup": {"type": "linear", "linear": warmup},
        },
    }


def _round_up(value: float, multiple: int) -> int:
    return math.ceil(value / multiple) * multiple
