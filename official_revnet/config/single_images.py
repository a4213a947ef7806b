"""Lets a classifier with trained weights learn from batches or slices of one image.

Norms that take their statistics from one image remove much of what tells it from the next, and
evaluation, which uses the stored statistics, then runs another function than the one trained. So
they are frozen. Frozen norms no longer undo a change in a kernel's scale, so Adam's steps are
shortened too. What the user has chosen stays.
"""

from collections.abc import Callable, Collection
from typing import Any

from official.core.config_definitions import ExperimentConfig

from official_revnet import batches
from official_revnet.config import plain_flags
from official_revnet.garden import step
from official_revnet.garden.fields import backbone_fields, trainer_fields
from official_revnet.garden.tasks import kinds

_HIGHEST_RATE = batches.RATE_FOR_TOO_FEW_IMAGES
_RATE_KEYS = ("--learning_rate", ".initial_learning_rate", ".constant.learning_rate")


def freeze_norms_if_needed(
    config: ExperimentConfig,
    replicas: int,
    chosen: Collection[str],
    stored: dict[str, Any] | None,
    say: Callable[[str], None],
) -> ExperimentConfig:
    """Returns the config to train with, once its slices are settled.

    Args:
      chosen: The dotted keys that the user has set, and `--learning_rate` if that was given.
      stored: The `params.yaml` of the run that is resumed. It stays as it is unless its batch or
        slices change.
    """
    if (
        not _fine_tunes_live_norms(config)
        or step.images_per_norm(config, replicas) != 1
        or f"{backbone_fields.REVNET}.bn_trainable" in chosen
        or (stored and _splits_as_before(config, stored))
    ):
        return config
    say("The norms would see one image at a time, so they are frozen (bn_trainable: false).")
    model: dict[str, Any] = {"backbone": {"revnet": {"bn_trainable": False}}}
    if not stored and "task.model.kernel_initializer" not in chosen:
        model["kernel_initializer"] = "zeros"  # Short steps could not undo a random head.
    config = config.replace(task={"model": model})
    rate = _peak_rate_of_adam(config)
    if rate <= _HIGHEST_RATE or config.task.freeze_backbone:
        return config
    if any(key.endswith(_RATE_KEYS) for key in chosen):
        say(
            f"warning: with frozen norms, a learning rate of {rate:g} can wipe out the trained "
            f"features. Try --learning_rate={_HIGHEST_RATE:g}."
        )
    else:
        say(f"Frozen norms need short steps, so the learning rate is {_HIGHEST_RATE:g}.")
        plain_flags.apply(config, plain_flags.PlainFlags(learning_rate=_HIGHEST_RATE), ())
    return config


def _fine_tunes_live_norms(config: ExperimentConfig) -> bool:
    if not ((revnet := backbone_fields.revnet_of(config)) and kinds.classifies(config.task)):
        return False
    return revnet.bn_trainable and bool(revnet.pretrained or config.task.init_checkpoint)


def _splits_as_before(config: ExperimentConfig, stored: dict[str, Any]) -> bool:
    batch = stored["task"].get("train_data", {}).get("global_batch_size")
    slices = stored.get("trainer", {}).get("accumulation_steps", 1)
    now = config.task.train_data.global_batch_size, trainer_fields.slices_of(config)
    return (batch, slices) == now


def _peak_rate_of_adam(config: ExperimentConfig) -> float:
    """Returns 0 for another optimizer, whose rates are on another scale, or a stepwise schedule."""
    settings = config.trainer.optimizer_config
    if not (settings.optimizer.type or "").startswith("adam"):
        return 0
    schedule = settings.learning_rate.get() or {}
    return schedule.get("initial_learning_rate") or schedule.get("learning_rate") or 0
