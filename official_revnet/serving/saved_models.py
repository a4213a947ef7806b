"""Writes a SavedModel that plain TensorFlow can serve, and whose backbone can be fine-tuned."""

from pathlib import Path

import tensorflow as tf
import tf_keras

from official_revnet import errors
from official_revnet.labels.interface import FILE_NAME
from official_revnet.serving import scanning_models, signatures, trained

DEFAULT_SIGNATURE = tf.saved_model.DEFAULT_SERVING_SIGNATURE_DEF_KEY
INTERFACE_FILE = Path("assets.extra", FILE_NAME)


def write(model: trained.Trained, path: Path) -> None:
    tracer = signatures.Signatures(model, for_users=True)
    by_name = {name: tracer.trace(name) for name in signatures.NAMES}
    by_name[DEFAULT_SIGNATURE] = by_name[signatures.TENSORS]
    root = weights_only(model.module.model)
    root.backbone = _reusable(model.module.model.backbone)
    if model.interface.scan:
        scanning_models.add_functions(root, model.module.model, model.interface)
    elif model.interface.takes_pixels:
        root.embed, root.find_evidence = trained.trace_pixel_functions(model)
    if model.interface.cuts_tiles:
        root.in_any_tile = tracer.network
    try:
        tf.saved_model.save(root, str(path), by_name)
    except tf.errors.OpError as error:
        if full := errors.DISK_FULL.search(error.message):
            raise OSError(full[0]) from error
        raise
    (path / INTERFACE_FILE).parent.mkdir(exist_ok=True)
    (path / INTERFACE_FILE).write_text(model.interface.to_json(), encoding="utf-8")


def weights_only(model: tf_keras.Model) -> tf.train.Checkpoint:
    """Holds a model's variables. Saving the model itself would trace each layer many times."""
    return tf.train.Checkpoint(variables=list(model.variables))


def _reusable(backbone: tf_keras.Model) -> tf.train.Checkpoint:
    """Follows TensorFlow Hub's interface for reusable models."""
    images = tf.TensorSpec(backbone.input_shape, tf.float32)
    call = tf.function(lambda images, training=False: backbone(images, training=training))
    for training in (False, True):
        call.get_concrete_function(images, training)
    reusable = weights_only(backbone)
    reusable.__call__ = call
    reusable.trainable_variables = list(backbone.trainable_variables)
    penalty = tf.function(lambda: tf.add_n([0.0, *backbone.losses]), input_signature=[])
    reusable.regularization_losses = [penalty]
    return reusable
