"""Chooses among the ops that give a convolution the same result at different costs."""

import contextlib
import contextvars
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf
import tf_keras

from official_revnet.reversible.compat import tf_internals
from official_revnet.reversible.replay import passes

_FEATURES = {*np.show_config("dicts")["SIMD Extensions"].get("found", ())}
_IS_NARROW = "AVX2" in _FEATURES and "AVX512F" not in _FEATURES
_scans = contextvars.ContextVar("scans", default=False)


@contextlib.contextmanager
def scanning() -> Iterator[None]:
    """Marks a pass over one image that is neither differentiated nor exported."""
    token = _scans.set(True)
    try:
        with passes.forward_only():
            yield
    finally:
        _scans.reset(token)


def convolve(layer: tf_keras.layers.Conv2D, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Convolves as Keras's `convolution_op` does, but leaves any dilation to XLA or oneDNN.

    Keras dilates by padding and regrouping the image, which at DeepLab's rates makes it up to
    eleven times as large.
    """
    padding, rate = layer.padding.upper(), layer.dilation_rate
    if max(rate) == 1:
        return undilated(inputs, kernel, layer.strides, padding)
    if _can_dilate(inputs.dtype):
        return tf.nn.conv2d(inputs, kernel, layer.strides, padding, dilations=rate)
    return tf_keras.layers.Conv2D.convolution_op(layer, inputs, kernel)


def undilated(
    inputs: tf.Tensor, kernel: tf.Tensor, strides: Sequence[int], padding: str
) -> tf.Tensor:
    """Does what `tf.nn.conv2d` does.

    Without AVX-512, oneDNN takes twice as long for a batch of one as TensorFlow's own kernel. So a
    scan uses `Conv`, an op that oneDNN leaves alone, but that has no gradient.
    """
    scans_on_a_cpu = _scans.get() and passes.is_uncompiled_on_a_cpu()
    if scans_on_a_cpu and _IS_NARROW and _suits_onednn(inputs.dtype):
        steps = [1, *strides, 1]
        return tf.raw_ops.Conv(input=inputs, filter=kernel, strides=steps, padding=padding)
    return tf.nn.conv2d(inputs, kernel, strides, padding)


def _can_dilate(dtype: tf.DType) -> bool:
    """Says whether the kernels can dilate. A SavedModel's plain CPU ones lack the gradient."""
    return passes.is_compiled() or (_suits_onednn(dtype) and not tf_internals.in_save_context())


def _suits_onednn(dtype: tf.DType) -> bool:
    return tf_internals.uses_onednn() and dtype == tf.float32
