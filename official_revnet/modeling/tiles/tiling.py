"""Our backbone's stem and stages, run one window at a time."""

import functools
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

    Images and maps are in the blueprint's `data_format`. The last map is that of `last_level`, by
    default the backbone's last.
    """

    def __init__(
        self,
        blueprint: Blueprint,
        stem: Stem,
        stages: Sequence[Stage],
        output_specs: Mapping[str, tf.TensorShape],
        last_level: str | None = None,
    ) -> None:
        self._options = blueprint.options
        self._layers: list[Any] = [stem, *stages]
        self._policy, self._axis = blueprint.policy, data_format.channel_axis(blueprint.data_format)
        self._channels = {level: shape[self._axis] for level, shape in output_specs.items()}
        # Of the dilated stages that share a level, the last gives its output.
        self._depths = {str(spec.level): place + 2 for place, spec in enumerate(blueprint.stages)}
        self.last_level = last_level or max(self._depths, key=int)

    def margins(self, levels: Collection[str] = ()) -> windows.Margins:
        """Returns the margins that these levels need, or all levels."""
        reaches = [reach := Reach()]
        for layer in self._layers:
            reaches.append(reach := layer.widen(reach))
        depths = (self._depths[level] for level in levels or self._depths)
        return windows.Margins.for_reaches([reaches[depth] for depth in depths])

    @property
    def last_margins(self) -> windows.Margins:
        return self.margins([self.last_level])

    def layers_for(self, levels: Collection[str]) -> list[Any]:
        """Returns the stem and the stages that these levels need."""
        return self._layers[: max(self._depths[level] for level in levels)]

    def in_one_window(
        self, images: tf.Tensor, training: Any, levels: Sequence[str]
    ) -> list[tf.Tensor]:
        """Returns the map of each level, without tiles. Later stages are not run."""
        outputs = [x := tf.cast(images, self._policy.compute_dtype)]
        for layer in self.layers_for(levels):
            outputs.append(x := layer(x, training=training))
        return [outputs[self._depths[level]] for level in levels]

    def feature_maps(
        self, images: tf.Tensor, training: Any, levels: Sequence[str], unread: Collection[str]
    ) -> dict[str, tf.Tensor]:
        """Returns the whole map of each level. An `unread` one is NaN, which a graph prunes."""
        read = [level for level in levels if level not in unread]
        whole = [self._collector(collectors.Whole, level) for level in read]
        trains = self._check_training(training)
        network = functools.partial(self.in_one_window, training=trains, levels=read)
        maps = dict(zip(read, self._run(images, network, read, whole), strict=True))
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
        level, trains = self.last_level, self._check_training(training)

        def network(pixels: tf.Tensor) -> list[tf.Tensor]:
            return [after(*self.in_one_window(before(pixels), trains, [level]))]

        collector = self._collector(collectors.POOLS[pooling], level, **settings)
        return self._run(images, network, [level], [collector], layers)[0]

    def mapped(
        self,
        images: tf.Tensor,
        training: Any,
        network: Callable[[tf.Tensor, bool], tf.Tensor],
        channels: int,
        layers: Sequence[tf_keras.layers.Layer] = (),
    ) -> tf.Tensor:
        """Returns the whole of a float32 map that `network` makes from the last one.

        Args:
          network: Takes a window's pixels and `training`. It may read the weights of `layers` too.
        """
        level, trains = self.last_level, self._check_training(training)
        whole = collectors.Whole(2 ** int(level), channels, tf.float32)
        (maps,) = self._run(images, lambda x: [network(x, trains)], [level], [whole], layers)
        return self._from_last(maps)

    def _run(
        self,
        images: tf.Tensor,
        network: Callable[[tf.Tensor], list[tf.Tensor]],
        levels: Sequence[str],
        wanted: Sequence[collectors.Collector],
        head: Sequence[tf_keras.layers.Layer] = (),
    ) -> list[tf.Tensor]:
        def function(pixels: tf.Tensor) -> list[tf.Tensor]:
            return [self._to_last(each) for each in network(self._from_last(pixels))]

        layers = self.layers_for(levels)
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
