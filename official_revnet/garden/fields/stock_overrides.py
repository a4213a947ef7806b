"""Prepares what Model Garden's own trainer reads from a YAML file or `--params_override`.

It hands each of those to `Config.override`, which knows neither the shorthand `backbone: revnet`
nor the fields of our trainer. Its experiments make their own config classes, so a subclass would
never be used, and the method is replaced.
"""

import logging
from typing import Any

from official.core import config_definitions
from official.modeling import hyperparams
from official.vision.configs import backbones

from official_revnet.errors import InputError
from official_revnet.garden.fields import trainer_fields

# Where the stock experiments keep the checkpoints of their own backbones.
_STOCK_BUCKETS = ("gs://cloud-tpu-checkpoints/", "gs://tf_model_garden/")


def install() -> None:
    hyperparams.Config.override = _override


def _override(self: hyperparams.Config, override_params: Any, is_strict: bool = True) -> None:
    """Overrides as Model Garden does, but takes a backbone's name in place of its block."""
    if isinstance(override_params, dict):
        override_params = _prepare(self, override_params, is_strict)
    hyperparams.ParamsDict.override(self, override_params, is_strict)


def _prepare(
    block: hyperparams.ParamsDict, changes: dict[str, Any], is_strict: bool
) -> dict[str, Any]:
    """Returns the changes to `block` in the form that Model Garden takes."""
    if is_strict and isinstance(block, config_definitions.TrainerConfig):
        changes = _without_our_fields(block, changes)
    prepared = dict(changes)
    for name, value in changes.items():
        present = vars(block).get(name)
        if isinstance(present, backbones.Backbone) and isinstance(value, str):
            prepared[name] = {"type": value.strip().lower()}
        elif isinstance(present, hyperparams.ParamsDict) and isinstance(value, dict):
            prepared[name] = _prepare(present, value, is_strict)
    if isinstance(block, config_definitions.TaskConfig) and _outdates_checkpoint(block, changes):
        logging.warning("%s is for another backbone, and is left out.", block.init_checkpoint)
        prepared["init_checkpoint"] = None
    return prepared


def _without_our_fields(trainer: hyperparams.Config, changes: dict[str, Any]) -> dict[str, Any]:
    """Drops those of our fields that `trainer` lacks. Refuses one that would have had an effect."""
    lacking = [name for name in trainer_fields.TrainerConfig.__annotations__ if name not in trainer]
    for name in lacking:
        if name in changes and changes[name] != getattr(trainer_fields.TrainerConfig, name):
            raise InputError(
                f"trainer.{name} is {changes[name]}, which Model Garden's own trainer would "
                "ignore. Run `revnet train` with the same flags, or remove it."
            )
    return {name: value for name, value in changes.items() if name not in lacking}


def _outdates_checkpoint(task: config_definitions.TaskConfig, changes: dict[str, Any]) -> bool:
    """Returns whether the shorthand replaces the backbone that the stock checkpoint is for."""
    model = changes.get("model")
    named = model.get("backbone") if isinstance(model, dict) else None
    is_stock = str(task.init_checkpoint).startswith(_STOCK_BUCKETS)
    return str(named).strip().lower() == "revnet" and is_stock and "init_checkpoint" not in changes
