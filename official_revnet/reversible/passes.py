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

from official_revnet.reversible import tf_internals

Value = TypeVar("Value")


@dataclasses.dataclass(frozen=True)
class Memo:
    """Small tensors that a first pass hands to the replay."""

    kind: str
    value: Any
    # For a random key, the shape drawn with it.
    drawn_shape: tf.TensorShape | None = None


class Pass:
    """One run of a callable. Subclasses react to what `interception` reports."""

    replaying = False

    def __init__(self, name: str, memos: list[Memo]) -> None:
        self.name = name
        self.memos = memos
        self.graph = tf_internals.current_graph()
        self.paused = False

    def before_read(self, handle: tf.Tensor) -> None:
        """An eager op is about to read a variable, which no op callback will report."""

    def before_write(self, handle: tf.Tensor) -> None:
        """A variable is about to change."""

    def before_function(self, function: Any, inputs: Sequence[tf.Tensor]) -> None:
        """A traced `tf.function` is about to be called."""

    def before_loss(self, layer: Any) -> None:
        """A Keras layer is about to add a tensor to its losses."""

    def take(self, kind: str) -> Memo:
        """Hands out the next memo of a replay."""
        if not self.memos or self.memos[0].kind != kind:
            raise self.diverged()
        return self.memos.pop(0)

    def diverged(self) -> ValueError:
        return ValueError(
            f"{self.name} did something else in its replay than in the forward pass, so its "
            "gradient would be wrong. It must not depend on Python state that changes between "
            "the two passes; bind loop variables with functools.partial."
        )


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.passes: list[Pass] = []
        self.compiled = False


_thread = _ThreadState()


@contextlib.contextmanager
def running(current: Pass) -> Iterator[None]:
    _thread.passes.append(current)
    try:
        yield
    finally:
        _thread.passes.pop()


def active() -> list[Pass]:
    """The passes that are watching this thread, outermost first."""
    return [each for each in _thread.passes if not each.paused]


def in_current_graph() -> list[Pass]:
    """The active passes that can keep a tensor made now: one made in a loop body cannot leave."""
    graph = tf_internals.current_graph()
    return [each for each in active() if each.graph is graph]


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
    """Whether `remember` would now return a kept value and `once` would do nothing."""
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
    return memo.value


def once(update: Callable[[], object]) -> None:
    """Runs `update` except in a replay. For state that the caller's result does not depend on."""
    if not is_replaying():
        with paused(in_current_graph()):
            update()


def is_compiled() -> bool:
    """Whether XLA will compile the ops made now."""
    return _thread.compiled or tf_internals.in_xla_context()


@contextlib.contextmanager
def assume_compiled(compiled: bool) -> Iterator[None]:
    """For backward passes: that of a compiled function is traced outside its XLA context."""
    previous, _thread.compiled = _thread.compiled, compiled
    try:
        yield
    finally:
        _thread.compiled = previous
