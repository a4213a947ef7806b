"""Traces an experiment's train step. That allocates its weights, but no activation."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from official.core import config_definitions

from official_revnet.errors import InputError
from official_revnet.garden import backbones, optimizers
from official_revnet.garden.backbones.interface import Policies
from official_revnet.garden.tasks import small_images
from official_revnet.hardware import devices, gpus, precision
from official_revnet.planning import liveness, op_kinds, profiles, scans
from official_revnet.reversible.replay import passes

# The allocator hands out more than it is asked for. This is the median of ten measured steps,
# none of them among those in benchmarks/plan_accuracy.py.
_ALLOCATOR_SLACK = 1.11
# On a CPU, the batches that the pipeline is still making share the allocator with the step.
# Model Garden's holds this many with `prefetch_buffer_size: 1`, and any number without.
_PREFETCHED_ON_A_CPU, _PREFETCHED_ELSEWHERE = 6, 1
# The traced batch is one of these. Tracing takes longer with it where a model loops over images.
_PRIMES = [n for n in range(11, 1000) if all(n % k for k in range(2, n))]


class Step:
    """Estimates a train step's memory, in bytes.

    With accumulation, a batch here is one slice. The other slices and the summed gradients wait.

    Attributes:
      slices: The config's at first. It may be changed without tracing again.
      prefetched: The whole batches that the input pipeline holds ready on the device.
      pipeline_bytes: What the input pipeline takes on the device, besides those.
      most_elements: How many the device's kernels take in one tensor.
    """

    def __init__(self, config: config_definitions.ExperimentConfig, replicas: int = 1) -> None:
        if "input_size" not in config.task.model:
            raise InputError(
                "Memory can only be planned for tasks on images, which have a "
                "task.model.input_size. Lower the batch, or set trainer.accumulation_steps."
            )
        self.backbone = backbones.find(config)
        self._replicas, self.pipeline_bytes = replicas, 0
        on_cpu = devices.is_cpu(config.runtime)
        self.prefetched = _PREFETCHED_ON_A_CPU if on_cpu else _PREFETCHED_ELSEWHERE
        self.most_elements = gpus.MOST_ELEMENTS if config.runtime.num_gpus else math.inf
        self.compiled = config.runtime.enable_xla or config.runtime.distribution_strategy == "tpu"
        self.precision = precision.describe(config.runtime)
        self._slack = 1.0 if self.compiled else _ALLOCATOR_SLACK  # XLA lays out one block.
        whole, self._scans = scans.build_step(config), config.task.model.get("scans", False)
        self.slices = whole.slices
        self.train_step = step = dataclasses.replace(whole, slices=1)
        self._task, self._model, self._optimizer = step.task, step.model, step.optimizer
        self.parts = self.backbone.find_parts(step.model)
        self.weight_bytes = _total(self._model.variables)
        self.gradient_bytes = _total(self._model.trainable_variables)
        sizes = [each.shape.num_elements() for each in self._model.variables]
        sizes += filter(None, config.task.model.input_size)
        self._batch = next(p for p in _PRIMES if all(size % p for size in sizes))
        self.input_spec = self._spec_of(config.task.train_data)
        self._example_bytes = _total(tf.nest.flatten(self.input_spec)) // self._batch

    @property
    def input_bytes(self) -> int:
        """The size of all inputs on the device, for each example of a slice."""
        return self.slices * self.unsliced_input_bytes + self.slice_bytes

    @property
    def slice_bytes(self) -> int:
        """The size of the copy that slicing makes of each example."""
        return self._example_bytes * (self.slices > 1)

    @property
    def unsliced_input_bytes(self) -> int:
        """The size of all inputs on the device, for each example of a batch that is not sliced."""
        return self._example_bytes * (1 + self.prefetched)

    @property
    def _resident_bytes(self) -> int:
        summed = self.gradient_bytes * (self.slices > 1 or self._scans)
        return self.weight_bytes + self.optimizer_bytes + summed + self.pipeline_bytes

    @property
    def optimizer_bytes(self) -> int:
        """The size of the optimizer's state, once a step has been traced."""
        return _total(optimizers.state_variables(self._optimizer))

    def profile(self, policies: Policies) -> profiles.Profile:
        """Traces the step with these policies, which the model then keeps."""
        graph = self._trace(policies, self.compiled)
        profile = profiles.profile_graph(graph, self._batch, self.parts, self.compiled)
        return dataclasses.replace(profile, most_elements=self.most_elements)

    def fitting_uncompiled_batch(self, room: float) -> float:
        """Returns how many images a forward pass without XLA can take in this step's `room`."""
        graph = self._trace("store", compiled=False)
        forward = profiles.profile_forward_pass(graph, self._batch, self.parts)
        forward = dataclasses.replace(forward, most_elements=self.most_elements)
        memory = (room + self._resident_bytes) * self._slack
        room = memory / _ALLOCATOR_SLACK - self._resident_bytes
        return forward.fitting_batch(room, self.unsliced_input_bytes)

    def _trace(self, policies: Policies, compiled: bool) -> tf.Graph:
        self.backbone.set_policies(self._model, policies)
        with passes.assume_compiled(compiled):
            graph = self.train_step.function().get_concrete_function(self.input_spec).graph
        # The optimizer joins all gradients for an all-reduce, which one replica does without.
        if self._replicas == 1 and not compiled:
            liveness.bypass_joins(graph)
        return graph

    def peak(self, profile: profiles.Profile, batch: int) -> int:
        needed = self._resident_bytes + batch * self.input_bytes + profile.peak(batch)
        return int(self._slack * needed)

    def room_in(self, memory: float) -> float:
        """Returns what is left for the batch and a profile's tensors."""
        return memory / self._slack - self._resident_bytes

    def room_for_tensors(self, memory: float, batch: int) -> float:
        return self.room_in(memory) - batch * self.input_bytes

    @property
    def image_size(self) -> list[int]:
        """The height and width of the training images."""
        return self.input_spec[0].shape[1:3].as_list()

    def evaluation_sizes(self) -> tuple[float, int]:
        """Returns a validation image's area in training images, and its logits that are rescaled.

        A segmenter makes those to score an image at its mask's size. Other tasks make none.
        """
        config = self._task.task_config
        images, labels = self._spec_of(config.validation_data)
        area = images.shape[1:3].num_elements() / math.prod(self.image_size)
        if config.validation_data.get("resize_eval_groundtruth", True):
            return area, 0
        return area, labels["masks"].shape[1:3].num_elements() * config.model.num_classes

    def _spec_of(self, data: config_definitions.DataConfig) -> Any:
        """Returns the shapes of a batch. The pipeline is built, but never read."""
        if isinstance(data, small_images.DataConfig):
            shape = [self._batch, *self._task.task_config.model.input_size]
            return tf.TensorSpec(shape, data.dtype), tf.TensorSpec([self._batch], tf.int32)
        unread = data.replace(
            input_path="unread", tfds_name="", global_batch_size=self._batch, drop_remainder=True
        )
        return self._task.build_inputs(unread).element_spec


def _total(tensors: Sequence[Any]) -> int:
    return sum(map(op_kinds.size_of, tensors))
