"""The RevNet backbone (Gomez, Ren, Urtasun and Grosse 2017, arXiv:1707.04585)."""

import dataclasses
import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
import tf_keras

from official_revnet.files import resnet_weights
from official_revnet.modeling import inner_blocks, options, shortcuts
from official_revnet.modeling.data_format import channel_axis
from official_revnet.modeling.factories import Activation, LayerFactory
from official_revnet.modeling.inner_blocks import BottleneckResidualInner, ResidualInner
from official_revnet.modeling.resnet import building
from official_revnet.modeling.reversible_layers import ReversibleLayer
from official_revnet.modeling.stages import Stage
from official_revnet.modeling.stem import Stem
from official_revnet.reversible.compat import keras_versions


@tf_keras.utils.register_keras_serializable(package="official_revnet")
class RevNet(keras_versions.Guarded, tf_keras.Model):
    """Maps images to each stage's output, keyed by log2 of its stride as a string.

    With the defaults it has the weights, in order, and the shapes of Model Garden's RevNet.

    Args:
      input_specs: The images' shape. The default is three channels at any size.
      data_format: `channels_last` or `channels_first`. The default is the Keras setting.
      dtype: A type or a mixed-precision policy. The default is the global policy.

    So is each field of `options.Options`. The other arguments go to every convolution and norm.
    """

    def __init__(
        self,
        model_id: int = 56,
        input_specs: tf_keras.layers.InputSpec | None = None,
        activation: Activation = "relu",
        use_sync_bn: bool = False,
        norm_momentum: float = 0.99,
        norm_epsilon: float = 0.001,
        kernel_initializer: Any = "VarianceScaling",
        kernel_regularizer: tf_keras.regularizers.Regularizer | None = None,
        *,
        data_format: str | None = None,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        given = {name: kwargs.pop(name) for name in options.FIELDS if name in kwargs}
        chosen, published = _resolve(options.Options(model_id, **given), {*given, "model_id"})
        specs, is_resnet = options.stages(chosen), chosen.layout in options.RESNET_LAYOUTS
        inner_blocks.check_drop_rate(chosen.stochastic_depth_drop_rate)
        norm = (use_sync_bn, norm_momentum, norm_epsilon, chosen.bn_trainable)
        stem_factory = LayerFactory(kernel_initializer, kernel_regularizer, activation, *norm)
        if is_resnet:
            stem_factory = building.published_factory(stem_factory)
        plain = LayerFactory(kernel_regularizer=kernel_regularizer, bn_trainable=norm[-1])
        self._block_factory = plain if chosen.stem_only_options else stem_factory
        self._options = chosen
        self._data_format = data_format or tf_keras.backend.image_data_format()
        self._axis = channel_axis(self._data_format)
        self._policy = policy = as_policy(dtype)

        shape = _image_shape(input_specs, self._axis)
        images = tf_keras.Input(shape[1:], dtype=policy.variable_dtype)
        common = {"data_format": self._data_format, "dtype": policy, "name": "stem"}
        recomputed, arguments = specs[0].backprop != "store", stem_factory.as_arguments()
        width = options.resnet_shape(chosen).stem_filters if is_resnet else specs[0].filters
        x = Stem(chosen.stem, width, recomputed, arguments, is_resnet, **common)(images)
        if is_resnet:
            stages = building.make_stages(chosen, stem_factory, policy, self._data_format)
            outputs = [x := stage(x) for stage in stages]
        else:
            outputs = self._revnet_stages(x, specs)
        endpoints = {str(spec.level): each for spec, each in zip(specs, outputs, strict=True)}
        trainable = kwargs.pop("trainable", True)
        super().__init__(inputs=images, outputs=endpoints, **kwargs)
        if not trainable:
            self.trainable = False  # Unlike the argument, this reaches the norms.

        self._stem_factory = stem_factory
        if published:
            building.assign(published, self)

    @tf_keras.Model.trainable.setter
    def trainable(self, value: bool) -> None:
        chosen = self._options
        if not value and chosen.pretrained and options.differs_from_published(chosen):
            warnings.warn(f"{self.name}: {options.FROZEN_AND_REWIRED}", stacklevel=2)
        tf_keras.Model.trainable.fset(self, value)

    def stem_and_stages(self) -> tuple[Stem, list[Stage]]:
        """Returns those layers. As a property it would move their weights in `.keras` files."""
        return self.get_layer("stem"), [each for each in self.layers if isinstance(each, Stage)]

    def set_backprop(self, backprop: str | Sequence[str]) -> None:
        """Changes the argument of that name. A step that has been traced must be traced again."""
        chosen = dataclasses.replace(self._options, backprop=backprop)  # type: ignore[arg-type]
        specs, (stem, stages) = options.stages(chosen), self.stem_and_stages()
        self._options, stem.recomputed = chosen, specs[0].backprop != "store"
        for stage, spec in zip(stages, specs, strict=True):
            stage.backprop = spec.backprop

    @property
    def output_specs(self) -> dict[str, tf.TensorShape]:
        """The shape of each output."""
        return {level: tensor.shape for level, tensor in self.output.items()}

    def get_config(self) -> dict[str, Any]:
        """Describes the network by its shape, so that loading it never needs `pretrained`."""
        fields = vars(dataclasses.replace(self._options, pretrained=None, revision=None)).items()
        return {
            "name": self.name,
            "trainable": self.trainable,
            **{key: list(value) if tf.nest.is_nested(value) else value for key, value in fields},
            **self._stem_factory.get_config(),
            "input_specs": {"shape": [None, *self.input_shape[1:]]},
            "data_format": self._data_format,
            "dtype": self._policy.name,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "RevNet":
        config = dict(config)
        if isinstance(config.get("input_specs"), dict):
            config["input_specs"] = tf_keras.layers.InputSpec(**config["input_specs"])
        with tf_keras.utils.custom_object_scope(custom_objects or {}):
            return cls(**config)

    def _revnet_stages(self, x: tf.Tensor, specs: list[options.StageSpec]) -> list[tf.Tensor]:
        """Applies new stages to the stem's output, and returns the output of each."""
        chosen, outputs = self._options, []
        bottleneck = options.NETWORKS[chosen.model_id].bottleneck
        for index, spec in enumerate(specs):
            x = self._block_group(
                inputs=x,
                filters=spec.filters,
                strides=spec.strides,
                inner_block_fn=BottleneckResidualInner if bottleneck else ResidualInner,
                block_repeats=spec.block_repeats,
                batch_norm_first=index > 0,
                name=options.stage_name(specs, index),
                backprop=spec.backprop,
                drop_rate=chosen.stochastic_depth_drop_rate * (index + 1) / len(specs),
                dilation_rate=spec.dilation_rate,
            )
            outputs.append(x)
        return outputs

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
        paper = self._options.layout == "paper"
        common = {"data_format": self._data_format, "dtype": self._policy}
        arguments = {**self._block_factory.as_arguments(), **common}
        if drop_rate:
            arguments["stochastic_depth_drop_rate"] = drop_rate
        if dilation_rate > 1:
            arguments["dilation_rate"] = dilation_rate

        def inner(name: str, strides: int, norm_first: bool) -> tf_keras.layers.Layer:
            own = {"filters": filters // 2, "strides": strides, "batch_norm_first": norm_first}
            block = inner_block_fn(name=name, **own, **arguments)
            # Only the first stage sets the peak, and only a bottleneck's input is its widest part.
            is_first_stage = not batch_norm_first
            block.drops_first_activation = is_first_stage and inner_block_fn is not ResidualInner
            return block

        f = inner("f", strides, batch_norm_first)
        g = inner("g", 1, paper or batch_norm_first)
        projections = None
        if paper and isinstance(f, BottleneckResidualInner):
            channels = f.output_channels(f.filters)
            if strides > 1 or dilation_rate > 1 or inputs.shape[self._axis] != 2 * channels:
                kernel = (arguments["kernel_initializer"], arguments["kernel_regularizer"])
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
        return Stage(units, backprop, self._options.exact, dtype=self._policy, name=name)(inputs)


def _resolve(
    chosen: options.Options, given: set[str]
) -> tuple[options.Options, resnet_weights.Weights | None]:
    """Settles the defaults, and reads any pretrained weights, which set the network's shape."""
    options.settle(chosen, given)
    if not chosen.pretrained:
        return chosen, None
    options.stages(chosen)  # Bad options are refused before a download.
    weights = resnet_weights.read(os.fspath(chosen.pretrained), chosen.revision)
    return dataclasses.replace(chosen, **options.fields_for(chosen, weights.shape)), weights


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
