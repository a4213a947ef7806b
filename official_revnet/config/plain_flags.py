"""Applies `--epochs` and its fellows, and keeps the steps, schedule and intervals in line."""

import dataclasses
import math
from collections.abc import Container
from typing import Any

from official.core.config_definitions import ExperimentConfig

from official_revnet import batches
from official_revnet.errors import InputError
from official_revnet.garden.tasks import counting
from official_revnet.runs import layering

_STEP_FIELDS = ("boundaries", "offset", "total_decay_steps", "warmup_steps", "start_step")
_RATE_FIELDS = (
    "learning_rate",
    "initial_learning_rate",
    "values",
    "end_learning_rate",
    "warmup_learning_rate",
)
_INTERVALS = ("validation_interval", "checkpoint_interval")
_LONGEST_INTERVAL = 5_000
_SAME_SETTING = {
    "epochs": "trainer.train_steps",
    "batch_size": "task.train_data.global_batch_size",
    "patience": "trainer.patience",
    "seed": "trainer.seed",
}


@dataclasses.dataclass(frozen=True)
class PlainFlags:
    """The flags' values. `budget_sets_slices` is true with a `--memory` that has a size."""

    epochs: float | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    patience: int | None = None
    seed: int | None = None
    budget_sets_slices: bool = False


