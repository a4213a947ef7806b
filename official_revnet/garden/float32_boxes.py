"""Keeps a detector's boxes and scores in float32 while its network runs in half precision.

bfloat16 would round a corner at 1,000 pixels to a multiple of 4, and in float16 the area of a box
of 256 pixels a side overflows. Some kinds of box suppression take neither type.
"""

from typing import Any

import tensorflow as tf
import tf_keras

from official_revnet.reversible.compat import keras_internals

# None of these has weights.
_BOX_LAYERS = ("roi_generator", "roi_sampler", "mask_sampler", "detection_generator")


def apply_to(model: tf_keras.Model) -> None:
    """Makes the layers of the model that handle boxes widen whatever they are given."""
    for layer in filter(None, tf.nest.flatten([getattr(model, x, None) for x in _BOX_LAYERS])):
        if layer.compute_dtype in ("float16", "bfloat16"):
            keras_internals.stop_casting_inputs(layer)
            keras_internals.wrap_calls(layer, _call_in_float32)


def _call_in_float32(call: Any, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = tf.nest.map_structure(_widened, (args, kwargs))
    return call(*args, **kwargs)


def _widened(value: Any) -> Any:
    is_half = tf.is_tensor(value) and value.dtype in (tf.float16, tf.bfloat16)
    return tf.cast(value, tf.float32) if is_half else value
