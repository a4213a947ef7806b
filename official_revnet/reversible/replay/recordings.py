"""Runs a callable now, and once more later under the same conditions, for its gradients."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, TypeAlias

import tensorflow as tf

from official_revnet.reversible.compat import keras_internals, tf_internals
from official_revnet.reversible.replay import (
    captures,
    comparison,
    first_pass,
    interception,
    passes,
    state,
)
from official_revnet.reversible.replay.lineage import Lineage

Gradient: TypeAlias = tf.Tensor | tf.IndexedSlices | None
TensorFunction = Callable[..., Sequence[tf.Tensor]]


@dataclasses.dataclass
class Replayed:
    """A replay's outputs, with the tape that can differentiate them once.

    Attributes:
      watched: The inputs, and the tensors that stand in for each source.
      conditions: Each is true, when the step runs, if the replay used the first pass's values.
      same_weights: Likewise for variables, where they could not be rewound.
    """

    tape: tf.GradientTape
    watched: list[Any]
    outputs: list[tf.Tensor]
    conditions: list[tf.Tensor]
    same_weights: tf.Tensor | None

    def gradients(self, output_grads: Sequence[Gradient]) -> tuple[list[Gradient], list[Gradient]]:
        """Returns the gradients of the inputs, and those of `Recording.sources`."""
        wanted = [index for index, grad in enumerate(output_grads) if grad is not None]
        input_grads, stand_in_grads = self.tape.gradient(
            [self.outputs[index] for index in wanted],
            self.watched,
            output_gradients=[output_grads[index] for index in wanted],
        )
        return input_grads, [add_gradients(*each) for each in stand_in_grads]


class Recording:
    """What it takes to repeat one call of `function`. It holds none of the call's activations.

    Args:
      has_user_code: Whether `function` is code that is not ours. See `segment.Segment`.
      rebuilt: Whether the replay's inputs will differ from the first pass's by rounding.

    Attributes:
      sources: What gets a gradient besides the arguments: variable handles and closed-over tensors.
      kept: The small tensors to pass to `replay`, which the caller ties into its fence.
    """

    def __init__(
        self, function: TensorFunction, name: str, has_user_code: bool, rebuilt: bool
    ) -> None:
        self.name = name
        self._function, self._has_user_code, self._rebuilt = function, has_user_code, rebuilt
        self._keras_context = keras_internals.capture_call_context()
        self._variable_scope = tf.compat.v1.get_variable_scope()
        self._variable_scope_counts = dict(tf_internals.variable_scope_counts())

    def run(self, inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """Makes the first pass."""
        self._masks = [keras_internals.get_mask(tensor) for tensor in inputs]
        # Fresh tensors tell an argument from the same tensor used through a closure.
        inputs = self._fresh(inputs)
        lineage = Lineage(inputs) if self._has_user_code else None
        self.seen = first_pass.FirstPass(self.name, inputs, lineage)
        with _after(inputs if self._has_user_code else []), self.seen.watch():
            outputs = self._call(inputs, lineage)
        self._output_count = len(outputs)
        self.kept = ([memo.value for memo in self.seen.memos], self.seen.earlier_values)
        self._origins = [
            *(
                [handle]
                for handle in self.seen.handles.values()
                if captures.is_differentiable(tf_internals.variable_dtype(handle))
            ),
            *self.seen.closed_over.values(),
        ]
        self.sources = [origins[0] for origins in self._origins]
        return outputs

    def note_sources(self, values: Mapping[int, tf.Tensor]) -> None:
        """Takes each source's value at the first pass, by its `id`. Call it with the tapes on."""
        seen = self.seen
        others = seen.earlier_values
        self._weights = {k: values[k] for k in seen.handles if k in values and k not in others}
        self._watched = set[int]()
        if seen.lineage:
            watched = [
                each for variable in seen.variables for each in captures.handles_of(variable)
            ]
            watched += filter(_may_need_gradient, self.sources)
            self._watched = {id(each) for source in watched for each in captures.origins(source)}

    def replay(self, inputs: Sequence[tf.Tensor], kept: Any) -> Replayed:
        """Calls the function once, for both its outputs and its vector-Jacobian product."""
        memos, earlier_values = kept
        inputs = self._fresh(inputs)
        stand_ins = [captures.stand_ins(origins) for origins in self._origins]
        # A `jacobian` replays an eager call in a graph, where the same code makes other ops.
        comparable = self.seen.lineage and (self.seen.graph is None) == tf.executing_eagerly()
        with self._earlier_state(earlier_values), tf.GradientTape() as tape:
            tape.watch([inputs, stand_ins])
            lineage = Lineage(inputs) if comparable else None
            with self._first_pass_conditions(memos, lineage):
                outputs = self._call(inputs, lineage)
        if len(outputs) != self._output_count:
            raise self.seen.diverged("It gave another number of tensors.")
        self._refuse_other_variables(tape.watched_variables())
        conditions = self._compare(lineage) if lineage else []
        return Replayed(tape, [inputs, stand_ins], outputs, conditions, self._same_weights())

    def _call(self, inputs: Sequence[tf.Tensor], lineage: Lineage | None) -> list[tf.Tensor]:
        outputs = [_copy(output) for output in self._function(*inputs)]
        if lineage:
            lineage.note_results(outputs)
        return outputs

    def _compare(self, lineage: Lineage) -> list[tf.Tensor]:
        first = self.seen.lineage
        assert first
        for each in (first, lineage):
            each.note_memo("read", self.seen.reads)
        try:
            return comparison.compare(first, lineage, self._watched, self._rebuilt)
        except comparison.Difference as difference:
            raise self.seen.diverged(difference) from None

    def _fresh(self, inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        pairs = zip(inputs, self._masks, strict=True)
        return [keras_internals.with_mask(tf.identity(tensor), mask) for tensor, mask in pairs]

    def _earlier_state(
        self, earlier: dict[int, tf.Tensor]
    ) -> contextlib.AbstractContextManager[None]:
        if not tf.compat.v1.executing_eagerly_outside_functions():
            return state.replayed_reads(self.seen.reads)
        if not tf_internals.keeps_writes_in_order():
            return contextlib.nullcontext()  # See `_same_weights`.
        # An optimizer may have stepped before this backward pass, as in a GAN.
        changed = {k: value for k, value in self._weights.items() if self.seen.may_have_changed(k)}
        return state.rewound([(self.seen.handles[k], v) for k, v in (earlier | changed).items()])

    def _same_weights(self) -> tf.Tensor | None:
        """Checks the variables where the graph would not order the writes that rewind them."""
        is_v1 = not tf.compat.v1.executing_eagerly_outside_functions()
        if is_v1 or tf_internals.keeps_writes_in_order():
            return None
        seen = self.seen
        values = self._weights | {key: seen.earlier_values[key] for key in seen.only_read}
        return state.are_unchanged([(seen.handles[key], value) for key, value in values.items()])

    @contextlib.contextmanager
    def _first_pass_conditions(
        self, values: Sequence[Any], lineage: Lineage | None
    ) -> Iterator[None]:
        pairs = zip(self.seen.memos, values, strict=True)
        current = _Replay(self.name, [passes.Memo(old.kind, new) for old, new in pairs], lineage)
        notes_ops = lineage and current.graph is None
        with (
            interception.watching(current),
            tf_internals.op_callback(current.after_op) if notes_ops else contextlib.nullcontext(),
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
            if not any(id(each) in self.seen.handles for each in captures.handles_of(variable)):
                raise self.seen.diverged(f"Only the replay used {variable.name}.")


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


def _may_need_gradient(source: tf.Tensor) -> bool:
    """Says whether a tape watches `source`, or its graph may be differentiated without one."""
    if tf_internals.should_record_backprop([source]):
        return True
    is_symbolic = source.dtype != tf.resource and captures.graph_of(source) is not None
    return is_symbolic and tf.get_static_value(source) is None


def _after(inputs: Sequence[tf.Tensor]) -> contextlib.AbstractContextManager[None]:
    """Holds back ops that do not use the inputs: a graph would make all dropout masks at once.

    A replay needs none of this, since its seeds come through the fence. XLA ignores it. It keeps
    kernels from being fused, so it is not for code that is known to draw nothing large.
    """
    return tf.control_dependencies([] if passes.is_compiled() else inputs)


def _copy(tensor: tf.Tensor) -> tf.Tensor:
    """Copies a result, so that one which is simply a closed-over tensor is seen too."""
    return keras_internals.with_mask(tf.identity(tensor), keras_internals.get_mask(tensor))