def apply(
    config: ExperimentConfig,
    flags: PlainFlags,
    overridden: Container[str],
    continued: layering.Continuation | None = None,
) -> None:
    """Changes `config` as the flags ask. A flag that a `continued` run already has changes nothing.

    Args:
      overridden: The dotted keys of `--params_override`, whose values are kept.
    """
    trainer, data = config.trainer, config.task.train_data
    rate_keys = [key for key in _keys(trainer, _RATE_FIELDS[:3]) if key in overridden]
    for flag, key in (*_SAME_SETTING.items(), *(("learning_rate", key) for key in rate_keys)):
        if getattr(flags, flag) is not None and key in overridden:
            raise InputError(f"--{flag} and {key} both set the same thing. Remove one.")
    old_batch = data.global_batch_size
    batch = flags.batch_size or old_batch
    if flags.batch_size and (batch != old_batch or not continued):
        data.global_batch_size = batch
        if "task.validation_data.global_batch_size" not in overridden:
            scored = config.task.validation_data
            if trainer.validation_steps > 0 and "trainer.validation_steps" not in overridden:
                images = trainer.validation_steps * scored.global_batch_size
                trainer.validation_steps = max(images // batch, 1)
            scored.global_batch_size = batch
    examples = counting.training_examples(config) if flags.epochs or flags.patience else 0
    step, seen = (continued.step, continued.images_seen) if continued else (0, 0)
    if batch != old_batch and "trainer.train_steps" not in overridden:
        if continued:
            _change_pace(trainer, step, old_batch / batch, overridden)
        elif not flags.epochs:
            _stretch(trainer, math.ceil(trainer.train_steps * old_batch / batch), overridden)
    if flags.epochs and examples:
        steps = max(step + _round_up((flags.epochs * examples - seen) / max(batch, 1)), 1)
        if steps != trainer.train_steps or not continued:
            _stretch(
                trainer, steps, overridden, keeps_intervals=bool(step and trainer.get("patience"))
            )
            if not trainer.get("patience"):
                _thin_out_validations(config, overridden)
    if flags.patience and examples:
        trainer.patience = flags.patience
        epoch = math.ceil(examples / max(batch, 1))
        _set_intervals(trainer, dict.fromkeys(_INTERVALS, epoch), overridden)
    if flags.learning_rate:
        _set_peak_rate(trainer, flags.learning_rate, overridden)
    if flags.seed is not None:
        trainer.seed = flags.seed


def schedule_end(trainer: Any) -> int | None:
    """Returns the step at which a cosine or polynomial schedule has run its course."""
    choice = trainer.optimizer_config.learning_rate
    if choice.type in ("cosine", "polynomial") and not choice.get().get("cycle"):
        return choice.get().decay_steps and choice.get().decay_steps + choice.get().offset
    return None


def _round_up(steps: float) -> int:
    """Rounds up, but not for the error of floating point alone."""
    return math.ceil(round(steps, 6))


def _change_pace(trainer: Any, step: int, ratio: float, overridden: Container[str]) -> None:
    """Makes whatever lies after `step` take `ratio` times the steps. The rate there stays."""

    def moved(landmark: int) -> int:
        return step + _round_up((landmark - step) * ratio)

    end = schedule_end(trainer)
    trainer.train_steps = moved(trainer.train_steps)
    for key, (block, name) in _keys(trainer, (*_STEP_FIELDS, "decay_steps")).items():
        if key in overridden:
            continue
        if name == "offset":  # The schedule now starts where it would have at the new pace.
            block.offset = moved(block.offset)
        elif name == "decay_steps" and end:
            block.decay_steps = max(moved(end) - block.offset, 1)
        elif name in ("boundaries", "decay_steps"):  # They count from the offset.
            _scale(block, name, lambda x: _round_up(x * ratio))
        else:
            _scale(block, name, lambda x: moved(x) if x > step else x)
    intervals = {name: _round_up(old * ratio) for name in _INTERVALS if (old := trainer.get(name))}
    _set_intervals(trainer, intervals, overridden)


def _stretch(
    trainer: Any, steps: int, overridden: Container[str], keeps_intervals: bool = False
) -> None:
    """Makes the run `steps` long, with the same shape of schedule and number of evaluations."""
    old_steps, end = trainer.train_steps or steps, schedule_end(trainer)
    trainer.train_steps = steps
    for key, (block, name) in _keys(trainer, (*_STEP_FIELDS, "decay_steps")).items():
        if key not in overridden:
            _scale(block, name, lambda x: x * steps // (end or old_steps) or int(x > 0))
            if name == "decay_steps" and end:
                block.decay_steps = max(steps - block.offset, 1)
    intervals = {
        name: min(math.ceil(old * steps / old_steps), max(old, _LONGEST_INTERVAL))
        for name in _INTERVALS
        if (old := trainer.get(name)) and not keeps_intervals
    }
    _set_intervals(trainer, intervals, overridden)


def _thin_out_validations(config: ExperimentConfig, overridden: Container[str]) -> None:
    """Keeps validation from swamping a run that has been made short."""
    trainer = config.trainer
    count = batches.affordable_validations(
        trainer.train_steps, counting.steps_for_validation(config)
    )
    if 0 < (trainer.validation_interval or 0) < (least := math.ceil(trainer.train_steps / count)):
        _set_intervals(trainer, {"validation_interval": least}, overridden)


def _set_intervals(trainer: Any, intervals: dict[str, int], overridden: Container[str]) -> None:
    trainer.override({k: v for k, v in intervals.items() if f"trainer.{k}" not in overridden})
    loops = ("trainer.steps_per_loop", "trainer.summary_interval")
    shortest = min(filter(None, map(trainer.get, _INTERVALS)), default=trainer.steps_per_loop)
    if shortest < trainer.steps_per_loop and not any(key in overridden for key in loops):
        trainer.steps_per_loop = trainer.summary_interval = shortest


def _set_peak_rate(trainer: Any, rate: float, overridden: Container[str]) -> None:
    block, name = next(iter(_keys(trainer, _RATE_FIELDS[:3]).values()), (None, ""))
    peak = block and block.get(name)
    if not (peak := max(peak) if isinstance(peak, list | tuple) else peak):
        raise InputError("The schedule has no rate above 0 for --learning_rate to scale. Set one.")
    for key, (block, name) in _keys(trainer, _RATE_FIELDS).items():
        if key not in overridden and rate != peak:
            _scale(block, name, lambda x: x / peak * rate)


def _keys(trainer: Any, names: tuple[str, ...]) -> dict[str, tuple[Any, str]]:
    """Finds the named fields in the chosen schedule, warm-up and average, by dotted key."""
    settings = trainer.optimizer_config
    blocks = {
        f"{part}.{getattr(settings, part).type}": getattr(settings, part).get()
        for part in ("learning_rate", "warmup")
    }
    return {
        f"trainer.optimizer_config.{path}.{name}": (block, name)
        for path, block in {**blocks, "ema": settings.ema}.items()
        for name in names
        if block is not None and block.get(name) is not None
    }


def _scale(block: Any, name: str, change: Any) -> None:
    value = block.get(name)
    setattr(
        block, name, [*map(change, value)] if isinstance(value, list | tuple) else change(value)
    )
