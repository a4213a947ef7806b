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
noticeably in half precision. `exact` removes the drift.
"""

import dataclasses
from collections.abc import Callable, Sequence

import tensorflow as tf

from official_revnet.reversible import (
    errors,
    exact,
    fences,
    keras_internals,
    passes,
    replay,
    samples,
    segment,
    tf_internals,
)
from official_revnet.reversible.replay import Gradient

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
      entry: Makes the two streams from the inputs. Without it, the inputs are the streams.
      concat_axis: Joins the streams into one output. The backward pass then keeps that alone.
      verify: Checks each replay against a sample of the first pass. For code that is not ours.
      on_drift: Called in the backward pass with the relative error of the last stream rebuilt.
    """

    name: str
    backprop: str = "reverse"
    exact: bool = False
    entry: replay.TensorFunction | None = None
    concat_axis: int | None = None
    verify: bool = True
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
    """Returns the two streams after all couplings, or their concatenation."""
    plain = options.backprop == "store" or not segment.is_worthwhile()
    run = (_Run if plain else _RecordedRun)(couplings, options)
    outputs = run.forward(inputs)
    masks = run.masks[: len(outputs)]
    pairs = zip(outputs, masks, strict=True)
    return [keras_internals.with_mask(tf.cast(output, run.dtype), mask) for output, mask in pairs]


@tf_internals.unconverted
def inverse(
    couplings: Sequence[Coupling], outputs: Sequence[tf.Tensor], options: Options
) -> list[tf.Tensor]:
    """Returns the streams that `forward` maps to `outputs`: the same run, backwards and negated."""

    def negated(coupling: Coupling) -> Coupling:
        return dataclasses.replace(coupling, function=lambda source: -coupling.function(source))

    return forward([negated(coupling) for coupling in reversed(couplings)], outputs, options)


