"""Reads images and raw outputs as the commands do."""

import tensorflow as tf

from official_revnet.images import image_sources


def read(given, pixels=None):
    return image_sources.open_source(given, pixels, print).read()


def outputs(predictor, image):
    """Model Garden's, for one PIL image."""
    return next(predictor.outputs_of([(None, image_sources.Decoded(image))]))[1]


def record_of(encoded):
    feature = tf.train.Feature(bytes_list=tf.train.BytesList(value=[encoded]))
    features = tf.train.Features(feature={"image/encoded": feature})
    return tf.train.Example(features=features).SerializeToString()
