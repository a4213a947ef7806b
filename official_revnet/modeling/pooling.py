"""The stem's 3x3, stride-2 max pooling, for `channels_last` images."""

import itertools
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from official_revnet.modeling.reach import Reach
from official_revnet.reversible.compat import tf_internals
from official_revnet.reversible.replay import passes

_SIZE, _STRIDE = 3, 2


def max_pool(images: tf.Tensor, symmetric: bool = False) -> tf.Tensor:
    """Pools. Under XLA, a replay avoids the stock gradient, which keeps a tensor of zeros.

    `symmetric` pads all sides alike, as PyTorch does, and is for images that a ReLU has made.
    """
    if passes.is_compiled() and passes.is_replaying():
        return with_gathered_gradient(images, symmetric)
    return _pooled(images, symmetric)


def widen(reach: Reach, symmetric: bool) -> Reach:
    """Returns the reach after the pooling."""
    return reach.through(_SIZE, _STRIDE, symmetric)


def with_gathered_gradient(images: tf.Tensor, symmetric: bool = False) -> tf.Tensor:
    @tf.custom_gradient
    @tf_internals.unconverted
    def pool(images: tf.Tensor) -> tuple[tf.Tensor, Callable[..., tf.Tensor]]:
        def gradient(grad: tf.Tensor) -> tf.Tensor:
            height, width = tf.unstack(tf.shape(images)[1:3])
            top, left = (1, 1) if symmetric else (height % 2, width % 2)
            padding = [[0, 0], [top, 1], [left, 1], [0, 0]]
            winners = _winners(tf.pad(images, padding, constant_values=-np.inf))
            spread = _to_winners(grad, winners)[:, top : top + height, left : left + width]
            return tf.ensure_shape(spread, images.shape)

        return _pooled(images, symmetric), gradient

    return pool(images)


def _pooled(images: tf.Tensor, symmetric: bool) -> tf.Tensor:
    if not symmetric:
        return tf.nn.max_pool2d(images, _SIZE, _STRIDE, "SAME")
    padded = tf.pad(images, [[0, 0], [1, 1], [1, 1], [0, 0]])
    return tf.nn.max_pool2d(padded, _SIZE, _STRIDE, "VALID")


def _winners(padded: tf.Tensor) -> tf.Tensor:
    """Returns each window's first largest element, numbered row by row from 1."""
    spans = [slice(start, start + 1 - _SIZE or None, _STRIDE) for start in range(_SIZE)]
    best, *others = (padded[:, rows, columns] for rows, columns in itertools.product(spans, spans))
    winners = tf.ones_like(best, tf.int8)
    for number, values in enumerate(others, 2):
        winners = tf.where(values > best, tf.constant(number, tf.int8), winners)
        best = tf.maximum(best, values)
    return winners


def _to_winners(grad: tf.Tensor, winners: tf.Tensor) -> tf.Tensor:
    """Builds the padded images' gradient from 2x2 tiles. Four windows overlap each tile."""
    numbers = np.full([2 * _STRIDE] * 2, -1, np.int8)
    numbers[:_SIZE, :_SIZE] = np.arange(1, _SIZE**2 + 1).reshape(_SIZE, _SIZE)
    tiles = tf.zeros([], grad.dtype)
    for down, right in itertools.product(range(2), repeat=2):
        shift = [[0, 0], [down, 1 - down], [right, 1 - right], [0, 0]]
        values, winner = (tf.pad(each, shift)[:, :, None, :, None] for each in (grad, winners))
        covered = numbers[_STRIDE * down :, _STRIDE * right :][:_STRIDE, None, :_STRIDE, None]
        tiles += tf.where(winner == covered, values, tf.zeros([], grad.dtype))
    batch, rows, _, columns, _, channels = tf.unstack(tf.shape(tiles))
    return tf.reshape(tiles, [batch, _STRIDE * rows, _STRIDE * columns, channels])
