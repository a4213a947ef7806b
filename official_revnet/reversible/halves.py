"""The two streams as halves of one tensor, and the shapes that they must keep."""

from collections.abc import Sequence

import tensorflow as tf

from official_revnet.reversible import errors
from official_revnet.reversible.compat import keras_internals, tf_internals
from official_revnet.reversible.replay import passes


def split(inputs: tf.Tensor, axis: int, name: str) -> list[tf.Tensor]:
    stream_channels(inputs.shape[axis], name)
    mask = keras_internals.get_mask(inputs)
    return [keras_internals.with_mask(half, mask) for half in tf.split(inputs, 2, axis)]


def join(streams: Sequence[tf.Tensor], axis: int) -> tf.Tensor:
    return keras_internals.with_mask(tf.concat(streams, axis), keras_internals.get_mask(streams[0]))


def stream_channels(channels: int | None, name: str) -> int:
    if channels is None or channels % 2:
        raise ValueError(
            f"{name} splits its input into two streams, so it needs a known, even number of "
            f"channels, not {channels}. Put a layer of even width before it."
        )
    return channels // 2


def shaped_like(stream: tf.Tensor, residual: tf.Tensor, name: str) -> tf.Tensor:
    """Refuses a residual that the addition would broadcast."""
    fix = (
        "A reversible step must keep the shape. Change shapes between blocks, or in the F of a "
        "ReversibleLayer."
    )
    if not residual.shape.is_compatible_with(stream.shape):
        raise ValueError(
            f"{name} returned shape {residual.shape} for a stream of shape {stream.shape}. {fix}"
        )
    if stream.shape.is_fully_defined() and residual.shape.is_fully_defined():
        return residual
    if passes.is_compiled() or tf_internals.in_save_context():
        return tf.reshape(residual, tf.shape(stream))
    same = tf.reduce_all(tf.shape(residual) == tf.shape(stream))
    return errors.require(same, f"{name} changed the shape of its input. {fix}", [residual])[0]
