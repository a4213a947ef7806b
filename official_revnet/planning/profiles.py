"""A step's memory over time, by stage, for any batch size at once."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from official_revnet.planning import liveness, op_kinds

# Model Garden samples an R-CNN's boxes image by image. Those tensors have no batch axis, but there
# is one of each for every image.
_SCOPE_OF_A_LOOP_OVER_IMAGES = "/box_sampler"


@dataclasses.dataclass(frozen=True)
class Profile:
    """Memory over time, by section: each stage (the stem with the first), then the heads.

    Attributes:
      fixed: By time, the bytes that do not depend on the batch: mostly weight gradients.
      per_example: By section and time, the bytes that the section's ops have made.
      working: By time, the section that is being computed.
      flops: By section, what its convolutions cost per example.
      turn: The time at which the forward pass ends.
    """

    fixed: np.ndarray
    per_example: np.ndarray
    working: np.ndarray
    flops: np.ndarray
    turn: int

    def peak(self, batch: int) -> int:
        return int((self.fixed + batch * self.per_example.sum(0)).max())

    def largest_batch(self, room: float, input_bytes: int) -> int:
        return int(self.fitting_batch(room, input_bytes))

    def fitting_batch(self, room: float, input_bytes: int) -> float:
        """The largest batch, with the fraction of an image that would fit beside it."""
        return max(((room - self.fixed) / (self.per_example.sum(0) + input_bytes)).min(), 0)

    @property
    def kept(self) -> np.ndarray:
        """By section, the bytes per example that wait for the backward pass."""
        return self.per_example[:, self.turn]


def profile_graph(
    graph: tf.Graph, traced_batch: int, stage_names: Sequence[str], compiled: bool
) -> Profile:
    """Profiles a step. `traced_batch` must divide only the sizes that grow with the batch."""
    ops = liveness.schedule(graph)
    count = len(stage_names) + 1
    fixed, per_example = np.zeros(len(ops) + 1), np.zeros([count, len(ops) + 1])
    working, flops = np.full(len(ops), -1), np.zeros(count)
    forward = set(itertools.takewhile(_is_forward, graph.get_operations()))
    turn = 0
    for buffer in liveness.buffers(ops, compiled):
        size, op = op_kinds.size_of(buffer.tensor), buffer.tensor.op
        row = fixed
        if size % traced_batch == 0 or _SCOPE_OF_A_LOOP_OVER_IMAGES in op.name:
            section = working[buffer.start] = _section(op, stage_names)
            row, size = per_example[section], size // traced_batch
            turn = buffer.start if op in forward else turn
            if op.type == "Conv2D":
                flops[section] += size * (op.inputs[1].shape[:3].num_elements() or 0)
        row[buffer.start] += size
        row[buffer.end + 1] -= size
    latest = np.maximum.accumulate(np.where(working >= 0, np.arange(len(ops)), 0))
    totals = fixed.cumsum()[:-1], per_example.cumsum(1)[:, :-1]
    return Profile(*totals, working[latest], flops, turn)


def mixed_peak(by_stage: Sequence[Profile], batch: int) -> float:
    """Estimates the peak when each stage does as it does in its own profile.

    While a stage is computed, the earlier ones hold just what they keep.
    """
    kept = np.array([profile.kept[index] for index, profile in enumerate(by_stage)])
    peaks = []
    for section, profile in enumerate([*by_stage, by_stage[-1]]):
        others = kept[:section].sum() - profile.kept[:section].sum()
        totals = profile.fixed + batch * (profile.per_example.sum(0) + others)
        peaks.append(totals[profile.working == section].max(initial=0))
    return max(peaks)


def _is_forward(op: tf.Operation) -> bool:
    return not op.name.startswith("gradient_tape/")


def _section(op: tf.Operation, stage_names: Sequence[str]) -> int:
    if op.type == "AddN":  # A tape sums gradients outside any scope.
        return _section(op.inputs[-1].op, stage_names)
    scopes = op.name.split("/")
    if "stem" in scopes:
        return 0
    return next((i for i, name in enumerate(stage_names) if name in scopes), len(stage_names))
