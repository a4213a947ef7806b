"""The paper's classification head."""

from typing import Any

import tensorflow as tf
import tf_keras

from official_revnet.modeling import data_format, factories
from official_revnet.reversible.compat import tf_internals


@tf_keras.utils.register_keras_serializable(package="official_revnet")
class Head(data_format.ImageLayer):
    """Norm, activation, average pool and a dense layer. Model Garden's head has no activation.

    `options` holds the fields of `factories.LayerFactory`. With `frozen_statistics` the norm uses
    its stored statistics in training too, while its scale and offset still train.
    """

    def __init__(
        self,
        num_classes: int,
        options: dict[str, Any],
        dropout_rate: float = 0.0,
        frozen_statistics: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._frozen_statistics = frozen_statistics
        self._factory = factories.LayerFactory(**options)
        self._activation_fn = self._factory.activation_function()
        self._batch_norm = self._factory.norm(self.dtype_policy, "norm")
        self._dropout = tf_keras.layers.Dropout(dropout_rate, dtype=self.dtype_policy)
        self._dense = tf_keras.layers.Dense(
            num_classes,
            kernel_initializer=self._factory.kernel_initializer,
            kernel_regularizer=self._factory.kernel_regularizer,
            dtype=self.dtype_policy,
            name="logits",
        )

    @tf_internals.unconverted
    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        x = inputs if self.channel_axis == -1 else tf.transpose(inputs, [0, 2, 3, 1])
        x = self._batch_norm(x, training=False if self._frozen_statistics else training)
        x = self._activation_fn(x)
        return self._dense(self._dropout(tf.reduce_mean(x, [1, 2]), training=training))

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "num_classes": self._dense.units,
            "options": self._factory.get_config(),
            "dropout_rate": self._dropout.rate,
            "frozen_statistics": self._frozen_statistics,
        }


@tf_keras.utils.register_keras_serializable(package="official_revnet")
class HeadedBackbone(tf_keras.Model):
    """A backbone under a `Head`, with the attributes of Model Garden's `ClassificationModel`."""

    def __init__(self, backbone: tf_keras.Model, head: Head, **kwargs: Any) -> None:
        images = tf_keras.Input(backbone.input_shape[1:], dtype=backbone.input.dtype)
        endpoints = backbone(images)
        super().__init__(inputs=images, outputs=head(endpoints[max(endpoints, key=int)]), **kwargs)
        self.backbone = backbone
        self.head = head

    @property
    def checkpoint_items(self) -> dict[str, tf_keras.Model]:
        return {"backbone": self.backbone}

    def get_config(self) -> dict[str, Any]:
        serialize = tf_keras.utils.serialize_keras_object
        return {
            "backbone": serialize(self.backbone),
            "head": serialize(self.head),
            "name": self.name,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "HeadedBackbone":
        backbone, head = (
            tf_keras.utils.deserialize_keras_object(config[key], custom_objects=custom_objects)
            for key in ("backbone", "head")
        )
        return cls(backbone, head, name=config["name"])
