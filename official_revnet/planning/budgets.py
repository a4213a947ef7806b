"""Chooses the backbone's policies, the slices and the evaluation's batch for `--memory`."""

import copy
import dataclasses
import math
from typing import Any

from official.core.config_definitions import ExperimentConfig

from official_revnet import batches
from official_revnet.errors import InputError
from official_revnet.garden import backbones
from official_revnet.garden.fields import trainer_fields
from official_revnet.garden.tasks import kinds
from official_revnet.hardware import devices
from official_revnet.planning import mixes, plans, profiles, scans, steps

# Two mixes that peak in the same stage still differ by a few weight gradients.
_SAME_PEAK = 1.02
# A segmenter that is scored at its masks' own size holds seven float32 copies of those logits.
# 6.5 to 7.5 were measured.
_BYTES_OF_A_RESCALED_LOGIT = 7 * 4
# Each try at smaller tiles takes a new trace, so it must be a real step down.
_MOST_OF_THE_LAST_TILE, _TILE_MULTIPLE = 0.9, 32
_MIB = 2**20


class _TooLargeError(InputError):
    """Not even one slice fits. `tile_size` is one that may, if the backbone can run in tiles."""

    def __init__(self, message: str, tile_size: int | None) -> None:
        super().__init__(message)
        self.tile_size = tile_size


