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

from official_revnet.reversible import fences, halves, segment
from official_revnet.reversible.arithmetic import Exact, Plain
from official_revnet.reversible.compat import keras_internals, tf_internals
from official_revnet.reversible.replay import recordings, summaries
from official_revnet.reversible.replay.recordings import Gradient

BACKPROP_MODES = ("reverse", "recompute", "store")


@dataclasses.dataclass(frozen=True)
class Coupling:
    """Adds `function` of one stream to the other, whose index is `target`."""

    function: Callable[[tf.Tensor], tf.Tensor]
    target: int
    name: str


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
    """

    name: str
    backprop: str = "reverse"
    exact: bool = False
    entry: recordings.TensorFunction | None = None
    has_user_code: bool = True
    on_drift: Callable[[tf.Tensor], None] | None = None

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
    streams = forward(couplings, halves.split(inputs, axis, options.name), options)
    return halves.join(streams, axis, options.backprop == "reverse" and segment.is_worthwhile())


@tf_internals.unconverted
def inverse(
    couplings: Sequence[Coupling], outputs: Sequence[tf.Tensor], options: Options
) -> list[tf.Tensor]:
    """Returns the streams that `forward` maps to `outputs`: the same run, backwards and negated."""

    def negated(coupling: Coupling) -> Coupling:
        return dataclasses.replace(coupling, function=lambda source: -coupling.function(source))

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
        return self._function(index)(source)[0]

    def _function(self, index: int) -> recordings.TensorFunction:
        coupling, dtype = self._couplings[index], self._dtype
        mask = self._masks[1 - coupling.target]

        def function(source: tf.Tensor) -> list[tf.Tensor]:
            residual = coupling.function(keras_internals.with_mask(source, mask))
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
        self._calls: list[segment.Call] = []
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
        (residual,), call = self._segment.call(
            self._function(index), [source], self._couplings[index].name, rebuilt
        )
        self._calls.append(call)
        return residual

    def _backward(
        self, helper: segment.Backward, outputs: list[tf.Tensor], output_grads: list[Gradient]
    ) -> list[Gradient]:
        streams: list[tf.Tensor | None] = list(outputs or [None, None])
        grads, rests = list(output_grads), list(self._sums.rests)
        del outputs, output_grads
        for index in reversed(range(len(self._couplings))):
            call, target = self._calls[index], self._couplings[index].target
            source = 1 - target
            if not self._reverse:
                streams[source] = self._sources[index]
            if index == 0 or not self._reverse:
                streams[target], rests = None, [None, None]  # Nothing needs them.
            streams, rests, grads = helper.prepare(call, (streams, rests, grads))
            if index == 0 and self._options.on_drift and self._drift_sample is not None:
                streams, now = fences.fence((streams, summaries.sample(streams[source])))
                self._options.on_drift(summaries.relative_error(self._drift_sample, now))
            replayed = helper.replay(call, [streams[source]])
            if streams[target] is not None:
                # The fence frees the residual before the gradients need room.
                earlier = self._sums.subtract(streams[target], rests[target], *replayed.outputs)
                earlier, grads[target] = fences.fence((earlier, grads[target]))
                streams[target], rests[target] = earlier
                del earlier
            (grad,) = helper.backpropagate(call, replayed, [grads[target]])
            grads[source] = recordings.add_gradients(grads[source], grad)
            del replayed, grad
        del streams

        if not self._options.entry:
            return grads
        return helper.recompute(self._entry_call, self._inputs, grads)
