"""A classifier's input pipeline that keeps images as 8-bit pixels, and holds few of them.

Model Garden's makes several float32 copies of each image, and parses one on every core. Here the
model normalizes the pixels, one tile at a time.
"""

import math
from typing import Any

import tensorflow as tf
from official.common import dataset_fn
from official.vision.dataloaders import (
    classification_input,
    input_reader,
    input_reader_factory,
    tfds_factory,
)
from official.vision.ops import preprocess_ops

from official_revnet.garden.tasks import label_checks
from official_revnet.images import network_inputs

# The augmentations that only Model Garden's pipeline has.
STOCK_AUGMENTATIONS = (
    "aug_type",
    "color_jitter",
    "mixup_and_cutmix",
    "random_erasing",
    "repeated_augment",
    "three_augment",
)
_MOST_THREADS, _BYTES_FOR_THREADS = 16, 2**27


def tile_size_of(model_config: Any) -> int | None:
    """Returns the `tile_size` in a `task.model` block, or None if it has no tiles."""
    backbone = model_config.backbone
    return (backbone.type == "revnet" and backbone.revnet.tile_size) or None


def keeps_size(model_config: Any) -> bool:
    """Says whether the classifier gets its images without any scaling."""
    return bool(model_config.get("pad_to_input_size") or model_config.get("scans"))


def takes_pixels(model_config: Any) -> bool:
    """Says whether the classifier normalizes 8-bit images by itself."""
    return bool(tile_size_of(model_config) or keeps_size(model_config))


def build_inputs(
    task_config: Any, params: Any, input_context: tf.distribute.InputContext | None
) -> tf.data.Dataset:
    """Returns batches of uint8 images and their labels. `params` is one of the data blocks."""
    model, fields = task_config.model, task_config.train_data
    keys = fields.image_field_key, fields.label_field_key
    if params.tfds_name:
        decoder = tfds_factory.get_classification_decoder(params.tfds_name)
    else:
        decoder = classification_input.Decoder(*keys, is_multilabel=fields.is_multilabel)

    def parse(example: dict[str, Any]) -> tuple[tf.Tensor, tf.Tensor]:
        image, label = (example[key] for key in keys)
        if image.dtype == tf.string:
            image = tf.io.decode_image(image, channels=3, expand_animations=False)
        label = tf.cast(getattr(label, "values", label), tf.int32)
        if fields.is_multilabel:
            label = tf.reduce_sum(tf.one_hot(label, model.num_classes), 0)
        return _fitted(tf.ensure_shape(image, [None, None, 3]), model, params), label

    reader = input_reader_factory.input_reader_generator(
        params,
        dataset_fn=dataset_fn.pick_dataset_fn(params.file_type),
        decoder_fn=decoder.decode,
        combine_fn=input_reader.create_combine_fn(params),
        parser_fn=parse,
    )
    # Each of the reader's parallel steps holds an image for every thread.
    options, fitting = tf.data.Options(), _BYTES_FOR_THREADS // math.prod(model.input_size)
    options.threading.private_threadpool_size = min(max(fitting, 1), _MOST_THREADS)
    return reader.read(input_context=input_context).with_options(options)


def _fitted(image: tf.Tensor, model: Any, params: Any) -> tf.Tensor:
    """Augments an image, and brings it to the input's size."""
    size = list(model.input_size[:2])
    if params.aug_crop and not model.pad_to_input_size:
        if params.is_training:
            image = preprocess_ops.random_crop_image(image, area_range=params.crop_area_range)
        else:
            image = preprocess_ops.center_crop_image(image, params.center_crop_fraction)
    if params.is_training and params.aug_rand_hflip:
        image = tf.image.random_flip_left_right(image)
    if not model.pad_to_input_size:
        return network_inputs.resized(
            tf.ensure_shape(image, [None, None, 3]), size, params.tf_resize_method
        )
    problem = (
        f"its height and width are {{}}, but task.model.input_size starts with {size}, and "
        "pad_to_input_size never scales an image down. Raise input_size."
    )
    own = tf.shape(image)[:2]
    with tf.control_dependencies([label_checks.require(tf.reduce_all(own <= size), problem, own)]):
        return tf.ensure_shape(network_inputs.padded(image, size), [*size, 3])
