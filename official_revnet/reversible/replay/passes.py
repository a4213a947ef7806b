"""Tracks which first passes and replays are running on this thread.

Each callable runs twice: a first pass during the forward pass, and a replay during the backward
pass. They nest when one engine call wraps another. Replicas run on threads of their own.
"""

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import tensorflow as tf

from official_revnet.reversible.compat import tf_internals
from official_revnet.reversible.replay.lineage import Lineage

Value = TypeVar("Value")


@dataclasses.dataclass(frozen=True)
class Memo:
    """Small tensors that a first pass hands to the replay."""

    kind: str
    value: Any
    # For a random key, the shape drawn with it.
    drawn_shape: tf.TensorShape | None = None


class Pass:
    """One run of a callable. Subclasses react to what `interception` reports.

    Attributes:
      lineage: How it computes its results, if that is to be compared with another run's.
    """

    replaying = False

    def __init__(self, name: str, memos: list[Memo], lineage: Lineage | None) -> None:
        self.name = name
        self.lineage = lineage
        self.memos = memos
        self.graph = tf_internals.current_graph()
        self.paused = False

    def after_op(self, op_type: str, inputs: Any, attrs: Any, outputs: Any, graph: Any) -> Any:
        """Handles an op that has run, or has been added to `graph`. Returns its outputs."""
        if self.lineage and not self.paused and graph is None and self.graph is None:
            self.lineage.note_eager_op(op_type, inputs, attrs, outputs)
        return outputs

    def before_tape(self) -> None:
        """Prepares for a tape that the callable is about to start."""

    def before_write(self, handle: tf.Tensor) -> None:
        """Prepares for a variable's change."""

    def before_function(self, function: Any, inputs: Sequence[tf.Tensor]) -> None:
        """Prepares for the call of a traced `tf.function`."""

    def before_loss(self, layer: Any) -> None:
        """Prepares for a Keras layer that is about to add a tensor to its losses."""

    def take(self, kind: str) -> Memo:
        """Hands out the next memo of a replay."""
        if not self.memos or self.memos[0].kind != kind:
            raise self.diverged()
        return self.memos.pop(0)

    def diverged(self, difference: object = "") -> ValueError:
        sentences = (
            f"{self.name} did something else in its replay than in the forward pass, so its "
            "gradient would be wrong.",
            str(difference),
            "It must not use random numbers from NumPy or Python, or Python state that changes "
            "between the two passes: bind loop variables with functools.partial, and compute "
            "cached tensors outside it.",
        )
        return ValueError(" ".join(filter(None, sentences)))


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.passes: list[Pass] = []
        self.compiled = False
        self.forward_only = False


_thread = _ThreadState()


@contextlib.contextmanager
def running(current: Pass) -> Iterator[None]:
    _thread.passes.append(current)
    try:
        yield
    finally:
        _thread.passes.pop()


def active() -> list[Pass]:
    """Returns the passes that are watching this thread, outermost first."""
    return [each for each in _thread.passes if not each.paused]


def in_current_graph() -> list[Pass]:
    """Returns the active passes that can keep a tensor made now.

    A tensor made in a loop body cannot leave it.
    """
    graph = tf_internals.current_graph()
    return [each for each in active() if each.graph is graph]


def lineages() -> list[Lineage]:
    """Returns the lineages to which the ops made now belong."""
    return [each.lineage for each in in_current_graph() if each.lineage]


@contextlib.contextmanager
def paused(passes: Sequence[Pass]) -> Iterator[None]:
    for each in passes:
        each.paused = True
    try:
        yield
    finally:
        for each in passes:
            each.paused = False


def is_replaying() -> bool:
    """Says whether `remember` would now return a kept value and `once` would do nothing."""
    return any(each.replaying for each in in_current_graph())


def remember(kind: str, compute: Callable[[], Value]) -> Value:
    """Returns `compute()`. A replay gets the first pass's result back, without its gradient."""
    listeners = []
    for each in reversed(in_current_graph()):
        if each.replaying:
            memo = each.take(kind)
            break
        listeners.append(each)
    else:
        with paused(listeners):
            memo = Memo(kind, compute())
    for each in listeners:
        each.memos.append(memo)
    for lineage in lineages():
        lineage.note_memo(kind, memo.value)
    return memo.value


def once(update: Callable[[], object]) -> None:
    """Runs `update` except in a replay. For state that the caller's result does not depend on."""
    if not is_replaying():
        with paused(in_current_graph()):
            update()


def is_compiled() -> bool:
    """Says whether XLA will compile the ops made now."""
    return _thread.compiled or tf_internals.in_xla_context()


def is_uncompiled_on_a_cpu() -> bool:
    """Says whether the ops made now will run on a CPU, and without XLA."""
    return not is_compiled() and not tf.config.get_visible_devices("GPU")


@contextlib.contextmanager
def assume_compiled(compiled: bool) -> Iterator[None]:
    """Sets `is_compiled`: a compiled function's gradient is traced outside its XLA context."""
    previous, _thread.compiled = _thread.compiled, compiled
    try:
        yield
    finally:
        _thread.compiled = previous


def is_forward_only() -> bool:
    """Says whether the ops made now will get their gradients from a later run, if at all."""
    return _thread.forward_only


@contextlib.contextmanager
def forward_only() -> Iterator[None]:
    """Sets `is_forward_only`, so that nothing inside is recorded for a replay."""
    previous, _thread.forward_only = _thread.forward_only, True
    try:
        yield
    finally:
        _thread.forward_only = previous
