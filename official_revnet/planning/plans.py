"""Runs `revnet plan`: what fits in a given memory, and the fastest `backprop` that does."""

import dataclasses

from official.core import config_definitions

from official_revnet.errors import InputError
from official_revnet.garden import devices
from official_revnet.garden.config import rules, trainer_fields
from official_revnet.modeling import options
from official_revnet.planning import mixes, steps

# For the driver and the kernels' scratch space.
RESERVE = 0.1


@dataclasses.dataclass(frozen=True)
class Option:
    """One choice of `backprop`, in bytes at the batch. `kept` is by stage, then the heads."""

    backprop: tuple[str, ...]
    kept: list[int]
    peak: int
    largest_batch: int


@dataclasses.dataclass(frozen=True)
class Plan:
    """What fits. `batch` is one device's share, or a slice of it. `fastest` may be None."""

    step: steps.Step
    batch: int
    uniform: dict[str, Option]
    fastest: Option | None


def make(
    config: config_definitions.ExperimentConfig, memory: int, sharing: int | None = None
) -> Plan:
    """Plans for one of the devices `sharing` the batch, by default those of the config."""
    modes = backprop_modes(config)
    if not (sharing := sharing or devices.count(config.runtime)):
        raise InputError(
            f"The {config.runtime.distribution_strategy} strategy splits the batch among devices "
            "that the config does not count. Add --devices=N: all TPU cores, or all workers' GPUs."
        )
    batch = batch_of(config, sharing * trainer_fields.slices_of(config))
    step, usable = steps.Step(config, sharing), memory * (1 - RESERVE)
    search = mixes.Mixes(step, modes)

    def option(backprop: mixes.Mix) -> Option:
        profile = search.profile(backprop)
        return Option(
            backprop,
            [int(batch * each) for each in profile.kept],
            step.peak(profile, batch),
            profile.largest_batch(step.room_in(usable), step.input_bytes),
        )

    uniform = {mode: option(mix) for mode, mix in search.uniform.items()}
    fastest = search.fastest(batch, step.room_for_tensors(usable, batch))
    return Plan(step, batch, uniform, option(fastest) if fastest else None)


def backprop_modes(config: config_definitions.ExperimentConfig) -> tuple[str, ...]:
    if not (revnet := rules.revnet_of(config)):
        raise InputError("There is nothing to plan. Set task.model.backbone.type to revnet.")
    return options.backprop_modes(revnet)


def batch_of(config: config_definitions.ExperimentConfig, parts: int) -> int:
    """The size of one of `parts` of the training batch."""
    if (batch := config.task.train_data.global_batch_size // parts) < 1:
        raise InputError(
            "Raise task.train_data.global_batch_size: a device or a slice has no image."
        )
    return batch
