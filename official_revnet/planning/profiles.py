"""A step's memory over time, by part, for any batch size at once."""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from official_revnet.garden.backbones.interface import Part
from official_revnet.modeling.tiles import loops
from official_revnet.planning import liveness, op_kinds

# Model Garden samples an R-CNN's boxes image by image. Those tensors have no batch axis, but there
# is one of each for every image.
_SCOPE_OF_A_LOOP_OVER_IMAGES = "/box_sampler"


@dataclasses.dataclass(frozen=True)
class Profile:
    """Memory over time, by section: each part of the backbone, then the heads.

    Attributes:
      fixed: By time, the bytes that do not depend on the batch: mostly weight gradients.
      per_example: By section and time, the bytes that the section's ops have made.
      working: By time, the section that is being computed.
      multiplications: By section, those of one example's forward pass.
      turn: The time at which the forward pass ends.
      largest_tensor: The elements, for each example, of the largest tensor that an op makes.
      most_elements: How many the device's kernels take in one tensor.
    """

    fixed: np.ndarray
    per_example: np.ndarray
    working: np.ndarray
    multiplications: np.ndarray
    turn: int
    largest_tensor: int
    most_elements: float = math.inf

    def peak(self, batch: int) -> int:
        return int((self.fixed + batch * self.per_example.sum(0)).max())

    def fits(self, batch: int, room: float) -> bool:
        return batch <= self.most_images and self.peak(batch) <= room

    @property
    def most_images(self) -> float:
        """The batch at which the largest tensor has as many elements as the kernels take."""
        return self.most_elements / max(self.largest_tensor, 1)

    def largest_batch(self, room: float, input_bytes: int) -> int:
        return int(self.fitting_batch(room, input_bytes))

    def fitting_batch(self, room: float, input_bytes: int) -> float:
        """Returns the largest batch, with the fraction of an image that would fit beside it."""
        in_room = ((room - self.fixed) / (self.per_example.sum(0) + input_bytes)).min()
        return min(max(in_room, 0), self.most_images)

    @property
    def kept(self) -> np.ndarray:
        """By section, the bytes per example that wait for the backward pass."""
        return self.per_example[:, self.turn]


def profile_graph(
    graph: tf.Graph, traced_batch: int, parts: Sequence[Part], compiled: bool
) -> Profile:
    """Profiles a step. `traced_batch` must divide only the sizes that grow with the batch."""
    return _profile(graph, liveness.schedule(graph), traced_batch, parts, compiled)


def profile_forward_pass(graph: tf.Graph, traced_batch: int, parts: Sequence[Part]) -> Profile:
    """Profiles just the ops that an uncompiled step's loss needs. They keep nothing for later."""
    (returned,) = graph.outputs
    loss = returned.op.inputs[0]  # The copy that is returned also waits for the update.
    return _profile(graph, liveness.schedule(graph, [loss.op]), traced_batch, parts, False)


def _profile(
    graph: tf.Graph,
    ops: list[tf.Operation],
    traced_batch: int,
    parts: Sequence[Part],
    compiled: bool,
) -> Profile:
    sections = {name: index for index, part in enumerate(parts) for name in part.layer_names}
    count = len(parts) + 1
    fixed, per_example = np.zeros(len(ops) + 1), np.zeros([count, len(ops) + 1])
    working, multiplications = np.full(len(ops), -1), np.zeros(count)
    forward = set(itertools.takewhile(_is_forward, graph.get_operations()))
    turn = largest = 0
    for buffer in liveness.buffers(ops, compiled):
        size, op = op_kinds.size_of(buffer.tensor), buffer.tensor.op
        row = fixed
        if size % traced_batch == 0 or _SCOPE_OF_A_LOOP_OVER_IMAGES in op.name:
            section = working[buffer.start] = _find_section(op, sections, len(parts))
            row, size = per_example[section], size // traced_batch
            largest = max(largest, size // buffer.tensor.dtype.size)
            if op in forward:
                turn = buffer.start
                multiplications[section] += op_kinds.count_multiplications(op) / traced_batch
        row[buffer.start] += size
        row[buffer.end + 1] -= size
    latest = np.maximum.accumulate(np.where(working >= 0, np.arange(len(ops)), 0))
    totals = fixed.cumsum()[:-1], per_example.cumsum(1)[:, :-1]
    profile = Profile(*totals, working[latest], multiplications, turn, largest)
    for time, op in reversed([*enumerate(ops)]):
        if body := loops.body_of(op):
            window = profile_graph(body, traced_batch, parts, compiled)
            profile = _with_loop(profile, time, window, is_backward=op not in forward)
    return profile


def _with_loop(outer: Profile, time: int, window: Profile, is_backward: bool) -> Profile:
    """Puts one window's ops in the place of the loop over tiles that runs at `time`.

    What the backbone keeps for its backward pass is then what it keeps of one window.
    """

    def spliced(whole: np.ndarray, part: np.ndarray) -> np.ndarray:
        return np.concatenate([whole[..., :time], part, whole[..., time + 1 :]], -1)

    turn = outer.turn + (len(window.fixed) - 1) * (outer.turn > time)
    return Profile(
        spliced(outer.fixed, outer.fixed[time] + window.fixed),
        spliced(outer.per_example, outer.per_example[:, time, None] + window.per_example),
        spliced(outer.working, window.working),
        outer.multiplications + is_backward * window.multiplications,
        time + window.turn if is_backward else turn,
        max(outer.largest_tensor, window.largest_tensor),
    )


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


def _find_section(op: tf.Operation, by_layer_name: Mapping[str, int], heads: int) -> int:
    if op.type == "AddN":  # A tape sums gradients outside any scope.
        return _find_section(op.inputs[-1].op, by_layer_name, heads)
    scopes = op.name.split("/")
    return next((by_layer_name[name] for name in scopes if name in by_layer_name), heads)