@dataclasses.dataclass(frozen=True)
class Choice:
    """Settings that fit a budget.

    Attributes:
      policies: One for each part of the backbone.
      batch: The images in one slice on one device.
      evaluation_parts: What the evaluation's batch is divided by.
      peak: The estimate for training, in bytes, with the weights.
      fitting_slice: The most images that a slice could hold, if the batch split that way.
      tile_size: The backbone's, or None if it takes images whole.
    """

    policies: mixes.Mix
    slices: int
    batch: int
    evaluation_parts: int
    peak: int
    fitting_slice: int = 0
    tile_size: int | None = None

    def applied_to(self, config: ExperimentConfig) -> ExperimentConfig:
        batch, count = (
            config.task.validation_data.global_batch_size,
            config.trainer.validation_steps,
        )
        task: dict[str, Any] = {
            "validation_data": {"global_batch_size": batch // self.evaluation_parts},
        }
        if devices.is_cpu(config.runtime):
            task["train_data"] = {"prefetch_buffer_size": 1}
            task["validation_data"]["prefetch_buffer_size"] = 1
        trainer = {"validation_steps": count * self.evaluation_parts if count > 0 else count}
        if trainer_fields.can_accumulate(config):
            trainer["accumulation_steps"] = self.slices
        config = config.replace(task=task, trainer=trainer)
        config = _with_tiles(config, self.tile_size) if self.tile_size else config
        return config.replace(**backbones.find(config).changes_for(self.policies))

    def describe(self, config: ExperimentConfig) -> str:
        parts = [": ".join(backbones.find(config).describe(self.policies))]
        if self.tile_size:
            parts.append(f"tile_size: {self.tile_size}")
        if self.slices > 1:
            parts.append(f"accumulation_steps: {self.slices} (slices of {self.batch})")
        if self.evaluation_parts > 1:
            parts.append(f"1/{self.evaluation_parts} of the evaluation's batch")
        return f"{', '.join(parts)}; about {self.peak / _MIB:,.0f} MiB"


def choose(
    config: ExperimentConfig,
    memory: float | None,
    replicas: int,
    evaluates: bool = True,
    pipeline_bytes: int = 0,
) -> Choice:
    """Returns the fastest settings for `memory` bytes on each device, or with None, the leanest.

    Tiles are the last resort, or smaller ones than the config's, since they take the most time.
    `pipeline_bytes` of the memory go to reading and parsing the data.
    """
    while True:
        try:
            return _choose_at_tile_size(config, memory, replicas, evaluates, pipeline_bytes)
        except _TooLargeError as error:
            if not error.tile_size:
                raise
            config = _with_tiles(config, error.tile_size)


def _with_tiles(config: ExperimentConfig, tile_size: int) -> ExperimentConfig:
    return config.replace(**backbones.find(config).changes_for_tiles(tile_size))


def _choose_at_tile_size(
    config: ExperimentConfig,
    memory: float | None,
    replicas: int,
    evaluates: bool,
    pipeline_bytes: int,
) -> Choice:
    config = scans.as_one_window(config, replicas)
    share = plans.batch_of(config, replicas)
    step = steps.Step(config, replicas)
    step.pipeline_bytes = pipeline_bytes
    search = mixes.Mixes(step)
    try:
        if memory is None:
            batch = plans.batch_of(config, replicas, step.slices)
            if batch > search.leanest.most_images:
                raise InputError(
                    f"{plans.explain_most_images(search.leanest.most_images)} Give --memory a "
                    "size, so that it splits the batch, or raise trainer.accumulation_steps."
                )
            room = _SAME_PEAK * search.leanest.peak(batch)
        else:
            batch, room = _choose_slices(config, step, search, share, memory)
        mix = search.fastest(batch, room)
        assert mix is not None
        profile = search.stored if mix == search.uniform["store"] else search.leanest
        fitting = _evaluation_batch(step, profile, room, evaluates and memory is not None)
        if _scores_uncompiled(config):
            fitting = min(fitting, step.fitting_uncompiled_batch(room) / step.evaluation_sizes()[0])
        scored = max(config.task.validation_data.global_batch_size // replicas, 1)
        parts = next((each for each in _divisors(scored) if scored // each <= fitting), scored)
        peak, largest = step.peak(search.profile(mix), batch), batch
        if memory is not None and step.slices > 1:
            largest = int(search.leanest.fitting_batch(room, step.slice_bytes))
        return Choice(mix, step.slices, batch, parts, peak, largest, step.backbone.tile_size)
    finally:
        step.train_step.release()


def _scores_uncompiled(config: ExperimentConfig) -> bool:
    """Says whether an evaluation runs ops without XLA that may need far more than they do with it.

    Those are the losses over all anchors or pixels. Only a TPU compiles them in an evaluation.
    """
    return devices.compiles(config.runtime) and not kinds.classifies(config.task)


def warn_of_small_slices(config: ExperimentConfig, choice: Choice, replicas: int) -> str | None:
    """Names a better batch size, if this one's divisors force slices too small for live norms."""
    wanted = min(choice.fitting_slice, batches.SMALLEST_FOR_NORMS)
    if choice.batch >= wanted or not backbones.find(config).has_live_norms:
        return None
    share = choice.slices * choice.batch
    better = replicas * wanted * max(round(share / wanted), 1)
    return (
        f"warning: slices of {wanted} images would fit, but {share} images only split into slices "
        f"of {choice.batch}, which is worse for the norms. Use --batch_size={better}."
    )


def _choose_slices(
    config: ExperimentConfig, step: steps.Step, search: mixes.Mixes, share: int, memory: float
) -> tuple[int, float]:
    """Sets `step.slices` to the fewest that fit. Returns a slice's size, and its tensors' room."""
    stored = search.stored  # The optimizer has no state to count until a step is traced.
    usable, peaks = memory * (1 - plans.RESERVE), {}
    for slices in _divisors(share) if trainer_fields.can_accumulate(config) else [1]:
        step.slices, batch = slices, share // slices
        room = step.room_for_tensors(usable, batch)
        if stored.fits(batch, room) or search.leanest.fits(batch, room):
            return batch, room
        if batch <= search.most_images:
            peaks[slices] = step.peak(search.smallest(batch), batch)
    # Slices add a copy of the gradients, so the smallest are not always the leanest.
    step.slices = min(peaks, key=peaks.__getitem__, default=step.slices)
    batch = share // step.slices
    tile_size = _smaller_tile(step, search.leanest, usable, batch)
    fraction = search.leanest.fitting_batch(step.room_in(usable), step.input_bytes) / batch
    no_tiles = f" {reason}" if (reason := step.backbone.why_no_tiles) else ""
    if not peaks:
        advice = _advise_smaller_images(config, step, fraction)
        raise _TooLargeError(
            f"{plans.explain_most_images(search.most_images)} {advice}{no_tiles}", tile_size
        )
    if peaks[step.slices] <= memory and not tile_size:  # No reserve is better than a refusal.
        return batch, search.smallest(batch).peak(batch)
    parsing = step.pipeline_bytes // _MIB
    tiles = f" in tiles of {size} pixels" if (size := step.backbone.tile_size) else ""
    raise _TooLargeError(
        f"The leanest setting, of {batch} image{'s' * (batch > 1)} at a time{tiles}, would need "
        f"--memory={math.ceil(peaks[step.slices] / (1 - plans.RESERVE) / _MIB)}MiB. "
        + (f"Reading and parsing the images takes {parsing:,} of those. " if parsing else "")
        + _advise_smaller_batch(config, step, search.smallest(1), share, usable)
        + _advise_smaller_images(config, step, fraction)
        + no_tiles,
        tile_size,
    )


def _smaller_tile(
    step: steps.Step, profile: profiles.Profile, memory: float, batch: int
) -> int | None:
    """Returns a tile that may fit where the step does not, or None if there can be none."""
    if step.backbone.why_no_tiles:
        return None
    tile, smallest = step.backbone.tile_size, step.backbone.smallest_tile(step.train_step.model)
    sides = [min(side, tile or side) for side in step.image_size]
    if max(sides) <= smallest:
        return None
    # Tiles may shrink the inputs too, so those count only once they are known.
    room = step.room_for_tensors(memory, batch) if tile else step.room_in(memory)
    area = math.prod(sides) * profile.fitting_batch(room, input_bytes=1) / batch
    side = min(max(math.sqrt(area), area / min(sides)), _MOST_OF_THE_LAST_TILE * max(sides))
    return max(int(side) // _TILE_MULTIPLE * _TILE_MULTIPLE, smallest)


def _advise_smaller_batch(
    config: ExperimentConfig, step: steps.Step, profile: profiles.Profile, share: int, memory: float
) -> str:
    """Names the largest batch that fits in `memory`, if any does. Whole batches wait in it."""
    replicas, trial = config.task.train_data.global_batch_size // share, copy.copy(step)
    for smaller in range(share - 1, 0, -1):
        trial.slices = smaller if trainer_fields.can_accumulate(config) else 1
        batch = smaller // trial.slices
        if batch <= profile.most_images and trial.peak(profile, batch) <= memory:
            return f"--batch_size={smaller * replicas} would fit. "
    return "Not even a batch of one would fit. " if share > 1 else ""


def _advise_smaller_images(config: ExperimentConfig, step: steps.Step, fraction: float) -> str:
    """Returns advice for a budget that has room for a `fraction` of the pixels."""
    size, stride = step.image_size, 2 ** config.task.model.get("max_level", 5)
    fitting = [int(side * math.sqrt(fraction)) // stride * stride for side in size]
    if not all(fitting) or step.backbone.tile_size:
        return "Or use a smaller network, or runtime.mixed_precision_dtype."
    return "Images of {} by {} pixels would fit, in place of {} by {}.".format(*fitting, *size)


def _evaluation_batch(
    step: steps.Step, profile: profiles.Profile, room: float, is_limit: bool
) -> float:
    """Returns how many validation images fit in `room`, beside training's waiting batches."""
    area, logits = step.evaluation_sizes()
    scoring = _BYTES_OF_A_RESCALED_LOGIT * logits
    if is_limit and scoring > room:
        raise InputError(
            f"Scoring even one image at its mask's size takes {scoring / _MIB:,.0f} MiB, and "
            f"--memory leaves {room / _MIB:,.0f} for it. Raise that, or set "
            "task.validation_data.resize_eval_groundtruth to true."
        )
    # Inference needs no more than training does for as many pixels.
    inferred = profile.fitting_batch(room, step.unsliced_input_bytes) / area
    scored = room / (scoring + area * step.unsliced_input_bytes)
    return min(inferred, scored, step.most_elements / max(logits, 1))


def _divisors(number: int) -> list[int]:
    return [each for each in range(1, number + 1) if number % each == 0]
