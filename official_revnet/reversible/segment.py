"""Gives a run of recorded calls one custom gradient. All that the engine offers is built on it."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import tensorflow as tf

from official_revnet.reversible import errors, fences
from official_revnet.reversible.compat import keras_internals, tf_internals
from official_revnet.reversible.fences import Structure
from official_revnet.reversible.replay import passes, recordings, state, summaries
from official_revnet.reversible.replay.recordings import Gradient, Replayed

_NO_SECOND_DERIVATIVE = (
    "official_revnet does not support second derivatives. Use plain autodiff for them: "
    "backprop='store', manual_grads=False or is_training=False, and no recompute_grad."
)


def is_worthwhile() -> bool:
    """Says whether to record and replay here. If not, plain ops are run.

    In eager mode with no tape there will be no backward pass. A SavedModel cannot hold a Python
    replay; with plain ops it loads without this package and can be trained further.
    """
    if passes.is_forward_only():
        return False
    if tf.executing_eagerly():
        # Inside another call, the first pass must run the ops that the replay will.
        return tf_internals.could_possibly_record() or bool(passes.lineages())
    return not tf_internals.in_save_context()


@dataclasses.dataclass(frozen=True)
class Call:
    """A recorded call, with summaries of its results if the replay is to be checked by them."""

    recording: recordings.Recording
    summaries: dict[int, tf.Tensor]
    tolerance: float


class Segment:
    """Calls that share a custom gradient. Use `call` inside `forward()`, then `finish` once.

    Args:
      has_user_code: Whether any function is not ours. The replays are then compared
        with the first pass, and their random draws are held back until needed.
    """

    def __init__(self, has_user_code: bool) -> None:
        self._has_user_code = has_user_code
        self._recordings: list[recordings.Recording] = []
        self._compiled = passes.is_compiled()

    def forward(self) -> contextlib.AbstractContextManager[None]:
        """Stops eager tapes, which would keep every activation. A graph prunes unused ones."""
        return tf_internals.stop_recording() if tf.executing_eagerly() else contextlib.nullcontext()

    def call(
        self,
        function: recordings.TensorFunction,
        inputs: Sequence[tf.Tensor],
        name: str,
        rebuilt: bool = False,
    ) -> tuple[list[tf.Tensor], Call]:
        """Runs `function`. If the inputs will be `rebuilt`, rounding will have changed them."""
        recording = recordings.Recording(function, name, self._has_user_code, rebuilt)
        self._recordings.append(recording)
        outputs = recording.run(inputs)
        # In half precision, drift alone can change a replay beyond recognition.
        repeats = not rebuilt or all(tensor.dtype.size >= 4 for tensor in inputs)
        taken = {
            index: summaries.take(output)
            for index, output in enumerate(outputs)
            if self._has_user_code and repeats and output.dtype.is_floating
        }
        if taken:
            tied, taken = fences.fence((outputs, taken))
            outputs = _with_masks_of(outputs, tied)
        rounds = rebuilt or recording.seen.in_half_precision
        return outputs, Call(recording, taken, summaries.LOOSE if rounds else summaries.TIGHT)

    def finish(
        self,
        inputs: Sequence[tf.Tensor],
        outputs: Sequence[tf.Tensor],
        backward: Callable[["Backward", list[tf.Tensor], list[Gradient]], Sequence[Gradient]],
        *,
        keep_outputs: bool,
        tupleize_grads: bool = False,
    ) -> list[tf.Tensor]:
        """Returns `outputs`, whose gradient is now `backward(helper, outputs, output_grads)`.

        That returns the gradients of `inputs`; the helper collects all others. It is given no
        outputs unless `keep_outputs` is set.
        """
        for recording in self._recordings:
            for variable in recording.seen.variables:
                tf_internals.variable_accessed(variable)
        sources = {id(each): each for recording in self._recordings for each in recording.sources}
        values = [
            state.read(each) if each.dtype == tf.resource else each for each in sources.values()
        ]
        at_the_time = dict(zip(sources, values, strict=True))
        for recording in reversed(self._recordings):
            at_the_time |= recording.seen.earlier_values
            recording.note_sources(at_the_time)
        self._guard_escaped_activations([*inputs, *values])
        if not outputs:
            return []
        output_count, compiled, source_ids = len(outputs), self._compiled, list(sources)
        kept: list[tf.Tensor] = []
        scope = f"{tf.get_current_name_scope()}/replay".lstrip("/")

        def gradient(*output_grads: Gradient) -> list[Gradient]:
            with (
                tf.name_scope(scope),
                passes.assume_compiled(compiled),
                tf_internals.capturing_like_a_function(),
            ):
                helper = Backward()
                input_grads = backward(helper, list(kept), [_dense(each) for each in output_grads])
                grads = [*input_grads, *map(helper.source_grads.get, source_ids)]
                if tupleize_grads:
                    grads = fences.fence(grads)
                return [None] * output_count + fences.transform_together(_final, grads)

        # The outputs go in as arguments too, so that TensorFlow does not search behind them.
        @tf.custom_gradient
        @tf_internals.unconverted
        def attach(*tensors: tf.Tensor) -> tuple[list[tf.Tensor], Callable[..., list[Gradient]]]:
            return list(tensors[:output_count]), gradient

        results = attach(*outputs, *inputs, *values)
        if keep_outputs:
            kept.extend(results)
        return _with_masks_of(outputs, results)

    def _guard_escaped_activations(self, inputs: Sequence[tf.Tensor]) -> None:
        """Makes it an error to differentiate a tensor that a callable stored on the side."""
        for recording in self._recordings:
            escaped = list(recording.seen.activations.values())
            if escaped:
                tf_internals.record_operation("Escaped", escaped, inputs, _refusal(recording.name))


class Backward:
    """One backward pass through a segment.

    Attributes:
      source_grads: The gradients so far of variables and closed-over tensors, by their `id`.
    """

    def __init__(self) -> None:
        self.source_grads: dict[int, Gradient] = {}
        self._unfenced: list[int] = []
        self._kept: dict[int, Any] = {}

    def prepare(self, calls: Sequence[Call], live: Structure) -> Structure:
        """Fences the live tensors, the last weight gradients and what the next replays need."""
        grads = {key: self.source_grads[key] for key in self._unfenced}
        live, grads, kept = fences.fence((live, grads, [call.recording.kept for call in calls]))
        self.source_grads.update(grads)
        self._unfenced, self._kept = [], dict(zip(map(id, calls), kept, strict=True))
        return live

    def replay(self, call: Call, inputs: Sequence[tf.Tensor]) -> Replayed:
        """Runs a prepared call again."""
        return call.recording.replay(inputs, self._kept[id(call)])

    def backpropagate(
        self, call: Call, replayed: Replayed, output_grads: Sequence[Gradient]
    ) -> list[Gradient]:
        """Returns the gradients of a replay's inputs, and collects those of its sources."""
        input_grads, source_grads = replayed.gradients(output_grads)
        input_grads = [_dense(grad) for grad in input_grads]
        input_grads, source_grads = _verified(call, replayed, (input_grads, source_grads))
        keys = [id(source) for source in call.recording.sources]
        self._unfenced += keys
        for key, grad in zip(keys, source_grads, strict=True):
            self.source_grads[key] = recordings.add_gradients(self.source_grads.get(key), grad)
        return input_grads

    def recompute(
        self,
        call: Call,
        inputs: Sequence[tf.Tensor],
        output_grads: list[Gradient],
        after_values: bool = False,
    ) -> list[Gradient]:
        """Fences, replays and backpropagates one call. See `fences.after_values`."""
        inputs, output_grads = self.prepare([call], (list(inputs), output_grads))
        if after_values:
            inputs = fences.after_values(inputs, output_grads)
        return self.backpropagate(call, self.replay(call, inputs), output_grads)


