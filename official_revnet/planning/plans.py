"""Runs `revnet plan`: what fits in a given memory, and the fastest `backprop` that does."""

import dataclasses
import itertools

from official.core import config_definitions

from official_revnet.errors import InputError
from official_revnet.garden import devices
from official_revnet.garden.config import rules, trainer_fields
from official_revnet.modeling import options
from official_revnet.planning import profiles, steps

# For the driver and the kernels' scratch space.
RESERVE = 0.1
_MIXES_TRACED = 3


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
    if not (revnet := rules.revnet_of(config)):
        raise InputError("There is nothing to plan. Set task.model.backbone.type to revnet.")
    if not (sharing := sharing or devices.count(config.runtime)):
        raise InputError(
            f"The {config.runtime.distribution_strategy} strategy splits the batch among devices "
            "that the config does not count. Add --devices=N: all TPU cores, or all workers' GPUs."
        )
    batch = config.task.train_data.global_batch_size // (sharing * trainer_fields.slices_of(config))
    if batch < 1:
        raise InputError(
            "Raise task.train_data.global_batch_size: a device or a slice has no image."
        )
    step = steps.Step(config)
    count = len(step.stage_names)
    traced = {mode: step.profile([mode] * count) for mode in options.backprop_modes(revnet)}
    room = step.room_in(memory * (1 - RESERVE))

    def option(backprop: tuple[str, ...]) -> Option:
        profile = traced[backprop[0]] if len(set(backprop)) == 1 else step.profile(backprop)
        return Option(
            backprop,
            [int(batch * each) for each in profile.kept],
            step.peak(profile, batch),
            profile.largest_batch(room, step.input_bytes),
        )

    def cost(backprop: tuple[str, ...]) -> tuple[float, int]:
        """Ranks a mix by the work that its replays repeat, then by its subtractions."""
        pairs = zip(traced["store"].flops, backprop, strict=False)
        return sum(flops for flops, mode in pairs if mode != "store"), backprop.count("reverse")

    uniform = {mode: option((mode,) * count) for mode in traced}
    promising = (
        mix
        for mix in sorted(itertools.product(traced, repeat=count), key=cost)
        if profiles.mixed_peak([traced[mode] for mode in mix], batch)
        <= room - batch * step.input_bytes
    )
    tried = map(option, itertools.islice(promising, _MIXES_TRACED))
    candidates = itertools.chain(tried, reversed(uniform.values()))
    fastest = next((each for each in candidates if each.largest_batch >= batch), None)
    return Plan(step, batch, uniform, fastest)
