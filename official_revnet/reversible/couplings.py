"""Additive couplings, differentiated without their activations (Gomez et al. 2017, Algorithm 1).

Two streams take turns. A coupling adds a function of one, the source, to the other, the target:

    y1 = x1 + F(x2)        x2 = y2 - G(y1)
    y2 = x2 + G(y1)        x1 = y1 - F(x2)

The backward pass starts from the outputs and walks down the right column. One replay of each
function gives both the earlier stream and that function's gradients. A whole run of couplings has
one custom gradient, which keeps the outputs and nothing between: memory does not grow with depth.

A run may open with an entry that cannot be inverted, such as one that strides. That is recomputed
from the run's inputs.

The subtraction rounds, so the rebuilt streams drift from the true ones: slightly in float32, and
noticeably in half precision. `arithmetic.Exact` removes the drift.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import tensorflow as tf

from official_revnet.reversible import fences, halves, remaking, segment
from official_revnet.reversible.arithmetic import Exact, Plain
from official_revnet.reversible.compat import keras_internals, tf_internals
from official_revnet.reversible.replay import recordings, summaries
from official_revnet.reversible.replay.recordings import Gradient

BACKPROP_MODES = ("reverse", "recompute", "store")
Function = Callable[[tf.Tensor], tf.Tensor]
# What the backward pass carries from one coupling to the next: streams, their rests and gradients.
_Live = tuple[list[tf.Tensor | None], list[tf.Tensor | None], list[Gradient]]


@dataclasses.dataclass(frozen=True)
class Coupling:
    """Adds `function` of one stream to the other, whose index is `target`.

    Attributes:
      parts: The same function as two in a row, if the second is cheap and widens its input. A graph
        then takes the gradients first, and makes the residual from that input once the other
        activations are freed.
    """

    function: Function
    target: int
    name: str
    parts: tuple[Function, Function] | None = None


@dataclasses.dataclass(frozen=True)
class Options:
    """How to run couplings.

    Attributes:
      name: For messages.
      backprop: `reverse` rebuilds each function's input, `recompute` keeps it, and `store` is
        plain autodiff.
      exact: Rounds the streams so that they can be rebuilt bit for bit, whatever `backprop` is.
      entry: Maps the two inputs to the first streams. Without it, the inputs are the streams.
      has_user_code: Whether the functions are code that is not ours. See `segment.Segment`.
      on_drift: Called in the backward pass with the relative error of the last stream rebuilt.
      remake_inputs: Makes the entry's inputs again in the backward pass, so that they are not kept.
        It takes the live tensors to wait for, and returns the inputs and those tensors.
    """

    name: str
    backprop: str = "reverse"
    exact: bool = False
    entry: recordings.TensorFunction | None = None
    has_user_code: bool = True
    on_drift: Callable[[tf.Tensor], None] | None = None
    remake_inputs: Callable[[list[Gradient]], tuple[list[tf.Tensor], list[Gradient]]] | None = None

    def __post_init__(self) -> None:
        check_backprop(self.backprop)


def check_backprop(mode: object) -> None:
    if mode not in BACKPROP_MODES:
        raise ValueError(f"backprop is {mode!r}. Choose from: {', '.join(BACKPROP_MODES)}.")


@tf_internals.unconverted
def forward(
    couplings: Sequence[Coupling], inputs: Sequence[tf.Tensor], options: Options
) -> list[tf.Tensor]:
    """Returns the two streams after all couplings."""
    plain = options.backprop == "store" or not segment.is_worthwhile()
    return (_Run if plain else _RecordedRun)(couplings, options).forward(inputs)


@tf_internals.unconverted
def forward_joined(
    couplings: Sequence[Coupling], inputs: tf.Tensor, axis: int, options: Options
) -> tf.Tensor:
    """Runs `forward` on streams that come and go as the halves of one tensor."""
    if (origins := remaking.origins_of(inputs)) and options.backprop == "reverse":

        def remake_halves(live: list[Gradient]) -> tuple[list[tf.Tensor], list[Gradient]]:
            parts, live = remaking.remake(origins, live)
            return parts if len(parts) == 2 else tf.split(*parts, 2, axis), live

        options = dataclasses.replace(options, remake_inputs=remake_halves)
    streams = forward(couplings, halves.split(inputs, axis, options.name), options)
    return halves.join(streams, axis, options.backprop == "reverse" and segment.is_worthwhile())


@tf_internals.unconverted
def inverse(
    couplings: Sequence[Coupling], outputs: Sequence[tf.Tensor], options: Options
) -> list[tf.Tensor]:
    """Returns the streams that `forward` maps to `outputs`: the same run, backwards and negated."""

    def negated(coupling: Coupling) -> Coupling:
        return Coupling(lambda source: -coupling.function(source), coupling.target, coupling.name)

    return forward([negated(coupling) for coupling in reversed(couplings)], outputs, options)


class _Run:
    """The forward computation, as plain ops."""

    def __init__(self, couplings: Sequence[Coupling], options: Options) -> None:
        self._couplings = couplings
        self._options = options

    def forward(self, inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        streams = list(self._enter(inputs) if self._options.entry else inputs)
        self._dtype = streams[0].dtype
        self._masks = [keras_internals.get_mask(stream) for stream in streams]
        name, is_replayed = self._options.name, isinstance(self, _RecordedRun)
        self._sums = Exact(streams, name, is_replayed) if self._options.exact else Plain()
        for index, coupling in enumerate(self._couplings):
            residual = functools.partial(self._residual, index, streams)
            self._sums.add(streams, coupling.target, residual)
        self._sums.finish(streams)
        return list(map(keras_internals.with_mask, streams, self._masks))

    def _enter(self, inputs: Sequence[tf.Tensor]) -> Sequence[tf.Tensor]:
        assert self._options.entry
        return self._options.entry(*inputs)

    def _residual(self, index: int, streams: list[tf.Tensor]) -> tf.Tensor:
        coupling = self._couplings[index]
        residual = self._apply(index, streams[1 - coupling.target])
        return halves.shaped_like(streams[coupling.target], residual, coupling.name)

    def _apply(self, index: int, source: tf.Tensor) -> tf.Tensor:
        coupling = self._couplings[index]
        return self._checked(coupling, coupling.function)(source)[0]

    def _checked(self, coupling: Coupling, given: Function) -> recordings.TensorFunction:
        """Returns `given`, which now gets its stream's mask and answers in the streams' type."""
        dtype = self._dtype
        mask = self._masks[1 - coupling.target]

        def function(source: tf.Tensor) -> list[tf.Tensor]:
            residual = given(keras_internals.with_mask(source, mask))
            if not tf.is_tensor(residual):
                raise TypeError(
                    f"{coupling.name} must return one tensor, not a {type(residual).__name__}."
                )
            # A mixed-precision layer may answer float32 streams in half precision.
            return [tf.cast(residual, dtype)]

        return function


class _RecordedRun(_Run):
    """The same computation, with the backward pass that makes storing it unnecessary."""

    def __init__(self, couplings: Sequence[Coupling], options: Options) -> None:
        super().__init__(couplings, options)
        self._segment = segment.Segment(options.has_user_code)
        self._reverse = options.backprop == "reverse"
        self._calls: list[list[segment.Call]] = []  # For each coupling, those of its parts.
        self._sources: list[tf.Tensor] = []
        self._drift_sample: tf.Tensor | None = None

    def forward(self, inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        with self._segment.forward():
            outputs = super().forward(inputs)
        if not self._reverse:
            self._sums.rests = [None, None]
        return self._segment.finish(inputs, outputs, self._backward, keep_outputs=self._reverse)

    def _enter(self, inputs: Sequence[tf.Tensor]) -> Sequence[tf.Tensor]:
        options = self._options
        assert options.entry
        self._inputs = list(inputs)
        streams, self._entry_call = self._segment.call(options.entry, inputs, options.name)
        return streams

    def _apply(self, index: int, source: tf.Tensor) -> tf.Tensor:
        options = self._options
        if not self._reverse:
            self._sources.append(source)
        elif index == 0 and options.on_drift:
            source, self._drift_sample = fences.fence((source, summaries.sample(source)))
        rebuilt = self._reverse and not options.exact
        coupling = self._couplings[index]
        # The first coupling is never subtracted, and eager mode would run the second part twice.
        in_parts = self._reverse and index > 0 and not tf.executing_eagerly()
        calls, value = [], source
        for part in coupling.parts if coupling.parts and in_parts else [coupling.function]:
            function = self._checked(coupling, part)
            (value,), call = self._segment.call(function, [value], coupling.name, rebuilt)
            calls.append(call)
        self._calls.append(calls)
        return value

    def _backward(
        self, helper: segment.Backward, outputs: list[tf.Tensor], output_grads: list[Gradient]
    ) -> list[Gradient]:
        streams: list[tf.Tensor | None] = list(outputs or [None, None])
        grads, rests = list(output_grads), list(self._sums.rests)
        del outputs, output_grads
        for index in reversed(range(len(self._couplings))):
            calls, target = self._calls[index], self._couplings[index].target
            source = 1 - target
            if not self._reverse:
                streams[source] = self._sources[index]
            if index == 0 or not self._reverse:
                streams[target], rests = None, [None, None]  # Nothing needs them.
            streams, rests, grads = helper.prepare(calls, (streams, rests, grads))
            if index == 0 and self._options.on_drift and self._drift_sample is not None:
                streams, now = fences.fence((streams, summaries.sample(streams[source])))
                self._options.on_drift(summaries.relative_error(self._drift_sample, now))
            undo = self._undo_at_once if len(calls) == 1 else self._undo_in_parts
            undo(helper, calls, target, (streams, rests, grads))
        del streams

        if not self._options.entry:
            return grads
        if not self._options.remake_inputs:
            return helper.recompute(self._entry_call, self._inputs, grads)
        # No fence follows the inputs, so that a graph can skip one that the entry does not read.
        inputs, grads = self._options.remake_inputs(helper.prepare([self._entry_call], grads))
        replayed = helper.replay(self._entry_call, inputs)
        return helper.backpropagate(self._entry_call, replayed, grads)

    def _undo_at_once(
        self, helper: segment.Backward, calls: list[segment.Call], target: int, live: _Live
    ) -> None:
        """Replays a coupling, subtracts it and then takes its gradients. It changes `live`."""
        (call,), (streams, rests, grads), source = calls, live, 1 - target
        replayed = helper.replay(call, [streams[source]])
        if streams[target] is not None:
            # The fence frees the residual before the gradients need room.
            earlier = self._sums.subtract(streams[target], rests[target], *replayed.outputs)
            earlier, grads[target] = fences.fence((earlier, grads[target]))
            streams[target], rests[target] = earlier
        (grad,) = helper.backpropagate(call, replayed, [grads[target]])
        grads[source] = recordings.add_gradients(grads[source], grad)

    def _undo_in_parts(
        self, helper: segment.Backward, calls: list[segment.Call], target: int, live: _Live
    ) -> None:
        """Takes a coupling's gradients, and then subtracts it. It changes `live`."""
        (first, last), (streams, rests, grads), source = calls, live, 1 - target
        narrow = helper.replay(first, [streams[source]])
        # Nothing reads this replay's result, so a graph makes only its gradients.
        widened = helper.replay(last, narrow.outputs)
        between = helper.backpropagate(last, widened, [grads[target]])
        (grad,) = helper.backpropagate(first, narrow, between)
        grads[source] = recordings.add_gradients(grads[source], grad)
        inputs, grads[source] = helper.prepare([last], (narrow.outputs, grads[source]))
        (residual,) = helper.replay(last, inputs).outputs
        streams[target], rests[target] = self._sums.subtract(
            streams[target], rests[target], residual
        )
