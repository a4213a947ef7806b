"""Runs a `PlaceHead` on whole images in one graph, with or without tiles."""

import dataclasses
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from official_revnet.images import network_inputs
from official_revnet.modeling import place_head
from official_revnet.modeling.tiles import blanks
from official_revnet.modeling.tiles.tiling import Tiling
from official_revnet.modeling.tiles.windows import Margins


@dataclasses.dataclass(frozen=True)
class PlaceMaps:
    """A classifier, place by place.

    Attributes:
      last_map: Takes images or a window, and `training`. It runs the backbone without tiles.
      tiling: The backbone's, if it runs in tiles.
      blank_margins: If blank places are left out, the margins of the level that is read.
    """

    head: place_head.PlaceHead
    last_map: Callable[[tf.Tensor, Any], tf.Tensor]
    tiling: Tiling | None
    blank_margins: Margins | None

    def pooled(self, images: tf.Tensor, training: Any, norm_trains: Any) -> tf.Tensor:
        """Returns the pool. The map of scores exists whole, with a last channel for what counts."""
        head, margins = self.head, self.blank_margins

        def network(pixels: tf.Tensor, trains: Any) -> tf.Tensor:
            scores = head.scores(self.last_map(pixels, trains), norm_trains)
            if not margins:
                return scores
            filled = blanks.find_filled(network_inputs.as_pixels(pixels), margins)
            return tf.concat([scores, tf.cast(filled[..., None], scores.dtype)], -1)

        maps = self._whole(images, training, network, head.width + bool(margins))
        counted = tf.stop_gradient(maps[..., -1]) if margins else None
        return place_head.pool(maps[..., : head.width], head.pooling, counted)

    def evidence(self, images: tf.Tensor, label: tf.Tensor) -> tf.Tensor:
        def network(pixels: tf.Tensor, _: Any) -> tf.Tensor:
            return tf.gather(self.head.evidence(self.last_map(pixels, False)), [label], axis=-1)

        return self._whole(images, False, network, 1)[..., 0]

    def _whole(self, images: tf.Tensor, training: Any, network: Any, width: int) -> tf.Tensor:
        if not self.tiling:
            return network(images, training)
        return self.tiling.mapped(images, training, network, width, self.head.layers_before_pool)
