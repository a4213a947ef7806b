"""Model Garden's classification task, with a head that can learn from one image at a time.

Its head normalizes the last feature map and then averages it. The average of one image, normalized
by its own statistics, is the same for every image. So here that norm uses its stored statistics
when it is given one image, and also when the backbone's norms are frozen. In a new head they are a
mean of 0 and a variance of 1, which leaves the plain average that a published ResNet was trained
with. The norm's scale and offset train either way, so the optimizer's state keeps its shape.
"""

import logging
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
from official_revnet.modeling import place_head
from official_revnet.modeling.backbone import RevNet
from official_revnet.modeling.place_maps import PlaceMaps
from official_revnet.modeling.tiles import collectors
from official_revnet.modeling.tiles.tiling import LIVE_NORMS, Tiling
from official_revnet.reversible.compat import keras_internals, tf_internals


@tf_keras.utils.register_keras_serializable(package="official_revnet")
class Classifier(classification_model.ClassificationModel):
    """The stock model, with the same layers and checkpoints.

    Args:
      pooling: One of `place_head.POOLINGS`. With tiles, the last feature map never exists whole.
      takes_pixels: Whether uint8 images are raw pixels, which it normalizes.
      skips_padding: Whether to leave the grey that pads an image out of its average.
      skips_blank: Whether to leave blank places out of its pool.
      level: The level of our backbone that it reads. Later stages are neither run nor trained.
    """

    def __init__(
        self,
        backbone: tf_keras.Model,
        *args: Any,
        pooling: str = "average",
        takes_pixels: bool = False,
        skips_padding: bool = False,
        skips_blank: bool = False,
        level: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(backbone if level is None else backbone.up_to(level), *args, **kwargs)
        self._pooling, self._takes_pixels, self._level = pooling, takes_pixels, level
        self._skips_padding, self._skips_blank = skips_padding and pooling == "average", skips_blank
        if pooling != "average" and self._average() is None:
            raise InputError(
                f"task.model.pooling is {pooling}, but this backbone gives no map to pool. "
                "Remove it."
            )

    @property
    def backbone(self) -> tf_keras.Model:
        return self.layers[1]

    def get_config(self) -> dict[str, Any]:
        names = ("pooling", "takes_pixels", "skips_padding", "skips_blank", "level")
        own = {name: getattr(self, f"_{name}") for name in names}
        return {**super().get_config(), **own, "backbone": self.backbone}

    @tf_internals.unconverted
    def call(self, inputs: tf.Tensor, training: Any = None, mask: Any = None) -> tf.Tensor:
        head, average, tiling = self.head(), self._average(), self._tiling()
        norms = head.norms
        is_fixed = has_frozen_norms(self.backbone) or any(_sees_one_image(n, inputs) for n in norms)
        if tiling and norms and not is_fixed and (tf.is_tensor(training) or training):
            raise ValueError(LIVE_NORMS)
        counted = {"counted": self._count_places(inputs)} if self._skips_padding and average else {}
        norm_trains = False if is_fixed or tiling else training
        if self._skips_blank or self._pooling == place_head.BEST:
            x = self._places().pooled(inputs, training, norm_trains)
        elif tiling:
            steps = self._as_input, head.normalize
            x = tiling.pooled(inputs, training, self._pooling, *steps, norms, **counted)
        else:
            x = head.normalize(self._last_map(inputs, training), norm_trains)
            if self._pooling == "max":
                x = tf.reduce_max(x, _position_axes(x))
            elif counted:
                x = collectors.average_top_left(x, counted["counted"])
            elif average:
                x = average(x)
        return head.logits(x, training)

    def embed(self, images: tf.Tensor) -> tf.Tensor:
        """Returns the average of the backbone's last map."""
        if tiling := self._tiling():
            return tiling.pooled(images, False, "average", self._as_input)
        maps = self._last_map(images, False)
        return tf.reduce_mean(maps, _position_axes(maps))

    def find_evidence(self, images: tf.Tensor, label: tf.Tensor) -> tf.Tensor:
        """Returns the class's logit for each place of the last map, as if it were the only one."""
        return self._places().evidence(images, label)

    def head(self) -> place_head.PlaceHead:
        _, _, *middle, dropout, dense = self.layers
        norms = [each for each in middle if isinstance(each, tf_keras.layers.BatchNormalization)]
        return place_head.PlaceHead(self._pooling, norms, dropout, dense)

    def tiling(self) -> Tiling:
        """Returns the layers of our backbone, with the level that is read as the last."""
        return self.backbone.tiling(None if self._level is None else str(self._level))

    def _places(self) -> PlaceMaps:
        margins = self.tiling().last_margins if self._skips_blank else None
        return PlaceMaps(self.head(), self._last_map, self._tiling(), margins)

    def _last_map(self, images: tf.Tensor, training: Any) -> tf.Tensor:
        """Runs the backbone without tiles."""
        if self._level is None and not self._tiling():
            endpoints = self.backbone(self._as_input(images), training=training)
            return endpoints[max(endpoints)]
        tiling = self.tiling()
        return tiling.in_one_window(self._as_input(images), training, [tiling.last_level])[0]

    def _count_places(self, images: tf.Tensor) -> tf.Tensor:
        """Returns how many rows and columns of each last map start short of the padding."""
        level = max(map(int, self.backbone.output_specs)) if self._level is None else self._level
        corners = self._as_input(images[:, :: 2**level, :: 2**level])
        return tf.maximum(network_inputs.size_before_padding(corners), 1)

    def _average(self) -> Any:
        """Returns the stock head's pool, which it lacks if the backbone gives no map."""
        return next((each for each in self.layers[2:-2] if each not in self.head().norms), None)

    def _tiling(self) -> Tiling | None:
        has_tiles = isinstance(self.backbone, RevNet) and self.backbone.tile_size
        return self.tiling() if has_tiles and not keras_internals.is_inferring_shapes() else None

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
        is_stock = config.pooling == "average" and config.level is None
        if is_stock and not (config.add_head_batch_norm or takes_pixels):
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
            skips_blank=config.scans and config.skips_blank,
            level=config.level,
        )
        if self.task_config.freeze_backbone:
            model.backbone.trainable = False
        model(tf_keras.Input(config.input_size), training=False)  # Saving needs a first call.
        return model

    def build_inputs(
        self, params: Any, input_context: tf.distribute.InputContext | None = None
    ) -> tf.data.Dataset:
        model = self.task_config.model
        if model.scans:
            raise InputError(classification_rules.ONLY_OURS_SCANS)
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


def _position_axes(maps: tf.Tensor) -> list[int]:
    is_channels_first = tf_keras.backend.image_data_format() == "channels_first"
    return (
        [2, 3] if is_channels_first and maps.shape.rank == 4 else [*range(1, maps.shape.rank - 1)]
    )
