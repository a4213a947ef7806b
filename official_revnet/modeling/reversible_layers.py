"""The RevNet's unit, which is also a layer of its own."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
import tf_keras

from official_revnet.modeling import data_format, factories, inner_blocks, shortcuts, stages
from official_revnet.modeling.reach import Reach
from official_revnet.reversible import fences, halves
from official_revnet.reversible.compat import callables, keras_versions, tf_internals
from official_revnet.reversible.couplings import Coupling

_BUILT_BY_SHAPE = (inner_blocks.InnerBlock, shortcuts.Projection)


@tf_keras.utils.register_keras_serializable(package="official_revnet")
class ReversibleLayer(data_format.ImageLayer):
    """Splits its input by channel, and joins `y1 = x1 + f(x2)` and `y2 = x2 + g(y1)`.

    It is a `stages.Unit`. Called alone, it keeps its input and output for the backward pass.
    To keep nothing
    between many units, use `RevBlock` or the `RevNet` backbone.

    Args:
      f: Any callable on a tensor. If it strides or widens, both streams are pooled and padded to
        match.
      g: Any callable that keeps the shape.
      manual_grads: False gives plain autodiff.
      projections: Two layers, one per stream, to use in place of pooling and padding.
    """

    def __init__(
        self,
        f: Callable[..., tf.Tensor],
        g: Callable[..., tf.Tensor],
        manual_grads: bool = True,
        *,
        projections: Sequence[tf_keras.layers.Layer] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        keras_versions.refuse_other_keras([f, g], tf_keras, "ReversibleLayer")
        self._f: Any = f
        self._g: Any = g
        self._projections = list(projections) if projections else None
        self._manual_grads = manual_grads
        self.has_user_code = not (inner_blocks.is_built_in(f) and inner_blocks.is_built_in(g))

    def build(self, input_shape: tf.TensorShape) -> None:
        sizes = tf.TensorShape(input_shape).as_list()
        sizes[self.channel_axis] = halves.stream_channels(sizes[self.channel_axis], self.name)
        shape = tf.TensorShape(sizes)
        # Other callables build themselves at their first call.
        for layer in (self._f, *(self._projections or ())):
            if isinstance(layer, _BUILT_BY_SHAPE):
                factories.build(layer, shape)
        if isinstance(self._f, _BUILT_BY_SHAPE) and isinstance(self._g, _BUILT_BY_SHAPE):
            factories.build(self._g, self._f.compute_output_shape(shape))
        super().build(input_shape)

    @tf_internals.unconverted
    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        backprop = "reverse" if self._manual_grads else "store"
        return stages.run([self], inputs, training, self.name, backprop=backprop)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "f": callables.serialize(self._f),
            "g": callables.serialize(self._g),
            "manual_grads": self._manual_grads,
            "projections": [callables.serialize(layer) for layer in self._projections or ()],
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "ReversibleLayer":
        restored: dict[str, Any] = {
            name: callables.deserialize(config[name]) for name in ("f", "g")
        }
        restored["projections"] = [callables.deserialize(each) for each in config["projections"]]
        return cls(**{**config, **restored})

    def built_output_shape(self, input_shape: tf.TensorShape) -> tf.TensorShape | None:
        if not isinstance(self._f, inner_blocks.InnerBlock):
            return None
        channels = 2 * self._f.output_channels(self._f.filters)
        return data_format.strided_shape(input_shape, self._f.strides, channels, self.channel_axis)

    def widen(self, reach: Reach) -> Reach:
        if self.has_user_code:
            raise ValueError(
                f"{self.name} has an F or G of your own, so the overlap of its tiles is not known. "
                "Leave tile_size out."
            )
        pooled_shortcut = reach.through(self._f.strides, self._f.strides)
        return self._g.widen(self._f.widen(reach).joined_with(pooled_shortcut))

    def couplings(self, training: Any, stage: str) -> list[Coupling]:
        def coupling(function: Any, target: int) -> Coupling:
            name = f"{'FG'[target]} ({callables.describe(function)}) of {stage}"
            parts = None if self.has_user_code else function.parts(training)
            return Coupling(callables.bind(function, training), target, name, parts)

        return [coupling(self._f, 0), coupling(self._g, 1)]

    def entry(self, training: Any, stage: str) -> tuple[Callable[..., Any], list[Coupling]]:
        """Returns F and the shortcuts, which may change the shape, and then G's coupling."""
        first, second = self.couplings(training, stage)
        f = first.function

        def enter(*streams: tf.Tensor) -> list[tf.Tensor]:
            if isinstance(self._f, inner_blocks.InnerBlock):
                x1, x2 = self._shortcuts(streams, self._f.compute_output_shape(streams[1].shape))
                # The shortcuts' gradients are large, so they wait until F is done with.
                x1, x2, source = fences.gradients_together([x1, x2, streams[1]])
                residual = f(source)
            else:
                residual = f(streams[1])
                x1, x2 = self._shortcuts(streams, residual.shape)
            residual = tf.cast(residual, streams[0].dtype)
            return [x1 + halves.shaped_like(x1, residual, f"F of {self.name}"), x2]

        return enter, [second]

    def _shortcuts(self, streams: Sequence[tf.Tensor], like: tf.TensorShape) -> list[tf.Tensor]:
        if self._projections:
            return [layer(x) for layer, x in zip(self._projections, streams, strict=True)]
        strides = getattr(self._f, "strides", None)
        return [shortcuts.pool_and_pad(x, like, strides, self.channel_axis) for x in streams]
