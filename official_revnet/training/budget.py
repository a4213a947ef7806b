"""Holds a run to `--memory`: chooses its settings, and leaner ones if the first step is too big."""

from collections.abc import Callable, Container, Mapping
from typing import Any, Literal

import tensorflow as tf
from official.core.config_definitions import ExperimentConfig, RuntimeConfig

from official_revnet import dotted
from official_revnet.errors import InputError
from official_revnet.garden import backbones
from official_revnet.garden.fields import backbone_fields
from official_revnet.hardware import devices
from official_revnet.planning import budgets, input_memory

Memory = int | Literal["auto", "least"]
# The next plan aims at this share of the estimate that proved too low, less the usual reserve.
_STEP_DOWN = 0.9
# What still does not fit after that is not in the step's tensors.
_MOST_STEPS_DOWN = 4
# A budget only ever lowers these, so a later one must start from the run's own values.
_LOWERED = (
    f"{backbone_fields.REVNET}.tile_size",
    "task.train_data.shuffle_buffer_size",
    "task.validation_data.global_batch_size",
    "trainer.validation_steps",
)
_NOTHING_LEANER = (
    "Out of memory, and leaner settings do not help. The last checkpoint is intact. Raise "
    "--memory, or lower the batch or the image size."
)


class Exceeded(Exception):
    """The first step did not fit. Nothing was saved, so the run may start again."""


class Budget:
    """The memory of one device. `auto` here means a GPU's free memory.

    Attributes:
      inputs: The input pipeline's limits, once `fit` has chosen them. Only a CPU has any.
      forced: By dotted key, the run's own value and the one that `fit` has put for it.
    """

    def __init__(
        self, memory: Memory, runtime: RuntimeConfig, strategy: tf.distribute.Strategy
    ) -> None:
        self._runtime, self._replicas = runtime, strategy.num_replicas_in_sync
        if memory == "auto":
            if not runtime.num_gpus:
                raise InputError("A TPU does not tell its memory. Give --memory one core's size.")
            memory = devices.free_gpu_bytes(runtime)
        self._limit: float | None = None
        if memory != "least":  # Every worker must make the same choice.
            self._limit = devices.from_all_workers(strategy, [memory]).min()
        self._target, self._estimate, self._steps_down = self._limit, 0, 0
        self.inputs = input_memory.InputMemory()
        self.forced: dict[str, list[Any]] = {}
        # One worker cannot start again without the others.
        self._may_step_down = self._limit is not None and devices.workers(strategy) == 1

    def release(
        self, config: ExperimentConfig, forced: Mapping[str, list[Any]], given: Container[str]
    ) -> ExperimentConfig:
        """Takes back what an earlier budget `forced`, but for the keys `given` anew."""
        kept = {
            key: [own, value]
            for key, (own, value) in forced.items()
            if dotted.read(config, key) == value and key not in given
        }
        if self._limit is None:  # The least memory is to be no more than before.
            self.forced = kept
            return config
        return config.replace(**dotted.nest({key: own for key, (own, _) in kept.items()}))

    def fit(
        self, config: ExperimentConfig, evaluates: bool, say: Callable[[str], None]
    ) -> ExperimentConfig:
        """Returns the config with the chosen settings. Call it outside the strategy's scope."""
        own = {key: dotted.read(config, key) for key in _LOWERED}
        if self._limit and devices.is_cpu(self._runtime):
            self.inputs = input_memory.fit(config.task, self._limit, evaluates)
        try:
            choice = budgets.choose(
                config, self._target, self._replicas, evaluates, self.inputs.bytes
            )
        except InputError as error:
            if not self._steps_down:
                raise
            raise InputError(_NOTHING_LEANER) from error
        self._estimate = choice.peak
        devices.reset_peak(self._runtime)
        aim = f"{self._limit / 2**20:,.0f} MiB" if self._limit else "the least memory"
        say(f"For {aim}: {choice.describe(config)}")
        if (backbone := backbones.find(config)).policies == ("store",):
            say(f"{backbone.why_only_stored} Only accumulation can lower its memory.")
        if warning := budgets.warn_of_small_slices(config, choice, self._replicas):
            say(warning)
        if (
            shuffled := self.inputs.shuffled
        ) and shuffled < config.task.train_data.shuffle_buffer_size:
            say(f"The budget has room to shuffle {shuffled:,} records at a time.")
            config = config.replace(task={"train_data": {"shuffle_buffer_size": shuffled}})
        config = choice.applied_to(config)
        pairs = {key: [value, dotted.read(config, key)] for key, value in own.items()}
        earlier = self.forced if self._limit is None else {}
        self.forced = earlier | {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}
        return config

    def check_first_step(self, error: Exception | None) -> None:
        """Lowers the target and raises `Exceeded`, if the step ran out of memory or took too much.

        A CPU has more than the budget to give, so there its peak is what tells.
        """
        if not (self._may_step_down and self._limit):
            return
        if error is None:
            exceeded = (
                devices.is_cpu(self._runtime) and devices.peak_bytes(self._runtime) > self._limit
            )
        else:
            exceeded = devices.is_out_of_memory(error)
        if exceeded and self._steps_down == _MOST_STEPS_DOWN:
            raise InputError(_NOTHING_LEANER) from error
        if exceeded:
            self._steps_down += 1
            self._target = _STEP_DOWN * self._estimate
            raise Exceeded from error
