"""The RevNet backbone (Gomez, Ren, Urtasun and Grosse 2017, arXiv:1707.04585)."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
import tf_keras

from official_revnet.modeling import inner_blocks, layouts, options
from official_revnet.modeling.data_format import channel_axis
from official_revnet.modeling.factories import Activation, LayerFactory
from official_revnet.modeling.families import Blueprint, StageSpec
from official_revnet.modeling.revnet import family as revnets
from official_revnet.modeling.stages import Stage
from official_revnet.modeling.stem import Stem
from official_revnet.modeling.tiles.tiling import Tiling
from official_revnet.reversible.compat import keras_internals, keras_versions, tf_internals


@tf_keras.utils.register_keras_serializable(package="official_revnet")
class RevNet(keras_versions.Guarded, tf_keras.Model):
    """Maps images to each stage's output, keyed by log2 of its stride as a string.

    With the defaults it has the weights, in order, and the shapes of Model Garden's RevNet.

    Args:
      input_specs: The images' shape. The default is three channels at any size.
      data_format: `channels_last` or `channels_first`. The default is the Keras setting.
      dtype: A type or a mixed-precision policy. The default is the global policy.

    So is each field of `options.Options`. The other arguments go to every convolution and norm.

    Attributes:
      unread_levels: Those that the model around it takes, but never reads. With tiles they are not
        put together, and hold NaN. A caller that needs only some levels passes `levels` instead.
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
        chosen = options.Options(model_id, **given)
        layouts.fill_in_family_defaults(chosen, {*given, "model_id"})
        layouts.stages(chosen)  # Bad options are refused before a download.
        inner_blocks.check_drop_rate(chosen.stochastic_depth_drop_rate)
        family, publisher = layouts.family_of(chosen), layouts.pretrained_family_of(chosen)
        if publisher:
            weights, shape = publisher.read_weights(chosen)
            chosen = dataclasses.replace(chosen, **shape)
        norm = (use_sync_bn, norm_momentum, norm_epsilon, chosen.bn_trainable)
        factory = LayerFactory(kernel_initializer, kernel_regularizer, activation, *norm)
        blueprint = Blueprint(
            chosen,
            layouts.stages(chosen),
            family.fit_factory(factory),
            as_policy(dtype),
            data_format or tf_keras.backend.image_data_format(),
        )
        self._blueprint = blueprint

        image_shape = _image_shape(input_specs, channel_axis(blueprint.data_format))
        images = tf_keras.Input(image_shape[1:], dtype=blueprint.policy.variable_dtype)
        outputs = family.apply_stages(blueprint, family.make_stem(blueprint)(images))
        levels = (str(spec.level) for spec in blueprint.stages)
        trainable = kwargs.pop("trainable", True)
        super().__init__(inputs=images, outputs=dict(zip(levels, outputs, strict=True)), **kwargs)
        self.unread_levels: frozenset[str] = frozenset()
        self.set_tile_size(chosen.tile_size)
        if not trainable:
            self.trainable = False  # Unlike the argument, this reaches the norms.
        if publisher:
            publisher.assign_weights(weights, self)

    @tf_keras.Model.trainable.setter
    def trainable(self, value: bool) -> None:
        chosen = self._blueprint.options
        publisher = None if value else layouts.pretrained_family_of(chosen)
        if publisher and (problem := publisher.explain_freezing(chosen)):
            warnings.warn(f"{self.name}: {problem}", stacklevel=2)
        tf_keras.Model.trainable.fset(self, value)

    @property
    def bn_trainable(self) -> bool:
        """The argument of that name."""
        return self._blueprint.options.bn_trainable

    def stem_and_stages(self) -> tuple[Stem, list[Stage]]:
        """Returns those layers. As a property it would move their weights in `.keras` files."""
        return self.get_layer("stem"), [each for each in self.layers if isinstance(each, Stage)]

    def set_backprop(self, backprop: str | Sequence[str]) -> None:
        """Changes the argument of that name. A step that has been traced must be traced again."""
        chosen = dataclasses.replace(self._blueprint.options, backprop=backprop)  # type: ignore[arg-type]
        specs, (stem, stages) = layouts.stages(chosen), self.stem_and_stages()
        self._blueprint = dataclasses.replace(self._blueprint, options=chosen, stages=specs)
        stem.recomputed = specs[0].backprop != "store"
        for stage, spec in zip(stages, specs, strict=True):
            stage.backprop = spec.backprop

    @property
    def tile_size(self) -> int | None:
        """The argument of that name."""
        return self._blueprint.options.tile_size or None

    def set_tile_size(self, tile_size: int | None) -> None:
        """Changes the argument of that name. A step that has been traced must be traced again."""
        chosen = dataclasses.replace(self._blueprint.options, tile_size=tile_size)
        layouts.stages(chosen)
        if tile_size:
            self.tiling().margins().check_tile(tile_size)
        self._blueprint = dataclasses.replace(self._blueprint, options=chosen)

    def tiling(self, last_level: str | None = None) -> Tiling:
        """Returns the network's layers, ready to be run one window at a time."""
        return Tiling(self._blueprint, *self.stem_and_stages(), self.output_specs, last_level)

    def up_to(self, level: int) -> Callable[[tf.Tensor], dict[str, tf.Tensor]]:
        """Freezes the stages after that level, and returns a call that gives it alone."""
        _, *used = self.tiling().layers_for([str(level)])
        for stage in self.stem_and_stages()[1][len(used) :]:
            stage.trainable = False
        return functools.partial(self, levels=[str(level)])

    @tf_internals.unconverted
    def call(
        self,
        inputs: tf.Tensor,
        training: Any = None,
        mask: Any = None,
        levels: Sequence[str] | None = None,
    ) -> dict[str, tf.Tensor]:
        """Returns the outputs of `levels`, or all. Stages after those are not run."""
        wanted = list(self.output_specs if levels is None else map(str, levels))
        if not wanted or not set(wanted) <= set(self.output_specs):
            known = ", ".join(self.output_specs)
            raise ValueError(f"levels is {levels!r}. Give a list of some of these: {known}.")
        if self.tile_size and not keras_internals.is_inferring_shapes():
            (images,) = tf.nest.flatten(inputs)
            return self.tiling().feature_maps(images, training, wanted, self.unread_levels)
        if max(wanted, key=int) != max(self.output_specs, key=int):
            (images,) = tf.nest.flatten(inputs)
            maps = self.tiling().in_one_window(images, training, wanted)
            return dict(zip(wanted, maps, strict=True))
        outputs = super().call(inputs, training=training, mask=mask)
        return {level: outputs[level] for level in wanted}

    @property
    def output_specs(self) -> dict[str, tf.TensorShape]:
        """The shape of each output."""
        return {level: tensor.shape for level, tensor in self.output.items()}

    def get_config(self) -> dict[str, Any]:
        """Describes the network by its shape, so that loading it never needs `pretrained`."""
        blueprint = self._blueprint
        by_shape = dataclasses.replace(blueprint.options, pretrained=None, revision=None)
        fields = vars(by_shape).items()
        return {
            "name": self.name,
            "trainable": self.trainable,
            **{key: list(value) if tf.nest.is_nested(value) else value for key, value in fields},
            **blueprint.factory.get_config(),
            "input_specs": {"shape": [None, *self.input_shape[1:]]},
            "data_format": blueprint.data_format,
            "dtype": blueprint.policy.name,
        }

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
        """Applies a new stage of reversible units, as Model Garden's method of this name does."""
        spec = StageSpec(
            filters, block_repeats, backprop, 0, strides, dilation_rate, drop_rate, name
        )
        return revnets.apply_stage(self._blueprint, spec, inputs, inner_block_fn, batch_norm_first)


def as_policy(dtype: Any) -> tf_keras.mixed_precision.Policy:
    """Returns the policy that a `dtype` argument stands for."""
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
