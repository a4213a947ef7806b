"""Tells the running passes what a callable is about to do.

Op callbacks come too late to keep a variable's value before it is written, or to draw random
numbers so that they can be drawn again, and they miss some reads. So, while any pass runs, the
functions in `_HANDLERS` are wrapped. On a thread with no pass they only call through.
"""

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from official_revnet.reversible.compat import keras_internals, tf_internals
from official_revnet.reversible.replay import passes

_RANDOM_KEY = "random key"
# Taken now, so that drawing a key is not itself intercepted.
_random_integers = getattr(*tf_internals.RANDOM_INTEGER)


def _draw_repeatably(
    stateless: Callable[..., tf.Tensor], original: Callable[..., tf.Tensor], *args: Any, **kw: Any
) -> tf.Tensor:
    """Replaces a stateful draw by a stateless one from a key that the replay gets back."""
    # A key drawn outside a loop would give each iteration the same numbers, so only leave branches.
    reachable = list(tf_internals.outside_branches(tf_internals.current_graph()))
    listeners = [each for each in passes.active() if each.graph in reachable]
    if not listeners:
        return original(*args, **kw)
    innermost = listeners[-1]
    seeds = {name: kw.pop(name, 0) for name in ("seed", "seed2")}

    def draw_key() -> tf.Tensor:
        return _random_integers([2], tf.int32.min, tf.int32.max, **seeds)

    with innermost.graph.as_default() if innermost.graph else contextlib.nullcontext():
        key = passes.remember(_RANDOM_KEY, draw_key)
    numbers = stateless(key, *args, **kw)
    for each in listeners:
        if not each.replaying and each.memos and each.memos[-1].value is key:
            each.memos[-1] = dataclasses.replace(each.memos[-1], drawn_shape=numbers.shape)
    return numbers


def _floats_from(sampler: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    def stateless(key: tf.Tensor, shape: Any, dtype: Any, name: str | None = None) -> tf.Tensor:
        return sampler(shape, seed=key, dtype=dtype, name=name)

    return functools.partial(_draw_repeatably, stateless)


def _integers(
    key: tf.Tensor, shape: Any, minval: Any, maxval: Any, name: str | None = None
) -> tf.Tensor:
    dtype = tf.convert_to_tensor(minval).dtype
    return tf.random.stateless_uniform(shape, key, minval, maxval, dtype, name)


def _run_eager_op(original: Callable[..., Any], *args: Any) -> Any:
    """Reads variables by ops of their own. No callback reports a read made inside another op."""

    def read(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(read, value))
        is_variable = isinstance(value, tf_internals.ResourceVariable)
        return tf.convert_to_tensor(value) if is_variable else value

    return original(*map(read, args))


def _run_slow_eager_op(_: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    # TensorFlow makes this switch for all threads, and undoes it when any one of them is done.
    return tf_internals.execute_with_callbacks(*args, **kwargs)


def _announce_write(handle: tf.Tensor) -> None:
    for each in passes.active():
        each.before_write(handle)


def _write(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if passes.is_replaying() and not tf.compat.v1.executing_eagerly_outside_functions():
        return tf.no_op()  # See `state.replayed_reads`.
    _announce_write(args[0] if args else kwargs.get("resource", kwargs.get("ref")))
    return original(*args, **kwargs)


def _write_mirrored(original: Callable[..., Any], variable: Any, *args: Any, **kwargs: Any) -> Any:
    # The write itself happens on another thread.
    _announce_write(variable.handle)
    return original(variable, *args, **kwargs)


def _step_generator(original: Callable[..., Any], resource: tf.Tensor, **kwargs: Any) -> Any:
    def step() -> tf.Tensor:
        _announce_write(resource)
        return original(resource, **kwargs)

    return passes.remember("generator state", step)


def _call_function(
    original: Callable[..., Any], function: Any, tensor_inputs: list, captured_inputs: list
) -> Any:
    inputs = [*tensor_inputs, *captured_inputs]
    for each in passes.active():
        each.before_function(function, inputs)
    outputs = original(function, tensor_inputs, captured_inputs)
    for lineage in passes.lineages():
        lineage.note_call("a tf.function", inputs, outputs, function)
    return outputs


def _cross_replicas(original: Callable[..., Any], context: Any, *args: Any, **kwargs: Any) -> Any:
    outputs = original(context, *args, **kwargs)
    for lineage in passes.lineages():
        lineage.note_call(original.__name__, (args, kwargs), outputs)
    return outputs


def _start_tape(original: Callable[..., Any], tape: Any) -> Any:
    passes.active()[-1].before_tape()
    return original(tape)


def _start_accumulator(original: Callable[..., Any], accumulator: Any) -> Any:
    # It uses each op's result before that op is reported, so the result looks like a constant.
    for lineage in passes.lineages():
        lineage.read_values = True
    return _start_tape(original, accumulator)


def _read_value(original: Callable[..., Any], tensor: tf.Tensor) -> Any:
    for lineage in passes.lineages():
        lineage.note_value_read(tensor)
    return original(tensor)


def _add_loss(original: Callable[..., Any], layer: Any, *args: Any, **kwargs: Any) -> Any:
    # Weight regularizers are added as functions, and are evaluated outside the engine.
    if any(tf.is_tensor(loss) for loss in tf.nest.flatten((args, kwargs))):
        for each in passes.active():
            each.before_loss(layer)
    return original(layer, *args, **kwargs)


_HANDLERS: dict[tuple[Any, str], Callable[..., Any]] = {
    tf_internals.RANDOM_UNIFORM: _floats_from(tf.random.stateless_uniform),
    tf_internals.RANDOM_NORMAL: _floats_from(tf.random.stateless_normal),
    tf_internals.RANDOM_TRUNCATED_NORMAL: _floats_from(tf.random.stateless_truncated_normal),
    tf_internals.RANDOM_INTEGER: functools.partial(_draw_repeatably, _integers),
    tf_internals.GENERATOR_STEP: _step_generator,
    tf_internals.MIRRORED_WRITE: _write_mirrored,
    tf_internals.EAGER_OP: _run_eager_op,
    tf_internals.SLOW_EAGER_OP: _run_slow_eager_op,
    tf_internals.FUNCTION_CALL: _call_function,
    tf_internals.VALUE_READ: _read_value,
    tf_internals.TAPE_START: _start_tape,
    tf_internals.ACCUMULATOR_START: _start_accumulator,
    **dict.fromkeys(tf_internals.ACROSS_REPLICAS, _cross_replicas),
    **dict.fromkeys(tf_internals.VARIABLE_WRITES, _write),
    **dict.fromkeys(keras_internals.ADD_LOSS, _add_loss),
}

_lock = threading.Lock()
_users = 0
_originals: dict[tuple[Any, str], Callable[..., Any]] = {}


def _wrap(original: Callable[..., Any], handler: Callable[..., Any]) -> Callable[..., Any]:
    @tf_internals.unconverted
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if passes.active():
            return handler(original, *args, **kwargs)
        return original(*args, **kwargs)

    return wrapper


@contextlib.contextmanager
def watching(current: passes.Pass) -> Iterator[None]:
    """Runs `current` with the wrappers in place. The last pass to end takes them out."""
    global _users
    with _lock:
        if not _users:
            for place, handler in _HANDLERS.items():
                _originals[place] = getattr(*place)
                setattr(*place, _wrap(_originals[place], handler))
        _users += 1
    try:
        with passes.running(current):
            yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                for place, original in _originals.items():
                    setattr(*place, original)
