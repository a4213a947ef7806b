"""The RevNet backbone (Gomez, Ren, Urtasun and Grosse 2017, arXiv:1707.04585)."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
import tf_keras

from official_revnet.modeling import factories, inner_blocks, shortcuts, specs
from official_revnet.modeling.data_format import channel_axis
from official_revnet.modeling.reversible_layers import ReversibleLayer, Stage
from official_revnet.modeling.stem import Stem
from official_revnet.reversible.compat import keras_versions


@tf_keras.utils.register_keras_serializable(package="official_revnet")
class RevNet(keras_versions.Guarded, tf_keras.Model):
    """Maps images to each stage's output, keyed by log2 of its stride as a string.

    With the defaults it has the weights, in order, and the shapes of Model Garden's RevNet.

    Args:
      model_id: 38, 110 or 164 (three stages), or 56 or 104 (four).
      input_specs: The images' shape. The default is three channels at any size.
      kernel_initializer: Any of Keras's, or `he_fan_out`, which is that of Gomez et al.
      layout: `garden` or `paper`: where the norms and projection shortcuts are.
      stem: `imagenet` (stride 4) or `cifar` (stride 1).
      block_repeats: Units per stage, in place of `model_id`'s.
      filters: Width per stage, in place of `model_id`'s.
      backprop: `reverse`, `recompute` or `store`, or one of those per stage. The stem follows the
        first stage. It changes neither weights nor outputs.
      exact: Rounds the streams so that `reverse` rebuilds them bit for bit.
      bn_trainable: False freezes every norm, its statistics included.
      stochastic_depth_drop_rate: The last stage's chance of dropping an F or G for an example.
        Earlier stages drop proportionally less.
      output_stride: The largest stride. Later stages dilate instead, and the last of them gives
        that stride's output. It changes no weight's shape.
      stem_only_options: Leaves the blocks with the default activation, norm and initializer, as
        Model Garden does.
      data_format: `channels_last` or `channels_first`. The default is the Keras setting.
      dtype: A type or a mixed-precision policy. The default is the global policy.

    The other arguments go to every convolution and norm.
    """

    def __init__(
        self,
        model_id: int = 56,
        input_specs: tf_keras.layers.InputSpec | None = None,
        activation: factories.Activation = "relu",
        use_sync_bn: bool = False,
        norm_momentum: float = 0.99,
        norm_epsilon: float = 0.001,
        kernel_initializer: Any = "VarianceScaling",
        kernel_regularizer: tf_keras.regularizers.Regularizer | None = None,
        *,
        layout: str = "garden",
        stem: str = "imagenet",
        block_repeats: Sequence[int] | None = None,
        filters: Sequence[int] | None = None,
        backprop: str | Sequence[str] = "reverse",
        exact: bool = False,
        bn_trainable: bool = True,
        stochastic_depth_drop_rate: float = 0.0,
        output_stride: int | None = None,
        stem_only_options: bool = False,
        data_format: str | None = None,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        network = specs.network(model_id, filters, block_repeats)
        modes = specs.backprop_per_stage(backprop, len(network.filters))
        scales = specs.scales(stem, len(modes), output_stride)
        specs.check_choice("layout", layout, specs.LAYOUTS)
        inner_blocks.check_drop_rate(stochastic_depth_drop_rate)
        stem_parts = factories.Parts(
            kernel_initializer,
            kernel_regularizer,
            activation,
            use_sync_bn,
            norm_momentum,
            norm_epsilon,
            bn_trainable,
        )
        default_parts = factories.Parts(
            kernel_regularizer=kernel_regularizer, bn_trainable=bn_trainable
        )
        self._block_parts = default_parts if stem_only_options else stem_parts
        self._layout = layout
        self._exact = exact
        self._data_format = data_format or tf_keras.backend.image_data_format()
        self._axis = channel_axis(self._data_format)
        self._policy = policy = as_policy(dtype)

        shape = _image_shape(input_specs, self._axis)
        images = tf_keras.Input(shape[1:], dtype=policy.variable_dtype)
        x = Stem(
            kind=stem,
            filters=network.filters[0],
            recomputed=modes[0] != "store",
            options=stem_parts.as_arguments(),
            data_format=self._data_format,
            dtype=policy,
            name="stem",
        )(images)
        inner_block_fn = (
            inner_blocks.BottleneckResidualInner
            if network.bottleneck
            else inner_blocks.ResidualInner
        )
        endpoints = {}
        for index, (mode, scale) in enumerate(zip(modes, scales, strict=True)):
            x = endpoints[str(scale.level)] = self._block_group(
                inputs=x,
                filters=network.filters[index],
                strides=scale.strides,
                inner_block_fn=inner_block_fn,
                block_repeats=network.block_repeats[index],
                batch_norm_first=index > 0,
                name=f"revblock_group_{scales[0].level + index}",
                backprop=mode,
                drop_rate=stochastic_depth_drop_rate * (index + 1) / len(modes),
                dilation_rate=scale.dilation_rate,
            )
        trainable = kwargs.pop("trainable", True)
        super().__init__(inputs=images, outputs=endpoints, **kwargs)
        if not trainable:
            self.trainable = False  # Unlike the argument, this reaches the norms.

        self._stem_parts = stem_parts
        # Held through a function: Keras would wrap a dictionary and put it in checkpoints.
        self._own_config = lambda: {
            "model_id": model_id,
            "input_specs": {"shape": list(shape)},
            "layout": layout,
            "stem": stem,
            "block_repeats": None if block_repeats is None else list(network.block_repeats),
            "filters": None if filters is None else list(network.filters),
            "backprop": backprop if isinstance(backprop, str) else list(modes),
            "exact": exact,
            "stochastic_depth_drop_rate": stochastic_depth_drop_rate,
            "output_stride": output_stride,
            "stem_only_options": stem_only_options,
            "data_format": self._data_format,
            "dtype": policy.name,
        }

    @property
    def output_specs(self) -> dict[str, tf.TensorShape]:
        """The shape of each output."""
        return {level: tensor.shape for level, tensor in self.output.items()}

    def get_config(self) -> dict[str, Any]:
        shared = self._stem_parts.get_config()
        return {"name": self.name, "trainable": self.trainable, **shared, **self._own_config()}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "RevNet":
        config = dict(config)
        if isinstance(config.get("input_specs"), dict):
            config["input_specs"] = tf_keras.layers.InputSpec(**config["input_specs"])
        with tf_keras.utils.custom_object_scope(custom_objects or {}):
            return cls(**config)

    def _block_group(
        self,
        inputs: tf.Tensor,
        filters: int,
        strides: int,
        inner_block_fn: Callable[..., tf_keras.layers.Layer],
        block_repeats: int,
        batch_norm_first: bool,
        name: str = "revblock_group",
        *,
        backprop: str = "reverse",
        drop_rate: float = 0.0,
        dilation_rate: int = 1,
    ) -> tf.Tensor:
        """Applies a new stage of `block_repeats` units to `inputs`.

        `batch_norm_first` puts a norm and an activation before the stage's first F; in the
        `garden` layout, before its first G too. The `paper` layout has them before all the rest.
        """
        paper = self._layout == "paper"
        common = {"data_format": self._data_format, "dtype": self._policy}
        options = {**self._block_parts.as_arguments(), **common}
        if drop_rate:
            options["stochastic_depth_drop_rate"] = drop_rate
        if dilation_rate > 1:
            options["dilation_rate"] = dilation_rate

        def inner(name: str, strides: int, norm_first: bool) -> tf_keras.layers.Layer:
            return inner_block_fn(
                filters=filters // 2,
                strides=strides,
                batch_norm_first=norm_first,
                name=name,
                **options,
            )

        f = inner("f", strides, batch_norm_first)
        g = inner("g", 1, paper or batch_norm_first)
        projections = None
        if paper and isinstance(f, inner_blocks.BottleneckResidualInner):
            channels = f.output_channels(f.filters)
            if strides > 1 or dilation_rate > 1 or inputs.shape[self._axis] != 2 * channels:
                kernel = (options["kernel_initializer"], options["kernel_regularizer"])
                projections = [
                    shortcuts.Projection(
                        channels, strides, *kernel, name=f"projection_{stream}", **common
                    )
                    for stream in (1, 2)
                ]
        units = [ReversibleLayer(f, g, projections=projections, name="unit_0", **common)]
        for index in range(1, block_repeats):
            f, g = inner("f", 1, paper), inner("g", 1, paper)
            units.append(ReversibleLayer(f, g, name=f"unit_{index}", **common))
        return Stage(units, backprop, self._exact, dtype=self._policy, name=name)(inputs)


def stem_and_stages(model: RevNet) -> tuple[Stem, list[Stage]]:
    stages = [layer for layer in model.layers if isinstance(layer, Stage)]
    return model.get_layer("stem"), stages


def as_policy(dtype: Any) -> tf_keras.mixed_precision.Policy:
    """The policy that a `dtype` argument stands for."""
    if dtype is None:
        return tf_keras.mixed_precision.global_policy()
    if isinstance(dtype, tf_keras.mixed_precision.Policy):
        return dtype
    return tf_keras.mixed_precision.Policy(
        dtype if isinstance(dtype, str) else tf.as_dtype(dtype).name
    )


def _image_shape(input_specs: tf_keras.layers.InputSpec | None, axis: int) -> list[int | None]:
    if input_specs is None:
        return [None, None, None, 3] if axis == -1 else [None, 3, None, None]
    shape = list(input_specs.shape or ())
    if len(shape) != 4 or shape[axis] is None:
        order = "height, width, channels" if axis == -1 else "channels, height, width"
        raise ValueError(
            f"input_specs has shape {shape}. Give [batch, {order}]; all but channels may be None."
        )
    return shape
