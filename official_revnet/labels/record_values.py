"""The features of a record of prepared data, as plain lists."""

import io
from typing import Any

import numpy as np
from PIL import Image

from official_revnet.images import image_files

# By feature name, a list of bytes, whole numbers or floats.
Values = dict[str, list[Any]]


def parse(record: bytes) -> Values:
    import tensorflow as tf  # `prepare` refuses bad input before it loads this.

    features = tf.train.Example.FromString(record).features.feature.items()
    kinds = ((name, x, x.WhichOneof("kind")) for name, x in features)
    return {name: list(getattr(x, kind).value) for name, x, kind in kinds if kind}


def serialize(values: Values) -> bytes:
    import tensorflow as tf  # Model Garden has a helper, but importing that takes a second more.

    example = tf.train.Example()
    for name, own in values.items():
        feature = example.features.feature[name]
        if isinstance(own[0], bytes):
            feature.bytes_list.value.extend(own)
        else:
            is_whole = isinstance(own[0], int | np.integer)
            (feature.int64_list if is_whole else feature.float_list).value.extend(own)
    return example.SerializeToString(deterministic=True)


def encode_png(labels: np.ndarray) -> bytes:
    return image_files.encode(Image.fromarray(labels.view(np.uint8)), is_lossless=True)


def decode_png(png: bytes) -> np.ndarray:
    return np.asarray(image_files.open_header(io.BytesIO(png)))
