"""Refuses a replay that computed something else than its first pass.

The two lineages are walked in step, from the results back to the arguments. This needs no
tolerance, so it holds in every precision; and in a graph it is done while tracing, so it costs
nothing when the step runs, and can raise under XLA too.
"""

from collections.abc import Container

import tensorflow as tf

from official_revnet.reversible.compat import tf_internals
from official_revnet.reversible.replay import captures, lineage
from official_revnet.reversible.replay.lineage import ARGUMENT, CONSTANT, OUTSIDE, Lineage, Step

_GRADIENT_STOPS = {"StopGradient", "ZerosLike", "OnesLike"}


class Difference(Exception):
    """The two runs differ. The message says how, as a sentence."""


def compare(
    first: Lineage, second: Lineage, watched: Container[int], rebuilt: bool
) -> list[tf.Tensor]:
    """Raises `Difference`, or returns the conditions that only the running step can check.

    Args:
      watched: The `id` of each outside tensor and variable handle that may need a gradient.
      rebuilt: Whether the replay's arguments differ from the first pass's by rounding.
    """
    walk = _Walk(first, second, watched, rebuilt)
    walk.run()
    return [tf.reduce_all(before == now) for before, now in walk.unsettled]


class _Walk:
    """Follows two lineages from their results, one pair of steps at a time.

    Attributes:
      unsettled: Pairs of different tensors that need no gradient, so their values may yet agree.
    """

    def __init__(
        self, first: Lineage, second: Lineage, watched: Container[int], rebuilt: bool
    ) -> None:
        self._first, self._second, self._watched = first, second, watched
        # A number that Python took from a rebuilt tensor comes back as a rounded constant.
        self._constants_may_round = rebuilt and first.read_values
        self._captures = captures.Captures()
        self.unsettled: list[tuple[tf.Tensor, tf.Tensor]] = []

    def run(self) -> None:
        pending = list(zip(self._first.results, self._second.results, strict=False))
        seen: set[tuple[Step, Step]] = set()
        while pending:
            sources = pending.pop()
            pair = before, now = self._first.step_of(sources[0]), self._second.step_of(sources[1])
            if pair in seen:
                continue
            seen.add(pair)
            if self._is_same_op(before, now):
                self._compare_bodies(before, now)
                pending += zip(before.inputs, now.inputs, strict=False)
            else:
                self._settle(before, now)

    def _is_same_op(self, before: Step, now: Step) -> bool:
        if before.kind == OUTSIDE or _outline(before) != _outline(now):
            return False
        if self._constants_may_round if before.kind == CONSTANT else self._may_differ(before):
            return True
        return repr(before.detail) == repr(now.detail)  # An attribute may be an array.

    def _may_differ(self, step: Step) -> bool:
        return self._first.knows_pass and bool(step.inputs)

    def _compare_bodies(self, before: Step, now: Step) -> None:
        for graphs in zip(before.bodies, now.bodies, strict=False):
            if graphs[0] is not graphs[1] and not self._may_differ(before):
                first, second = (Lineage(graph.inputs, graph) for graph in graphs)
                first.note_results(tf_internals.own_outputs(graphs[0]))
                second.note_results(tf_internals.own_outputs(graphs[1]))
                _Walk(first, second, (), self._constants_may_round).run()

    def _settle(self, before: Step, now: Step) -> None:
        """Handles two steps that are not the same op."""
        is_same_tensor = self._is_same_tensor(before, now)
        if is_same_tensor and before.kind == OUTSIDE:
            return
        if self._carries_gradient(self._first, before):
            if is_same_tensor:
                raise Difference(
                    "The replay used a tensor that the forward pass had computed and cached, "
                    "through which no gradient can pass."
                )
        elif is_same_tensor or self._values_may_agree(before, now):
            return
        if not (self._may_differ(before) and self._may_differ(now)):
            raise Difference(_describe(before, now))

    def _is_same_tensor(self, before: Step, now: Step) -> bool:
        if now.kind == OUTSIDE and before.tensor is None:
            return self._first.known_step(now.tensor) is before
        if before.tensor is None or now.tensor is None or self._second.is_body:
            return False
        origins = self._captures.origins(before.tensor)
        for origin in self._captures.origins(now.tensor):
            is_of_first = captures.graph_of(origin) is self._first.graph
            if origin is origins[-1] or (is_of_first and self._first.step_of(origin) is before):
                return True
        # The gradient of a loop takes each iteration's tensors from a list, not by capturing.
        return any(self._second.step_of(each) is now for each in captures.stand_ins(origins))

    def _values_may_agree(self, before: Step, now: Step) -> bool:
        if self._carries_gradient(self._second, now) or before.dtype != now.dtype:
            return False
        digests = [_digest(step) for step in (before, now)]
        if None not in digests:
            return digests[0] == digests[1]
        if before.tensor is None or now.tensor is None or now.dtype in (tf.resource, tf.variant):
            return False
        self.unsettled.append((before.tensor, now.tensor))
        return True

    def _carries_gradient(self, owner: Lineage, step: Step) -> bool:
        pending, seen = [step], set[Step]()
        while pending:
            step = pending.pop()
            if step in seen or step.kind in _GRADIENT_STOPS:
                continue
            seen.add(step)
            if step.kind == OUTSIDE:
                if any(id(each) in self._watched for each in self._captures.origins(step.tensor)):
                    return True
            elif captures.is_differentiable(step.dtype) or step.dtype == tf.resource:
                if step.kind == ARGUMENT:
                    return True
                pending += map(owner.step_of, step.inputs)
        return False


def _outline(step: Step) -> tuple[str, tf.DType, int]:
    """Returns what two steps must share. Not a loop's input count: its gradient adds some."""
    return step.kind, step.dtype, 0 if step.bodies else len(step.inputs)


def _digest(step: Step) -> object:
    if step.kind == CONSTANT:
        return step.detail
    return None if step.tensor is None else lineage.digest(step.tensor)


def _describe(before: Step, now: Step) -> str:
    if before.kind != now.kind:
        return f"The forward pass had {before.kind} where the replay has {now.kind}."
    if before.kind == OUTSIDE:
        return "It used another tensor or variable from outside."
    if before.kind == CONSTANT:
        return "A number or array that it uses had another value."
    return f"It had {before.kind} with other settings or inputs."
