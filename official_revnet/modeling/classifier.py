"""The paper's classifier, for `fit` or a training loop of your own."""

import dataclasses
from typing import Any

import tensorflow as tf
import tf_keras

from official_revnet.modeling import backbone, classifier_config, head, options
from official_revnet.reversible.compat import keras_versions, tf_internals


@tf_keras.utils.register_keras_serializable(package="official_revnet")
class RevNetClassifier(keras_versions.Guarded, tf_keras.Model):
    """The `RevNet` backbone under the paper's head. `official_revnet.hparams` has its configs.

    A call returns the logits and `saved_hidden`: the stem's output and each stage's, which are all
    the activations that the backbone keeps.
    """

    def __init__(self, config: classifier_config.HParams, **kwargs: Any) -> None:
        policy = backbone.as_policy(config.dtype)
        if policy.name in ("float16", "bfloat16"):
            policy = backbone.as_policy(f"mixed_{policy.name}")
        super().__init__(**{**kwargs, "dtype": policy})
        if config.n_classes < 1:
            raise ValueError(f"n_classes is {config.n_classes}. It must be at least 1.")
        self.config = dataclasses.replace(config, dtype=policy.name)
        self.config.input_shape = config.input_shape

        norm = {name: getattr(config, name) for name in ("norm_momentum", "norm_epsilon")}
        self.backbone = backbone.RevNet(
            input_specs=tf_keras.layers.InputSpec(shape=[None, *config.input_shape]),
            dtype=policy,
            **norm,
            data_format=config.data_format,
            **{name: value for name, value in vars(self.config).items() if name in options.FIELDS},
        )
        self.head = head.Head(
            config.n_classes, norm, data_format=config.data_format, dtype=policy, name="head"
        )
        self.head(self.backbone.outputs[-1])
        self.built = True

    @tf_internals.unconverted
    def call(self, inputs: tf.Tensor, training: Any = None) -> tuple[tf.Tensor, list[tf.Tensor]]:
        x, saved_hidden = inputs, []
        for layer in self.backbone.layers[1:]:
            x = layer(x, training=training)
            saved_hidden.append(x)
        return tf.cast(self.head(x, training=training), self.dtype), saved_hidden

    def compute_loss(self, logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        """Returns the mean cross-entropy. `labels` holds class numbers."""
        labels = tf.convert_to_tensor(labels)
        if not labels.dtype.is_integer:
            raise TypeError(
                f"labels are {labels.dtype.name}. Give whole class numbers, not one-hot."
            )
        labels = tf.cast(tf.reshape(labels, [-1]), tf.int64)
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))

    def compute_gradients(
        self, inputs: tf.Tensor, labels: tf.Tensor, training: bool = True, l2_reg: bool = True
    ) -> tuple[list[tf.Tensor], list[tf.Variable], tf.Tensor, tf.Tensor]:
        """Returns the gradients, their variables, the logits, and the loss without its L2 term."""
        with tf.GradientTape() as tape:
            logits = self(inputs, training=training)[0]
            loss = self.compute_loss(logits, labels)
        variables = self.trainable_variables
        grads = tape.gradient(loss, variables)
        if l2_reg:
            grads = [
                grad + self.config.weight_decay * variable if variable.shape.rank > 1 else grad
                for grad, variable in zip(grads, variables, strict=True)
            ]
        return grads, variables, logits, loss

    def compile(self, optimizer: Any = "rmsprop", loss: Any = None, *args: Any, **kw: Any) -> None:
        """Prepares for `fit`. Loss and metrics get the logits; the default is `compute_loss`."""
        default = tf_keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        super().compile(optimizer, default if loss is None else loss, *args, **kw)

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        with tf.GradientTape() as tape:
            loss, logs = self._score(data, training=True)
        self.optimizer.minimize(loss, self.trainable_variables, tape=tape)
        return logs

    def test_step(self, data: Any) -> dict[str, tf.Tensor]:
        return self._score(data, training=False)[1]

    def _score(self, data: Any, training: bool) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        """Returns the compiled loss with the L2 term, and the metrics so far."""
        images, labels, weights = tf_keras.utils.unpack_x_y_sample_weight(data)
        logits = self(images, training=training)[0]
        kernels = (variable for variable in self.trainable_variables if variable.shape.rank > 1)
        penalties = [self.config.weight_decay * tf.nn.l2_loss(kernel) for kernel in kernels]
        loss = self.compiled_loss(labels, logits, weights, regularization_losses=penalties)
        return loss, self.compute_metrics(images, labels, logits, weights)

    def get_config(self) -> dict[str, Any]:
        fields = dataclasses.asdict(self.config)
        input_shape = fields.pop("_input_shape")
        return {"name": self.name, "hparams": fields, "input_shape": input_shape}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "RevNetClassifier":
        settings = classifier_config.HParams(**config["hparams"])
        settings.input_shape = config["input_shape"]
        return cls(settings, name=config["name"])
