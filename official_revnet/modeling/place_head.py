"""A classifier's head, as three steps: score each place, pool the scores, and give the logits.

With `average` and `max`, a place's scores are its normalized features, and the dense layer comes
after the pool. With `best` they are its logits, and a class gets the mean of its best few.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from official_revnet.modeling.tiles.windows import sizes_of

AVERAGE, MAX, BEST = POOLINGS = ("average", "max", "best")
# For each pool that takes maxima, of how many places it takes the mean.
PLACES_POOLED = {MAX: 1, BEST: 4}


@dataclasses.dataclass(frozen=True)
class PlaceHead:
    """The layers of Model Garden's head. `norms` has one or none."""

    pooling: str
    norms: Sequence[Any]
    dropout: Any
    dense: Any

    @property
    def layers_before_pool(self) -> list[Any]:
        return [*self.norms, self.dense] if self.pooling == BEST else [*self.norms]

    @property
    def width(self) -> int:
        """How many scores a place has."""
        return self.dense.kernel.shape[self.pooling == BEST]

    def normalize(self, maps: tf.Tensor, training: Any = False) -> tf.Tensor:
        return self.norms[0](maps, training=training) if self.norms else maps

    def scores(self, maps: tf.Tensor, training: Any = False) -> tf.Tensor:
        """Returns what is pooled, in float32."""
        if self.pooling == BEST:
            return self.evidence(maps, training)
        return tf.cast(self.normalize(maps, training), tf.float32)

    def evidence(self, maps: tf.Tensor, training: Any = False) -> tf.Tensor:
        """Returns each place's logits, as if it were the only one. Half precision would tie."""
        features = tf.cast(self.normalize(maps, training), tf.float32)
        kernel, bias = (tf.cast(x, tf.float32) for x in (self.dense.kernel, self.dense.bias))
        return tf.tensordot(features, kernel, 1) + bias

    def logits(self, pooled: tf.Tensor, training: Any = False) -> tf.Tensor:
        if self.pooling == BEST:
            return pooled
        return self.dense(self.dropout(pooled, training=training))


def pool(scores: tf.Tensor, pooling: str, counted: tf.Tensor | None = None) -> tf.Tensor:
    """Pools each image's places, or the `counted` ones. If there are none, its first one counts."""
    batch, *_, width = sizes_of(scores)
    scores = tf.reshape(scores, [batch, -1, width])
    weights = tf.ones_like(scores[..., :1])
    if counted is not None:
        weights = tf.cast(tf.reshape(counted, [batch, -1, 1]), scores.dtype)
        is_empty = 1 - tf.reduce_max(weights, 1, keepdims=True)
        weights = tf.concat([weights[:, :1] + is_empty, weights[:, 1:]], 1)
    count = tf.reduce_sum(weights, 1)
    if pooling == AVERAGE:
        return tf.reduce_sum(scores * weights, 1) / count
    scores = tf.where(weights > 0, scores, scores.dtype.min)
    if pooling == MAX:
        return tf.reduce_max(scores, 1)
    wanted = PLACES_POOLED[pooling]
    enough = tf.pad(scores, [[0, 0], [0, wanted], [0, 0]], constant_values=scores.dtype.min)
    best = tf.math.top_k(tf.transpose(enough, [0, 2, 1]), wanted).values
    is_real = tf.range(wanted, dtype=count.dtype) < count[..., None]
    return tf.reduce_sum(tf.where(is_real, best, 0.0), -1) / tf.minimum(count, wanted)
