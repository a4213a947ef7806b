"""The ranges of single values, and what must hold between values, before anything is built."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from official.core import config_definitions
from official.modeling import tf_utils

from official_revnet import batches
from official_revnet.config import scan_rules
from official_revnet.config.scalars import WrongValueError
from official_revnet.garden.fields import trainer_fields
from official_revnet.garden.fields.backbone_fields import REVNET, levels_read, revnet_of
from official_revnet.garden.tasks import kinds
from official_revnet.hardware import precision
from official_revnet.modeling import factories, layouts, place_head
from official_revnet.modeling.option_checks import OptionError
from official_revnet.modeling.tiles.tiling import LIVE_NORMS
from official_revnet.tiling.grid import SMALLEST_TILE

# Keys are patterns for the end of a dotted key.
_CHOICES: dict[str, tuple[Any, ...]] = {
    **{rf"revnet\.{name}": choices for name, choices in layouts.CHOICES.items()},
    r"mixed_precision_dtype|\w+_data\.dtype": precision.NAMES,
    r"task\.model\.pooling": place_head.POOLINGS,
    "best_checkpoint_metric_comp": ("higher", "lower"),
    "distribution_strategy": (
        "mirrored",
        "one_device",
        "multi_worker_mirrored",
        "parameter_server",
        "tpu",
        "off",
    ),
}
_RANGES: dict[str, tuple[Callable[[Any], bool], str]] = {
    r"steps_per_loop|summary_interval|max_to_keep|shuffle_buffer_size|input_size|decay_steps"
    r"|revnet\.(\w*filters|block_repeats)|norm_epsilon|stddev|top_k|patience"
    r"|accumulation_steps": (
        lambda x: x > 0,
        "above 0",
    ),
    r"train_steps|checkpoint_interval|validation_interval|global_batch_size|num_classes|num_gpus"
    r"|\w*learning_rate|stepwise\.(values|boundaries)|l2_weight_decay|warmup_steps|aug_pad"
    r"|trainer\.seed": (
        lambda x: x >= 0,
        "at least 0",
    ),
    r"(norm_)?momentum|label_smoothing|crop_area_range": (lambda x: 0 <= x <= 1, "from 0 to 1"),
    r"dropout_rate|stochastic_depth_drop_rate": (lambda x: 0 <= x < 1, "at least 0 and below 1"),
    r"task\.tile_size": (lambda x: x >= SMALLEST_TILE, f"at least {SMALLEST_TILE}, or null"),
    "validation_steps": (lambda x: x > 0 or x == -1, "above 0, or -1 for all of the data"),
}
_LOOKED_UP: dict[str, tuple[Callable[[Any], object], str]] = {
    r"norm_activation\.activation": (
        tf_utils.get_activation,
        "an activation such as relu, relu6, swish or gelu",
    ),
    r"revnet\.kernel_initializer": (
        factories.initializer_for,
        "he_fan_out, or one of Keras's, such as he_normal",
    ),
}


def checked(key: str, value: Any) -> Any:
    """Returns a single value, spelt as its choice is."""
    for pattern, choices in _CHOICES.items():
        if _matches(pattern, key):
            value = value.lower() if isinstance(value, str) else value
            if value not in choices:
                raise WrongValueError(f"is {value!r}. Choose from: {', '.join(map(str, choices))}.")
    for pattern, (holds, wanted) in _RANGES.items():
        if _matches(pattern, key) and isinstance(value, int | float) and not holds(value):
            raise WrongValueError(f"is {value}. It must be {wanted}.")
    for pattern, (look_up, wanted) in _LOOKED_UP.items():
        try:
            if _matches(pattern, key):
                look_up(value)
        except (ValueError, TypeError) as error:
            raise WrongValueError(f"is {value!r}. Give {wanted}.") from error
    return value


def conflicts(config: config_definitions.ExperimentConfig) -> Iterator[tuple[list[str], str]]:
    """Yields the keys involved in each problem, and what to do about it."""
    task, trainer = config.task, config.trainer
    for name, should_train in (("train_data", True), ("validation_data", False)):
        key, data = f"task.{name}.is_training", task.get(name)
        if data is not None and data.is_training is not None and data.is_training != should_train:
            effect = "stop after one epoch" if should_train else "be augmented and never end"
            yield [key], f"{key} is {data.is_training}, so that data would {effect}. Remove it."

    if (stepwise := trainer.optimizer_config.learning_rate).type == "stepwise":
        prefix = "trainer.optimizer_config.learning_rate.stepwise"
        keys = [f"{prefix}.boundaries", f"{prefix}.values"]
        boundaries, values = stepwise.stepwise.boundaries or (), stepwise.stepwise.values or ()
        if len(values) != len(boundaries) + 1:
            counts = f"{len(boundaries)} boundaries and {len(values)} values"
            yield keys, f"{prefix} has {counts}. Give one more value than boundaries."
        if list(boundaries) != sorted(boundaries):
            yield keys, f"{keys[0]} is {list(boundaries)}. List them in rising order."

    if trainer.summary_interval and trainer.summary_interval % trainer.steps_per_loop:
        keys = ["trainer.summary_interval", "trainer.steps_per_loop"]
        yield (
            keys,
            (
                f"{keys[0]} is {trainer.summary_interval}. Make it a multiple of {keys[1]}, "
                f"which is {trainer.steps_per_loop}."
            ),
        )

    batch, slices = task.train_data.global_batch_size, trainer_fields.slices_of(config)
    if slices > 1 and (problem := batches.find_uneven_split("train_data", batch, slices=slices)):
        yield ["trainer.accumulation_steps", "task.train_data.global_batch_size"], problem

    if trainer.eval_tf_while_loop and trainer.validation_steps == -1:
        keys = ["trainer.eval_tf_while_loop", "trainer.validation_steps"]
        yield keys, f"{keys[0]} needs a number of steps. Set {keys[1]}, or turn it off."

    if trainer.eval_tf_while_loop and task.get("tile_size"):
        keys = ["trainer.eval_tf_while_loop", "task.tile_size"]
        yield keys, f"{keys[0]} cannot merge the tiles of {keys[1]}. Turn it off."

    if kind := kinds.find(task):
        yield from kind.conflicts(task)
    if kinds.classifies(task):
        yield from scan_rules.conflicts(config)

    optimizer = trainer.optimizer_config.optimizer.type or ""
    if trainer.optimizer_config.ema and optimizer.endswith("_experimental"):
        keys = ["trainer.optimizer_config.ema", "trainer.optimizer_config.optimizer.type"]
        yield keys, f"{keys[0]} cannot wrap {optimizer}. Use {optimizer.partition('_')[0]}."

    if revnet := revnet_of(config):
        prefix = REVNET
        try:
            stages = layouts.stages(revnet)
        except OptionError as error:
            yield [f"{prefix}.{name}" for name in error.names], f"in {prefix}, {error}"
            return
        if revnet.tile_size and revnet.bn_trainable:
            yield [f"{prefix}.tile_size", f"{prefix}.bn_trainable"], f"in {prefix}: {LIVE_NORMS}"
        levels = sorted({stage.level for stage in stages})
        for name, level in levels_read(task.model):
            if level not in levels:
                problem = (
                    f"task.model.{name} asks the backbone for level {level}, but this RevNet has "
                    f"the levels {', '.join(map(str, levels))}. Choose one of those, or change its "
                    "stem, output_stride or number of stages."
                )
                causes = (f"{prefix}.{each}" for each in ("stem", "output_stride", "filters"))
                yield [f"task.model.{name}", *causes], problem


def _matches(pattern: str, key: str) -> bool:
    return re.search(rf"(^|\.)({pattern})$", key) is not None
