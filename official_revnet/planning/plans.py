"""Runs `revnet plan`: what fits in a given memory, and the fastest policies that do."""

import dataclasses

from official.core import config_definitions

from official_revnet import batches
from official_revnet.errors import InputError
from official_revnet.garden.fields import trainer_fields
from official_revnet.hardware import devices
from official_revnet.planning import mixes, scans, steps

# For the driver and the kernels' scratch space.
RESERVE = 0.1


@dataclasses.dataclass(frozen=True)
class Option:
    """One mix of policies, in bytes at the batch. `kept` is by part, then the heads."""

    policies: mixes.Mix
    kept: list[int]
    peak: int
    largest_batch: int


@dataclasses.dataclass(frozen=True)
class Plan:
    """What fits.

    Attributes:
      batch: One device's share, or a slice of it.
      fastest: None if no mix fits.
      most_images: The batch at which a tensor becomes too large for the device's kernels.
    """

    step: steps.Step
    batch: int
    uniform: dict[str, Option]
    fastest: Option | None
    most_images: float


def make(
    config: config_definitions.ExperimentConfig, memory: int, sharing: int | None = None
) -> Plan:
    """Plans for one of the devices `sharing` the batch, by default those of the config."""
    if not (sharing := sharing or devices.count(config.runtime)):
        raise InputError(
            f"The {config.runtime.distribution_strategy} strategy splits the batch among devices "
            "that the config does not count. Add --devices=N: all TPU cores, or all workers' GPUs."
        )
    config = scans.as_one_window(config, sharing)
    batch = batch_of(config, sharing, trainer_fields.slices_of(config))
    step, usable = steps.Step(config, sharing), memory * (1 - RESERVE)
    search = mixes.Mixes(step)

    def option(policies: mixes.Mix) -> Option:
        profile = search.profile(policies)
        return Option(
            policies,
            [int(batch * each) for each in profile.kept],
            step.peak(profile, batch),
            profile.largest_batch(step.room_in(usable), step.input_bytes),
        )

    try:
        uniform = {policy: option(mix) for policy, mix in search.uniform.items()}
        fastest = search.fastest(batch, step.room_for_tensors(usable, batch))
        chosen = option(fastest) if fastest else None
        return Plan(step, batch, uniform, chosen, search.most_images)
    finally:
        step.train_step.release()


def explain_most_images(most_images: float) -> str:
    """Says why a GPU takes no more images at a time than that, whatever its memory."""
    most = f"at most {int(most_images):,} at a time" if most_images >= 1 else "not even one"
    return (
        "Many of a GPU's kernels fail on a tensor of 2^31 elements, so of images of this size the "
        f"network takes {most}."
    )


def batch_of(config: config_definitions.ExperimentConfig, replicas: int, slices: int = 1) -> int:
    """Returns the images in one slice on one device. Refuses a batch that does not split so."""
    batch = config.task.train_data.global_batch_size
    if problem := batches.find_uneven_split("train_data", batch, replicas, slices):
        raise InputError(problem)
    return batch // (replicas * slices)
