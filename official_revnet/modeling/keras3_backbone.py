"""A Keras 3 layer that runs the `tf_keras` backbone, and lists its variables as its own weights."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tf_keras

from official_revnet.modeling import backbone, data_format, factories
from official_revnet.modeling.options import FIELDS
from official_revnet.reversible.compat import keras_internals, keras_versions, tf_internals


@keras.saving.register_keras_serializable(package="official_revnet")
class RevNet(keras_versions.Guarded, keras.layers.Layer):
    """`official_revnet.RevNet` as a Keras 3 layer, with its arguments, outputs and weights.

    The initializer, regularizer and activation are Keras 3's objects, or the names that
    `official_revnet.RevNet` takes. `dtype` and `data_format` default to Keras 3's settings. Without
    `input_specs`, it takes any number of channels and builds at its first call.
    """

    def __init__(
        self,
        model_id: int = 56,
        input_specs: Any = None,
        activation: factories.Activation = "relu",
        use_sync_bn: bool = False,
        norm_momentum: float = 0.99,
        norm_epsilon: float = 0.001,
        kernel_initializer: Any = "VarianceScaling",
        kernel_regularizer: Any = None,
        **kwargs: Any,
    ) -> None:
        own = {name: kwargs.pop(name) for name in ("name", "trainable", "dtype") if name in kwargs}
        super().__init__(**own)
        self._input_shape = None if input_specs is None else tuple(input_specs.shape or ())
        self._regularizer = keras.regularizers.get(kernel_regularizer)
        options = {
            **kwargs,
            "model_id": model_id,
            "activation": activation,
            "use_sync_bn": use_sync_bn,
            "norm_momentum": norm_momentum,
            "norm_epsilon": norm_epsilon,
            "kernel_initializer": kernel_initializer,
            "data_format": kwargs.get("data_format") or keras.config.image_data_format(),
        }
        # Behind a function, Keras neither wraps the containers nor tries to save them.
        self._options = lambda: options
        if self._input_shape is not None:
            self.build(self._input_shape)

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        if self.built:
            return
        options = dict(self._options())
        shape = self._input_shape
        if shape is None:
            axis = data_format.channel_axis(options["data_format"]) % len(input_shape)
            shape = tuple(size if i == axis else None for i, size in enumerate(input_shape))
        if not isinstance(initializer := options["kernel_initializer"], str):
            options["kernel_initializer"] = lambda shape, dtype: _fresh(initializer)(shape, dtype)
        # Keras may be tracing, or may have put off making its own variables.
        with tf.init_scope(), keras_internals.outside_keras_3():
            specs = tf_keras.layers.InputSpec(shape=shape)
            network = backbone.RevNet(input_specs=specs, dtype=self.dtype_policy.name, **options)
            trained = {id(variable) for variable in network.trainable_weights}
            for variable in network.weights:
                regularizer = self._regularizer if variable.shape.rank > 1 else None
                keras_internals.adopt(self, variable, id(variable) in trained, regularizer)
        self._network = lambda: network

    @property
    def output_specs(self) -> dict[str, tf.TensorShape]:
        """The shape of each output, once the layer is built."""
        if not self.built:
            raise AttributeError(f"{self.name} is not built. Call it first, or give input_specs.")
        return self._network().output_specs

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> dict[str, tuple]:
        axis = data_format.channel_axis(self._options()["data_format"])
        return {
            level: tuple(data_format.strided_shape(input_shape, 2 ** int(level), spec[axis], axis))
            for level, spec in self.output_specs.items()
        }

    def compute_output_spec(
        self, inputs: Any, training: Any = False, levels: Sequence[str] | None = None
    ) -> dict[str, Any]:
        specs = super().compute_output_spec(inputs, training=training)
        return specs if levels is None else {str(level): specs[str(level)] for level in levels}

    @tf_internals.unconverted
    def call(
        self, inputs: tf.Tensor, training: Any = False, levels: Sequence[str] | None = None
    ) -> dict[str, tf.Tensor]:
        if keras_internals.has_stateless_values(self.weights):
            raise ValueError(
                f"{self.name} reads and updates its own variables, so it cannot be used through "
                "stateless_call. Call it, or its model, directly."
            )
        network = self._network()
        if network.trainable != self.trainable:
            network.trainable = self.trainable
        with keras_internals.outside_keras_3():
            return network(inputs, training=training, levels=levels)

    def load_own_variables(self, store: Any) -> None:
        """Loads saved weights, whichever `bn_trainable` they were saved with."""
        if self.built and len(store.keys()) == len(self.weights):
            saved = [store[str(index)] for index in range(len(self.weights))]
            places = zip(_kernels_then_norms(self.weights), _kernels_then_norms(saved), strict=True)
            store = {str(here): saved[there] for here, there in places}
        super().load_own_variables(store)

    def get_config(self) -> dict[str, Any]:
        options = dict(self._options())
        if self.built and options.get("pretrained"):  # Loading must not need those weights.
            own = self._network().get_config()
            options |= {name: own[name] for name in FIELDS if name != "kernel_initializer"}
        for key, module in _SERIALIZED.items():
            if callable(options[key]):
                # A bare name would come back with the meaning that `RevNet` gives it.
                options[key] = {"keras": module.serialize(options[key])}
        return {
            **super().get_config(),
            **options,
            "input_specs": self._input_shape and {"shape": self._input_shape},
            "kernel_regularizer": keras.regularizers.serialize(self._regularizer),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "RevNet":
        config = dict(config)
        for key, module in _SERIALIZED.items():
            if isinstance(config[key], dict):
                config[key] = module.get(config[key]["keras"])
        if config["input_specs"]:
            config["input_specs"] = keras.InputSpec(**config["input_specs"])
        return cls(**config)


_SERIALIZED = {"activation": keras.activations, "kernel_initializer": keras.initializers}


def _kernels_then_norms(weights: list[Any]) -> list[int]:
    """Returns the indices of the kernels, and then of each norm's scale, offset, mean and variance.

    Keras lists the trainable weights first, so that is the order where the norms are frozen.
    Otherwise the scales and offsets stand among the kernels, and all the statistics come last.
    """
    kernels = [index for index, weight in enumerate(weights) if len(weight.shape) > 1]
    vectors = [index for index, weight in enumerate(weights) if len(weight.shape) == 1]
    if kernels[-1] < vectors[0]:
        return kernels + vectors
    trained_and_statistics = np.reshape(vectors, [2, -1, 2])
    return kernels + np.hstack(list(trained_and_statistics)).ravel().tolist()


def _fresh(initializer: Any) -> Any:
    """Copies an initializer. One unseeded object would give all kernels of a shape one value."""
    return initializer.clone() if hasattr(initializer, "clone") else initializer
