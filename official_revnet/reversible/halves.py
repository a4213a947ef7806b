"""The two streams as halves of one tensor, and the shapes that they must keep.

A stage keeps its streams for the backward pass, and the next stage keeps its input. So that these
are the same tensors, a split undoes the join before it without a copy, and so do their gradients.
"""

from collections.abc import Callable, Sequence

import tensorflow as tf

from official_revnet.reversible import errors
from official_revnet.reversible.compat import keras_internals, tf_internals
from official_revnet.reversible.replay import passes

# The attribute in which a joined tensor notes its axis and its streams.
_JOINED_FROM = "_revnet_joined_from"


def split(inputs: tf.Tensor, axis: int, name: str) -> list[tf.Tensor]:
    stream_channels(inputs.shape[axis], name)
    mask = keras_internals.get_mask(inputs)
    if streams := _streams_of(inputs, axis):
        streams = _with_gradient(
            streams, [inputs], lambda *grads: [_noting(tf.concat(grads, axis), grads, axis)]
        )
    return [keras_internals.with_mask(half, mask) for half in streams or tf.split(inputs, 2, axis)]


def join(streams: Sequence[tf.Tensor], axis: int, are_kept: bool) -> tf.Tensor:
    """Joins the streams. If they `are_kept` anyway, the result holds on to them for `split`."""
    joined = tf.concat(streams, axis)
    if are_kept:
        (joined,) = _with_gradient(
            [joined], streams, lambda grad: _streams_of(grad, axis) or tf.split(grad, 2, axis)
        )
        joined = _noting(joined, streams, axis)
    return keras_internals.with_mask(joined, keras_internals.get_mask(streams[0]))


def as_kept(tensor: tf.Tensor, axis: int) -> list[tf.Tensor]:
    """Returns the streams that a stage has joined into `tensor` and keeps, or else `[tensor]`."""
    return split(tensor, axis, "A stage") if _streams_of(tensor, axis) else [tensor]


def _noting(joined: tf.Tensor, streams: Sequence[tf.Tensor], axis: int) -> tf.Tensor:
    setattr(joined, _JOINED_FROM, (axis, list(streams)))
    return joined


def _streams_of(joined: tf.Tensor, axis: int) -> list[tf.Tensor] | None:
    own_axis, streams = getattr(joined, _JOINED_FROM, (None, None))
    return streams if own_axis == axis else None


def _with_gradient(
    outputs: Sequence[tf.Tensor],
    inputs: Sequence[tf.Tensor],
    gradient: Callable[..., Sequence[tf.Tensor]],
) -> list[tf.Tensor]:
    """Returns `outputs`, whose gradients now go to `inputs` alone, through `gradient`."""
    count = len(outputs)

    @tf.custom_gradient
    @tf_internals.unconverted
    def attach(*tensors: tf.Tensor) -> tuple[list[tf.Tensor], Callable[..., list]]:
        return list(tensors[:count]), lambda *grads: [*[None] * count, *gradient(*grads)]

    return attach(*outputs, *inputs)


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
