"""Our backbone's stem and stages, run one window at a time."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import tensorflow as tf
import tf_keras

from official_revnet.modeling import data_format
from official_revnet.modeling.families import Blueprint
from official_revnet.modeling.reach import Reach
from official_revnet.modeling.stages import Stage
from official_revnet.modeling.stem import Stem
from official_revnet.modeling.tiles import collectors, loops, windows

MapFunction = Callable[[tf.Tensor], tf.Tensor]
LIVE_NORMS = (
    "With tile_size, the norms cannot use batch statistics: each tile would have others. Set "
    "bn_trainable to false, and start from trained weights."
)


class Tiling:
    """Gives the outputs and gradients of whole images, in the memory of one window.

    Images and maps are in the blueprint's `data_format`.
    """

    def __init__(
        self,
        blueprint: Blueprint,
        stem: Stem,
        stages: Sequence[Stage],
        output_specs: Mapping[str, tf.TensorShape],
    ) -> None:
        self._options = blueprint.options
        self._layers: list[Any] = [stem, *stages]
        self._policy, self._axis = blueprint.policy, data_format.channel_axis(blueprint.data_format)
        self._channels = {level: shape[self._axis] for level, shape in output_specs.items()}
        # Of the dilated stages that share a level, the last gives its output.
        self._depths = {str(spec.level): place + 2 for place, spec in enumerate(blueprint.stages)}
        self.last_level = max(self._depths, key=int)

    def margins(self, levels: Collection[str] = ()) -> windows.Margins:
        """Returns the margins that these levels need, or all levels."""
        reaches = [reach := Reach()]
        for layer in self._layers:
            reaches.append(reach := layer.widen(reach))
        depths = (self._depths[level] for level in levels or self._depths)
        return windows.Margins.for_reaches([reaches[depth] for depth in depths])

    def feature_maps(
        self, images: tf.Tensor, training: Any, levels: Sequence[str], unread: Collection[str]
    ) -> dict[str, tf.Tensor]:
        """Returns the whole map of each level. An `unread` one is NaN, which a graph prunes."""
        read = [level for level in levels if level not in unread]
        whole = [self._collector(collectors.Whole, level) for level in read]
        maps = dict(zip(read, self._run(images, training, read, whole), strict=True))
        for level in set(levels) - set(read):
            batch, *size, _ = windows.sizes_of(self._to_last(images))
            size = [windows.divide_up(each, 2 ** int(level)) for each in size]
            nan = tf.constant(float("nan"), self._policy.compute_dtype)
            maps[level] = tf.fill([batch, *size, self._channels[level]], nan)
        return {level: self._from_last(maps[level]) for level in levels}

    def pooled(
        self,
        images: tf.Tensor,
        training: Any,
        pooling: str,
        before: MapFunction = tf.identity,
        after: MapFunction = tf.identity,
        layers: Sequence[tf_keras.layers.Layer] = (),
        **settings: Any,
    ) -> tf.Tensor:
        """Returns the last map's pool, `[batch, channels]`, though that map never exists whole.

        Args:
          before, after: Are applied to a window's pixels, and to its last map. They must treat
            each position by itself, and keep the number of channels.
          layers: Those whose weights `after` reads.
          settings: Further fields of the pool's collector.
        """
        collector = self._collector(collectors.POOLS[pooling], self.last_level, **settings)
        return self._run(images, training, [self.last_level], [collector], before, after, layers)[0]

    def mapped(
        self, images: tf.Tensor, channels: int, before: MapFunction, after: MapFunction
    ) -> tf.Tensor:
        """Returns `after` of the last map, which has so many `channels`. It is for inference."""
        stride, dtype = 2 ** int(self.last_level), tf.as_dtype(self._policy.compute_dtype)
        collector = collectors.Whole(stride, channels, dtype)
        (maps,) = self._run(images, False, [self.last_level], [collector], before, after)
        return self._from_last(maps)

    def _run(
        self,
        images: tf.Tensor,
        training: Any,
        levels: Sequence[str],
        wanted: Sequence[collectors.Collector],
        before: MapFunction = tf.identity,
        after: MapFunction = tf.identity,
        head: Sequence[tf_keras.layers.Layer] = (),
    ) -> list[tf.Tensor]:
        layers = self._layers[: max(self._depths[level] for level in levels)]
        trains = self._check_training(training)

        def function(pixels: tf.Tensor) -> list[tf.Tensor]:
            outputs = [x := tf.cast(before(self._from_last(pixels)), self._policy.compute_dtype)]
            for layer in layers:
                outputs.append(x := layer(x, training=trains))
            return [self._to_last(after(outputs[self._depths[level]])) for level in levels]

        trained = [weight for layer in (*layers, *head) for weight in layer.trainable_weights]
        frozen = [weight for layer in (*layers, *head) for weight in layer.non_trainable_weights]
        images = self._to_last(tf.ensure_shape(images, [None] * 4))
        grid = windows.Grid(images, self._options.tile_size or 0, self.margins(levels))
        return loops.run(loops.Network(function, wanted, trained, frozen), images, grid)

    def _check_training(self, training: Any) -> bool:
        """Refuses live norms. Returns the `training` to give the layers, now and in the replay."""
        if not self._options.bn_trainable:
            return training is True  # That only makes the stem's replay leaner.
        if (tf.is_tensor(training) or training) and any(each.trainable for each in self._layers):
            raise ValueError(LIVE_NORMS)
        return False

    def _collector(
        self, kind: type[collectors.Collector], level: str, **settings: Any
    ) -> collectors.Collector:
        dtype = tf.as_dtype(self._policy.compute_dtype)
        return kind(2 ** int(level), self._channels[level], dtype, **settings)

    def _to_last(self, maps: tf.Tensor) -> tf.Tensor:
        return maps if self._axis == -1 else tf.transpose(maps, [0, 2, 3, 1])

    def _from_last(self, maps: tf.Tensor) -> tf.Tensor:
        return maps if self._axis == -1 else tf.transpose(maps, [0, 3, 1, 2])
