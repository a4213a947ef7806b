"""Runs a callable now, and once more later under the same conditions, for its gradients."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, TypeAlias

import tensorflow as tf

from official_revnet.reversible import (
    first_pass,
    interception,
    keras_internals,
    passes,
    state,
    tf_internals,
)

Gradient: TypeAlias = tf.Tensor | tf.IndexedSlices | None
TensorFunction = Callable[..., Sequence[tf.Tensor]]


class Replayed:
    """A replay's outputs, and the means to differentiate them once."""

    def __init__(
        self,
        tape: tf.GradientTape,
        inputs: list[tf.Tensor],
        stand_ins: list[list[tf.Tensor]],
        outputs: list[tf.Tensor],
    ) -> None:
        self.outputs = outputs
        self._tape, self._watched = tape, [inputs, stand_ins]

    def gradients(self, output_grads: Sequence[Gradient]) -> tuple[list[Gradient], list[Gradient]]:
        """Those of the inputs, and those of `Recording.sources`."""
        wanted = [index for index, grad in enumerate(output_grads) if grad is not None]
        input_grads, stand_in_grads = self._tape.gradient(
            [self.outputs[index] for index in wanted],
            self._watched,
            output_gradients=[output_grads[index] for index in wanted],
        )
        return input_grads, [add_gradients(*each) for each in stand_in_grads]


class Recording:
    """What it takes to repeat one call of `function`. It holds none of the call's activations.

    Attributes:
      sources: What gets a gradient besides the arguments: variable handles and closed-over tensors.
      kept: The small tensors to pass to `replay`, which the caller ties into its fence.
    """

    def __init__(self, function: TensorFunction, name: str) -> None:
        self.name = name
        self._function = function
        self._keras_context = keras_internals.capture_call_context()
        self._variable_scope = tf.compat.v1.get_variable_scope()
        self._variable_scope_counts = dict(tf_internals.variable_scope_counts())

    def run(self, inputs: Sequence[tf.Tensor], hold_back: bool) -> list[tf.Tensor]:
        """Makes the first pass. See `_after` for `hold_back`."""
        self._masks = [keras_internals.get_mask(tensor) for tensor in inputs]
        # Fresh tensors tell an argument from the same tensor used through a closure.
        inputs = self._fresh(inputs)
        self.seen = first_pass.FirstPass(self.name, inputs)
        with _after(inputs if hold_back else []), self.seen.watch():
            outputs = [_copy(output) for output in self._function(*inputs)]
        self.kept = ([memo.value for memo in self.seen.memos], self.seen.earlier_values)
        self._origins = [
            *(
                [handle]
                for handle in self.seen.handles.values()
                if first_pass.is_differentiable(tf_internals.variable_dtype(handle))
            ),
            *self.seen.closed_over.values(),
        ]
        self.sources = [origins[0] for origins in self._origins]
        return outputs

    def replay(self, inputs: Sequence[tf.Tensor], kept: Any) -> Replayed:
        """Calls the function once, for both its outputs and its vector-Jacobian product."""
        memos, earlier_values = kept
        inputs = self._fresh(inputs)
        stand_ins = [_stand_ins(origins) for origins in self._origins]
        with self._earlier_state(earlier_values), tf.GradientTape() as tape:
            tape.watch([inputs, stand_ins])
            with self._first_pass_conditions(memos):
                outputs = [_copy(output) for output in self._function(*inputs)]
        self._refuse_other_variables(tape.watched_variables())
        return Replayed(tape, inputs, stand_ins, outputs)

    def _fresh(self, inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        pairs = zip(inputs, self._masks, strict=True)
        return [keras_internals.with_mask(tf.identity(tensor), mask) for tensor, mask in pairs]

    def _earlier_state(
        self, earlier: dict[int, tf.Tensor]
    ) -> contextlib.AbstractContextManager[None]:
        if not tf.compat.v1.executing_eagerly_outside_functions():
            return state.replayed_reads(self.seen.reads)
        return state.rewound([(self.seen.handles[key], value) for key, value in earlier.items()])

    @contextlib.contextmanager
    def _first_pass_conditions(self, values: Sequence[Any]) -> Iterator[None]:
        pairs = zip(self.seen.memos, values, strict=True)
        current = _Replay(self.name, [passes.Memo(old.kind, new) for old, new in pairs])
        with (
            interception.watching(current),
            self._keras_context(),
            tf.variable_creator_scope(self._refuse_new_variable),
            tf.compat.v1.variable_scope(
                self._variable_scope, reuse=tf.compat.v1.AUTO_REUSE, auxiliary_name_scope=False
            ),
        ):
            # Leaving the variable scope puts the present counts back.
            counts = tf_internals.variable_scope_counts()
            counts.clear()
            counts.update(self._variable_scope_counts)
            yield
        if current.memos:
            raise current.diverged()

    def _refuse_new_variable(self, _: Any, **kwargs: Any) -> NoReturn:
        raise ValueError(
            f"{self.name} creates new variables on every call ({kwargs.get('name') or 'unnamed'}), "
            "so its replay would use other weights than the forward pass. Create its layers and "
            "variables once, outside it."
        )

    def _refuse_other_variables(self, variables: Sequence[tf.Variable]) -> None:
        for variable in variables:
            if not any(id(each) in self.seen.handles for each in first_pass.handles_of(variable)):
                raise self.seen.diverged()


class _Replay(passes.Pass):
    replaying = True


def add_gradients(*grads: Gradient) -> Gradient:
    """Sums gradients, keeping sparse ones sparse."""
    present = [grad for grad in grads if grad is not None]
    if len(present) < 2:
        return present[0] if present else None
    if all(isinstance(grad, tf.IndexedSlices) for grad in present):
        return tf.IndexedSlices(
            tf.concat([grad.values for grad in present], 0),
            tf.concat([tf.cast(grad.indices, tf.int64) for grad in present], 0),
            present[0].dense_shape,
        )
    return tf.add_n([tf.convert_to_tensor(grad) for grad in present])


def _after(inputs: Sequence[tf.Tensor]) -> contextlib.AbstractContextManager[None]:
    """Holds back ops that do not use the inputs: a graph would make all dropout masks at once.

    A replay needs none of this, since its seeds come through the fence. XLA ignores it. It keeps
    kernels from being fused, so it is not for code that is known to draw nothing large.
    """
    return tf.control_dependencies([] if passes.is_compiled() else inputs)


def _copy(tensor: tf.Tensor) -> tf.Tensor:
    """An op on a result, so that one which is simply a closed-over tensor is seen too."""
    return keras_internals.with_mask(tf.identity(tensor), keras_internals.get_mask(tensor))


def _stand_ins(origins: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """The tensors that the replay's ops will be given for one source.

    A backward pass may be traced into a graph of its own, which captures the source anew.
    """
    graph = tf_internals.current_graph()
    if origins[0].dtype == tf.resource or not hasattr(graph, "capture"):
        return [origins[0]]
    captured = [graph.capture(tensor) for tensor in origins]  # type: ignore[union-attr]
    return list({id(tensor): tensor for tensor in captured}.values())
