"""One reversible unit, and a stage of units that share one custom gradient."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
import tf_keras

from official_revnet.modeling import data_format, inner_blocks, shortcuts
from official_revnet.reversible import couplings, errors, fences, halves
from official_revnet.reversible.compat import callables, keras_versions, tf_internals


@tf_keras.utils.register_keras_serializable(package="official_revnet")
class ReversibleLayer(data_format.ImageLayer):
    """Splits its input by channel, and joins `y1 = x1 + f(x2)` and `y2 = x2 + g(y1)`.

    It keeps its input and output for the backward pass and nothing between. To keep nothing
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
        keras_versions.refuse_foreign([f, g], tf_keras, "ReversibleLayer")
        self._f: Any = f
        self._g = g
        self._projections = list(projections) if projections else None
        self._manual_grads = manual_grads

    def build(self, input_shape: tf.TensorShape) -> None:
        sizes = tf.TensorShape(input_shape).as_list()
        sizes[self._axis] = halves.stream_channels(sizes[self._axis], self.name)
        shape = tf.TensorShape(sizes)
        for layer in (self._f, *(self._projections or ())):
            _build(layer, shape)
        if _is_buildable(self._f):
            _build(self._g, self._f.compute_output_shape(shape))
        super().build(input_shape)

    @tf_internals.unconverted
    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        backprop = "reverse" if self._manual_grads else "store"
        return _run_units([self], inputs, training, name=self.name, backprop=backprop)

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

    def _entry(self, training: bool | None) -> Callable[..., list[tf.Tensor]]:
        """The half of the unit that may change the shape: F and the shortcuts."""
        f = callables.bind(self._f, training)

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

        return enter

    def _shortcuts(self, streams: Sequence[tf.Tensor], like: tf.TensorShape) -> list[tf.Tensor]:
        if self._projections:
            return [layer(x) for layer, x in zip(self._projections, streams, strict=True)]
        strides = getattr(self._f, "strides", None)
        return [shortcuts.pool_and_pad(x, like, strides, self._axis) for x in streams]


@tf_keras.utils.register_keras_serializable(package="official_revnet")
class Stage(tf_keras.layers.Layer):
    """Units in a row, of which only the first may change the shape.

    Attributes:
      on_drift: If set, each backward pass that reconstructs calls it with its relative error.
    """

    def __init__(
        self,
        units: Sequence[ReversibleLayer],
        backprop: str = "reverse",
        exact: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        couplings.check_backprop(backprop)
        self.units = list(units)
        self.backprop = backprop
        self.exact = exact
        self.on_drift: Callable[[tf.Tensor], None] | None = None

    @property
    def rebuilds_inexactly(self) -> bool:
        return self.backprop == "reverse" and not self.exact

    @property
    def weights(self) -> list[tf.Variable]:
        """Unit by unit, so that `set_weights` takes Model Garden's `get_weights()`."""
        return [weight for unit in self.units for weight in unit.weights]

    def build(self, input_shape: tf.TensorShape) -> None:
        sizes = tf.TensorShape(input_shape).as_list()
        for unit in self.units:
            _build(unit, tf.TensorShape(sizes))
            if not _is_buildable(unit._f):
                break
            sizes[unit._axis] = 2 * unit._f.output_channels(unit._f.filters)
        super().build(input_shape)

    @tf_internals.unconverted
    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        return _run_units(
            self.units,
            inputs,
            training,
            name=self.name,
            backprop=self.backprop,
            exact=self.exact,
            on_drift=self.on_drift,
        )

    def get_config(self) -> dict[str, Any]:
        units = [callables.serialize(unit) for unit in self.units]
        own = {"units": units, "backprop": self.backprop, "exact": self.exact}
        return {**super().get_config(), **own}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Stage":
        return cls(**{**config, "units": [callables.deserialize(each) for each in config["units"]]})


def _run_units(
    units: Sequence[ReversibleLayer], inputs: tf.Tensor, training: bool | None, **options: Any
) -> tf.Tensor:
    functions = [function for unit in units for function in (unit._f, unit._g)]
    steps = [
        couplings.Coupling(
            callables.bind(function, training),
            target=index % 2,
            name=f"{'FG'[index % 2]} ({errors.describe(function)}) of {options['name']}",
        )
        for index, function in enumerate(functions)
    ]
    entry, foreign = units[0]._entry(training), not all(map(_is_ours, functions))
    return couplings.forward_joined(
        steps[1:],
        inputs,
        units[0]._axis,
        couplings.Options(entry=entry, foreign=foreign, **options),
    )


def _is_ours(function: object) -> bool:
    return type(function) in (inner_blocks.ResidualInner, inner_blocks.BottleneckResidualInner)


def _is_buildable(function: object) -> bool:
    """Other callables build themselves at their first call."""
    return isinstance(function, inner_blocks.InnerBlock | shortcuts.Projection | ReversibleLayer)


def _build(layer: Any, shape: tf.TensorShape) -> None:
    if _is_buildable(layer) and not layer.built:
        with tf.name_scope(layer.name):
            layer.build(shape)