class _Run:
    """The forward computation, as plain ops.

    Attributes:
      dtype: The type in which the functions compute. With `exact`, the streams are wider.
      masks: Each stream's Keras mask, which it keeps throughout.
    """

    def __init__(self, couplings: Sequence[Coupling], options: Options) -> None:
        self._couplings = couplings
        self._options = options

    def forward(self, inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        options = self._options
        streams = list(self._enter(inputs) if options.entry else inputs)
        self.dtype = streams[0].dtype
        self.masks = [keras_internals.get_mask(stream) for stream in streams]
        if options.exact:
            streams = [exact.to_grid(stream) for stream in streams]
            peak = tf.maximum(*map(exact.magnitude, streams))
        for index, coupling in enumerate(self._couplings):
            target = coupling.target
            residual = self._residual(index, streams[1 - target])
            streams[target] += shaped_like(streams[target], residual, coupling.name)
            del residual
            if options.exact:
                peak = tf.maximum(peak, exact.magnitude(streams[target]))
                streams, peak = self._hold(streams, peak)
        if options.exact:
            streams = exact.require_in_range(peak, streams, options.name)
        if options.concat_axis is None:
            return streams
        return [tf.concat(streams, options.concat_axis)]

    def _enter(self, inputs: Sequence[tf.Tensor]) -> Sequence[tf.Tensor]:
        assert self._options.entry
        return self._options.entry(*inputs)

    def _residual(self, index: int, source: tf.Tensor) -> tf.Tensor:
        return self._function(index)(source)[0]

    def _hold(self, streams: list[tf.Tensor], peak: tf.Tensor) -> tuple[list[tf.Tensor], tf.Tensor]:
        return streams, peak

    def _function(self, index: int) -> replay.TensorFunction:
        coupling, dtype, is_exact = self._couplings[index], self.dtype, self._options.exact
        mask = self.masks[1 - coupling.target]

        def function(source: tf.Tensor) -> list[tf.Tensor]:
            residual = coupling.function(keras_internals.with_mask(tf.cast(source, dtype), mask))
            if not tf.is_tensor(residual):
                raise TypeError(
                    f"{coupling.name} must return one tensor, not a {type(residual).__name__}."
                )
            # A mixed-precision layer may answer float32 streams in half precision.
            return [exact.to_grid(residual) if is_exact else tf.cast(residual, dtype)]

        return function


class _RecordedRun(_Run):
    """The same computation, with the backward pass that makes storing it unnecessary."""

    def __init__(self, couplings: Sequence[Coupling], options: Options) -> None:
        super().__init__(couplings, options)
        self._segment = segment.Segment(foreign=options.verify)
        self._reverse = options.backprop == "reverse"
        self._calls: list[segment.Call] = []
        self._sources: list[tf.Tensor] = []
        self._drift_sample: tf.Tensor | None = None

    def forward(self, inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        with self._segment.forward():
            outputs = super().forward(inputs)
        return self._segment.finish(inputs, outputs, self._backward, keep_outputs=self._reverse)

    def _enter(self, inputs: Sequence[tf.Tensor]) -> Sequence[tf.Tensor]:
        options = self._options
        assert options.entry
        self._inputs = list(inputs)
        streams, self._entry_call = self._segment.call(
            options.entry, inputs, options.name, options.verify
        )
        return streams

    def _residual(self, index: int, source: tf.Tensor) -> tf.Tensor:
        options = self._options
        if not self._reverse:
            self._sources.append(source)
        elif index == 0 and options.on_drift:
            source, self._drift_sample = fences.fence((source, samples.take(source)))
        # In half precision, drift alone can change a replay beyond recognition.
        repeats = not self._reverse or options.exact or self.dtype.size >= 4
        (residual,), call = self._segment.call(
            self._function(index), [source], self._couplings[index].name, options.verify and repeats
        )
        self._calls.append(call)
        return residual

    def _hold(self, streams: list[tf.Tensor], peak: tf.Tensor) -> tuple[list[tf.Tensor], tf.Tensor]:
        """Measures a stream at once, so that it is not kept alive to be measured later."""
        return fences.fence((streams, peak))

    def _backward(
        self, helper: segment.Backward, outputs: list[tf.Tensor], output_grads: list[Gradient]
    ) -> list[Gradient]:
        options = self._options
        streams: list[tf.Tensor | None] = [None, None]
        if self._reverse:
            # Waiting for the gradient keeps the split from being made, and kept, any earlier.
            outputs, output_grads = fences.fence((outputs, output_grads))
            streams = self._split(outputs)
            if options.concat_axis is not None:  # A split copies, so make one at a time.
                streams, output_grads = fences.fence((streams, output_grads))
        grads = self._split(output_grads)
        del outputs, output_grads

        for index in reversed(range(len(self._couplings))):
            target = self._couplings[index].target
            source = 1 - target
            if not self._reverse:
                streams[source] = self._sources[index]
            if index == 0 or not self._reverse:
                streams[target] = None  # Nothing needs it.
            streams, grads = helper.prepare(self._calls[index], (streams, grads))
            if index == 0 and options.on_drift and self._drift_sample is not None:
                now = samples.take(streams[source])
                streams, now = fences.fence((streams, now))
                options.on_drift(samples.relative_error(self._drift_sample, now))
            (residual,), (grad,) = helper.replay(
                self._calls[index], [streams[source]], [grads[target]]
            )
            if streams[target] is not None:
                streams[target] -= residual
            grads[source] = replay.add_gradients(grads[source], grad)
            del residual, grad
        del streams

        grads = [None if grad is None else tf.cast(grad, self.dtype) for grad in grads]
        if not options.entry:
            return grads
        inputs, grads = helper.prepare(self._entry_call, (self._inputs, grads))
        return helper.replay(self._entry_call, inputs, grads)[1]

    def _split(self, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
        axis = self._options.concat_axis
        return list(tensors) if axis is None else tf.split(tensors[0], 2, axis)


def split_streams(inputs: tf.Tensor, axis: int, name: str) -> list[tf.Tensor]:
    stream_channels(inputs.shape[axis], name)
    mask = keras_internals.get_mask(inputs)
    return [keras_internals.with_mask(half, mask) for half in tf.split(inputs, 2, axis)]


def stream_channels(channels: int | None, name: str) -> int:
    if channels is None or channels % 2:
        raise ValueError(
            f"{name} splits its input into two streams, so it needs a known, even number of "
            f"channels, not {channels}. Put a layer of even width before it."
        )
    return channels // 2


def shaped_like(stream: tf.Tensor, residual: tf.Tensor, name: str) -> tf.Tensor:
    """Refuses a residual that the addition would broadcast."""
    fix = (
        "A reversible step must keep the shape. Change shapes between blocks, or in the F of a "
        "ReversibleLayer."
    )
    if not residual.shape.is_compatible_with(stream.shape):
        raise ValueError(
            f"{name} returned shape {residual.shape} for a stream of shape {stream.shape}. {fix}"
        )
    if stream.shape.is_fully_defined() and residual.shape.is_fully_defined():
        return residual
    if passes.is_compiled() or tf_internals.in_save_context():
        return tf.reshape(residual, tf.shape(stream))
    same = tf.reduce_all(tf.shape(residual) == tf.shape(stream))
    return errors.require(same, f"{name} changed the shape of its input. {fix}", [residual])[0]
