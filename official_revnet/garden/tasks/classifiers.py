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
from official.vision.modeling import backbones, classification_model
from official.vision.tasks import image_classification

from official_revnet.modeling.backbone import RevNet


@tf_keras.utils.register_keras_serializable(package="official_revnet")
class Classifier(classification_model.ClassificationModel):
    """The stock model with `add_head_batch_norm`. It has the same layers and checkpoints."""

    def call(self, inputs: tf.Tensor, training: Any = None, mask: Any = None) -> tf.Tensor:
        _, backbone, norm, *rest = self.layers
        if not (has_frozen_norms(backbone) or _sees_one_image(norm, inputs)):
            return super().call(inputs, training=training, mask=mask)
        endpoints = backbone(inputs, training=training)
        x = norm(endpoints[max(endpoints)], training=False)
        for layer in rest:
            x = layer(x, training=training)
        return x


class ClassificationTask(image_classification.ImageClassificationTask):
    """Takes the stock task's place, and builds a `Classifier` where the head has a norm."""

    def build_model(self) -> tf_keras.Model:
        config, decay = self.task_config.model, self.task_config.losses.l2_weight_decay
        if not config.add_head_batch_norm:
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
            add_head_batch_norm=True,
            use_sync_bn=norms.use_sync_bn,
            norm_momentum=norms.norm_momentum,
            norm_epsilon=norms.norm_epsilon,
        )
        if self.task_config.freeze_backbone:
            model.backbone.trainable = False
        model(tf_keras.Input(config.input_size), training=False)  # Saving needs a first call.
        return model

    def _backbone_config(self) -> Any:
        """Returns the `backbone:` block, with published norms frozen if they would see one image.

        That is for Model Garden's own trainer. Ours has settled it, and names no weights here.
        """
        model, batch = self.task_config.model, self.task_config.train_data.global_batch_size
        revnet = model.backbone.revnet if model.backbone.type == "revnet" else None
        replicas = tf.distribute.get_strategy().num_replicas_in_sync
        seen = batch if model.norm_activation.use_sync_bn else batch // replicas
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
