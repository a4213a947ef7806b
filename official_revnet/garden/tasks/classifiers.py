"""Model Garden's classification task, with a head that can learn from one image at a time.

Its head normalizes the last feature map and then averages it. The average of one image, normalized
by its own statistics, is the same for every image. So here that norm uses its stored statistics
when it is given one image, and also when the backbone's norms are frozen. In a new head they are a
mean of 0 and a variance of 1, which leaves the plain average that a published ResNet was trained
with. The norm's scale and offset train either way, so the optimizer's state keeps its shape.
"""

import functools
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf
import tf_keras
from official.modeling import tf_utils
from official.vision.modeling import backbones, classification_model
from official.vision.tasks import image_classification

from official_revnet import batches
from official_revnet.errors import InputError
from official_revnet.garden.tasks import class_validation, classification_rules, large_images
from official_revnet.images import network_inputs
from official_revnet.modeling.backbone import RevNet
from official_revnet.modeling.tiles import collectors
from official_revnet.modeling.tiles.tiling import LIVE_NORMS, Tiling
from official_revnet.reversible.compat import keras_internals, tf_internals


@tf_keras.utils.register_keras_serializable(package="official_revnet")
class Classifier(classification_model.ClassificationModel):
    """The stock model, with the same layers and checkpoints.

    Args:
      pooling: `average` or `max`. With tiles, the last feature map never exists whole.
      takes_pixels: Whether uint8 images are raw pixels, which it normalizes.
      skips_padding: Whether to leave the grey that pads an image out of its average.
    """

    def __init__(
        self,
        *args: Any,
        pooling: str = "average",
        takes_pixels: bool = False,
        skips_padding: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self._pooling, self._takes_pixels = pooling, takes_pixels
        self._skips_padding = skips_padding and pooling == "average"
        if pooling != "average" and self._head()[1] is None:
            raise InputError(
                f"task.model.pooling is {pooling}, but this backbone gives no map to pool. "
                "Remove it."
            )

    def get_config(self) -> dict[str, Any]:
        own = {"pooling": self._pooling, "takes_pixels": self._takes_pixels}
        return {**super().get_config(), **own, "skips_padding": self._skips_padding}

    @tf_internals.unconverted
    def call(self, inputs: tf.Tensor, training: Any = None, mask: Any = None) -> tf.Tensor:
        norms, average, dropout, dense = self._head()
        is_fixed = has_frozen_norms(self.backbone) or any(_sees_one_image(n, inputs) for n in norms)
        counted = {"counted": self._count_places(inputs)} if self._skips_padding and average else {}
        if tiling := self._tiling():
            if norms and not is_fixed and (tf.is_tensor(training) or training):
                raise ValueError(LIVE_NORMS)
            head = functools.partial(_normalize, norms, False)
            x = tiling.pooled(
                inputs, training, self._pooling, self._as_input, head, norms, **counted
            )
        else:
            x = _last_map(self.backbone(self._as_input(inputs), training=training))
            x = _normalize(norms, False if is_fixed else training, x)
            if self._pooling == "max":
                x = tf.reduce_max(x, _position_axes(x))
            elif counted:
                sums = tf.cast(collectors.keep_top_left(x, counted["counted"]), tf.float32)
                places = tf.reduce_prod(tf.cast(counted["counted"], tf.float32), 1, keepdims=True)
                x = tf.reduce_sum(sums, [1, 2]) / places
            elif average:
                x = average(x)
        return dense(dropout(x, training=training))

    def embed(self, images: tf.Tensor) -> tf.Tensor:
        """Returns the average of the backbone's last map."""
        if tiling := self._tiling():
            return tiling.pooled(images, False, "average", self._as_input)
        maps = _last_map(self.backbone(self._as_input(images), training=False))
        return tf.reduce_mean(maps, _position_axes(maps))

    def find_evidence(self, images: tf.Tensor, label: tf.Tensor) -> tf.Tensor:
        """Returns the class's logit for each place of the last map, as if it were the only one."""
        norms, _, _, dense = self._head()

        def logits(maps: tf.Tensor) -> tf.Tensor:
            weights, bias = (tf.gather(each, [label], axis=-1) for each in dense.weights)
            return tf.tensordot(_normalize(norms, False, maps), weights, 1) + bias

        if tiling := self._tiling():
            return tiling.mapped(images, 1, self._as_input, logits)[..., 0]
        return logits(_last_map(self.backbone(self._as_input(images), training=False)))[..., 0]

    def _count_places(self, images: tf.Tensor) -> tf.Tensor:
        """Returns how many rows and columns of each last map start short of the padding."""
        stride = 2 ** max(map(int, self.backbone.output_specs))
        corners = self._as_input(images[:, ::stride, ::stride])
        return tf.maximum(network_inputs.size_before_padding(corners), 1)

    def _head(self) -> tuple[list[Any], Any, Any, Any]:
        """Returns the head's norms (one or none), and its pool, dropout and dense layer."""
        _, _, *middle, dropout, dense = self.layers
        norms = [each for each in middle if isinstance(each, tf_keras.layers.BatchNormalization)]
        return norms, next((each for each in middle if each not in norms), None), dropout, dense

    def _tiling(self) -> Tiling | None:
        has_tiles = isinstance(self.backbone, RevNet) and self.backbone.tile_size
        infers = keras_internals.is_inferring_shapes()
        return self.backbone.tiling() if has_tiles and not infers else None

    def _as_input(self, images: tf.Tensor) -> tf.Tensor:
        is_raw = self._takes_pixels and images.dtype == tf.uint8
        return network_inputs.normalized(images) if is_raw else images


class ClassificationTask(image_classification.ImageClassificationTask):
    """Takes the stock task's place, and builds a `Classifier` where the stock model won't do.

    Attributes:
      threshold: If it is set, validation uses it and fits none.
    """

    threshold: float | None = None

    def build_model(self) -> tf_keras.Model:
        config, decay = self.task_config.model, self.task_config.losses.l2_weight_decay
        takes_pixels = large_images.takes_pixels(config)
        if not (config.add_head_batch_norm or takes_pixels or config.pooling != "average"):
            return super().build_model()
        specs = tf_keras.layers.InputSpec(shape=[None, *config.input_size])
        regularizer = tf_keras.regularizers.l2(decay / 2) if decay else None
        norms = config.norm_activation
        model = Classifier(
            backbones.factory.build_backbone(specs, self._backbone_config(), norms, regularizer),
            config.num_classes,
            specs,
            config.dropout_rate,
            config.kernel_initializer,
            regularizer,
            add_head_batch_norm=config.add_head_batch_norm,
            use_sync_bn=norms.use_sync_bn,
            norm_momentum=norms.norm_momentum,
            norm_epsilon=norms.norm_epsilon,
            pooling=config.pooling,
            takes_pixels=takes_pixels,
            skips_padding=config.pad_to_input_size and not config.averages_padding,
        )
        if self.task_config.freeze_backbone:
            model.backbone.trainable = False
        model(tf_keras.Input(config.input_size), training=False)  # Saving needs a first call.
        return model

    def build_inputs(
        self, params: Any, input_context: tf.distribute.InputContext | None = None
    ) -> tf.data.Dataset:
        model = self.task_config.model
        split = "train_data" if params.is_training else "validation_data"
        for _, problem in classification_rules.padding_conflicts(model, split, params):
            raise InputError(problem)  # Model Garden's own trainer has not checked the config.
        needs_floats = any(params.get(name) for name in large_images.STOCK_AUGMENTATIONS)
        if needs_floats or not large_images.takes_pixels(model):
            return super().build_inputs(params, input_context)
        return large_images.build_inputs(self.task_config, params, input_context)

    def build_losses(
        self, labels: tf.Tensor, model_outputs: tf.Tensor, aux_losses: Any = None
    ) -> tf.Tensor:
        config = self.task_config
        if not config.model.class_weights:
            return super().build_losses(labels, model_outputs, aux_losses)
        weights, losses = tf.constant(config.model.class_weights, tf.float32), config.losses
        if labels.dtype.is_integer:
            labels = tf.one_hot(tf.reshape(labels, [-1]), config.model.num_classes)
        labels = tf.cast(labels, tf.float32)
        if config.train_data.is_multilabel:
            targets = labels * (1 - losses.label_smoothing) + losses.label_smoothing / 2
            by_label = tf.nn.sigmoid_cross_entropy_with_logits(targets, model_outputs)
            by_image = tf.reduce_sum(by_label * (1 + labels * (weights - 1)), -1)
        else:
            smoothing = losses.label_smoothing if losses.one_hot else 0.0
            plain = tf_keras.losses.categorical_crossentropy(labels, model_outputs, True, smoothing)
            by_image = plain * tf.reduce_sum(labels * weights, -1)
        return losses.loss_weight * (
            tf_utils.safe_mean(by_image) + tf.reduce_sum(aux_losses or 0.0)
        )

    def validation_step(self, inputs: Any, model: tf_keras.Model, metrics: Any = None) -> Any:
        if not (metrics and class_validation.is_scored(self.task_config)):
            return super().validation_step(inputs, model, metrics)
        recorder = class_validation.Recorder(self.task_config)
        logs = super().validation_step(inputs, model, [*metrics, recorder])
        return logs | {"scored": recorder.batch}

    def aggregate_logs(self, state: Any = None, step_logs: Any = None) -> Any:
        if "scored" not in step_logs:
            return state
        batches = state or []
        batches.append(class_validation.to_arrays(step_logs["scored"]))
        return batches

    def reduce_aggregated_logs(self, aggregated_logs: Any, global_step: Any = None) -> Any:
        return class_validation.summarize(aggregated_logs, self.task_config, self.threshold)

    def _backbone_config(self) -> Any:
        """Returns the `backbone:` block, with published norms frozen if they would see one image.

        That is for Model Garden's own trainer. Ours has settled it, and names no weights here.
        """
        model, batch = self.task_config.model, self.task_config.train_data.global_batch_size
        revnet = model.backbone.revnet if model.backbone.type == "revnet" else None
        replicas = tf.distribute.get_strategy().num_replicas_in_sync
        seen = batches.images_per_norm(batch, replicas, 1, model.norm_activation.use_sync_bn)
        if not (revnet and revnet.pretrained and revnet.bn_trainable and seen == 1):
            return model.backbone
        logging.warning("The norms would see one image at a time, so bn_trainable is now false.")
        return model.backbone.replace(revnet={"bn_trainable": False})


def has_frozen_norms(backbone: tf_keras.Model) -> bool:
    """Returns whether the backbone was made with `bn_trainable: false`."""
    return isinstance(backbone, RevNet) and not backbone.bn_trainable


def _sees_one_image(norm: tf_keras.layers.BatchNormalization, images: tf.Tensor) -> bool:
    shares = norm.synchronized and tf.distribute.get_strategy().num_replicas_in_sync > 1
    return images.shape[0] == 1 and not shares


def _last_map(endpoints: Mapping[str, tf.Tensor]) -> tf.Tensor:
    return endpoints[max(endpoints)]


def _normalize(norms: Sequence[Any], training: Any, maps: tf.Tensor) -> tf.Tensor:
    return norms[0](maps, training=training) if norms else maps


def _position_axes(maps: tf.Tensor) -> list[int]:
    is_channels_first = tf_keras.backend.image_data_format() == "channels_first"
    return (
        [2, 3] if is_channels_first and maps.shape.rank == 4 else [*range(1, maps.shape.rank - 1)]
    )