def _verified(call: Call, replayed: Replayed, grads: Structure) -> Structure:
    """Returns `grads`, after the checks of a replay that need values."""
    name = call.recording.name
    if replayed.same_weights is not None:
        message = (
            f"A variable of {name} changed between the forward and the backward pass, so its "
            "gradient would be wrong. Take all gradients before you apply any, or put the tape "
            "inside the tf.function."
        )
        grads = _requiring(replayed.same_weights, message, grads)
    agreements = replayed.conditions + [
        summaries.agree(earlier, summaries.take(replayed.outputs[index]), call.tolerance)
        for index, earlier in call.summaries.items()
    ]
    message = (
        f"{name} gave another result in its replay than in the forward pass, so "
        "its gradient would be wrong. It must not use random numbers from NumPy or Python, or "
        "Python state that changes between the two passes. If it does not, rounding has spoilt "
        "the reconstruction of its input: pass exact=True."
    )
    return _requiring(tf.reduce_all(agreements), message, grads) if agreements else grads


def _requiring(holds: tf.Tensor, message: str, grads: Structure) -> Structure:
    return fences.transform_together(functools.partial(errors.require, holds, message), grads)


def _dense(grad: Gradient) -> tf.Tensor | None:
    return None if grad is None else tf.convert_to_tensor(grad)


def _final(grads: list[tf.Tensor]) -> list[tf.Tensor]:
    """Makes differentiating a gradient an error."""
    return [tf.raw_ops.PreventGradient(input=grad, message=_NO_SECOND_DERIVATIVE) for grad in grads]


def _with_masks_of(originals: Sequence[tf.Tensor], copies: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    pairs = zip(originals, copies, strict=True)
    return [keras_internals.with_mask(new, keras_internals.get_mask(old)) for old, new in pairs]


def _refusal(name: str) -> Callable[..., NoReturn]:
    def refuse(*_: Gradient) -> NoReturn:
        raise ValueError(
            f"The loss uses a tensor that {name} computed and stored on the side. Its activations "
            "are not kept, so that tensor has no gradient. Return it from a recompute_grad "
            "function, or compute it outside."
        )

    return refuse
