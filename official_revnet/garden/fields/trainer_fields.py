"""The fields that `revnet train` adds to the `trainer:` block."""

import dataclasses
from typing import Any

from official.core import config_definitions


@dataclasses.dataclass
class TrainerConfig(config_definitions.TrainerConfig):
    """Model Garden's fields, and ours.

    Attributes:
      accumulation_steps: Each device's batch goes through the network in this many slices.
      patience: Training stops after this many evaluations without a better score.
      recompute_backbone: Whether to recompute the blocks of one of Model Garden's own backbones in
        the backward pass. A list gives one answer for each stage.
      seed: For the first weights, the order of the data and the augmentation.
    """

    accumulation_steps: int = 1
    patience: int | None = None
    recompute_backbone: bool | list[bool] = False
    seed: int | None = None


def add_to(config: config_definitions.ExperimentConfig) -> None:
    """Replaces a stock `trainer:` block with one that has our fields too."""
    if type(stock := config.trainer) is config_definitions.TrainerConfig:
        fields = {each.name: getattr(stock, each.name) for each in dataclasses.fields(stock)}
        config.trainer = TrainerConfig(**fields)


def can_accumulate(config: config_definitions.ExperimentConfig) -> bool:
    """Returns False for an experiment whose `trainer:` block is of a class of its own."""
    return isinstance(config.trainer, TrainerConfig)


def slices_of(config: config_definitions.ExperimentConfig) -> int:
    return config.trainer.get("accumulation_steps", 1)


def recomputes_backbone(config: config_definitions.ExperimentConfig) -> bool:
    """Returns whether `trainer.recompute_backbone` is true for any stage."""
    value = config.trainer.get("recompute_backbone", False)
    return value if isinstance(value, bool) else any(value)


def without_unused(trainer: dict[str, Any]) -> dict[str, Any]:
    """Leaves out our fields where they are at their defaults: Model Garden would refuse them."""
    defaults = {name: getattr(TrainerConfig, name) for name in TrainerConfig.__annotations__}
    return {key: value for key, value in trainer.items() if (key, value) not in defaults.items()}
