"""Runs a network forward on every window of an image that is not blank."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from official_revnet.modeling import convolving
from official_revnet.scanning import pools, reading, replicas
from official_revnet.scanning.cutting import Cutter, Piece

PIXELS = tf.TensorSpec([1, None, None, 3], tf.uint8)


@dataclasses.dataclass(frozen=True)
class Settings:
    """How images are scanned.

    Attributes:
      compiles: Whether to use XLA.
      threads: How many pieces are read at once. By default, one for each core.
      go_on: Called for each piece. It may raise, to stop.
    """

    cutter: Cutter
    skips_blank: bool = True
    compiles: bool = False
    threads: int | None = None
    go_on: Callable[[], None] = lambda: None

    def on_replicas(
        self, function: Callable[..., object], *specs: tf.TensorSpec
    ) -> replicas.OnReplicas:
        return replicas.OnReplicas(function, specs, self.cutter.is_usual if self.compiles else None)


class Scanned(NamedTuple):
    """The places that a window owns: whether each counts, and the network's maps for them."""

    window: Piece
    counted: np.ndarray
    maps: list[np.ndarray]


@dataclasses.dataclass
class Tally:
    """How many windows there were, and how many of them were run."""

    windows: int = 0
    run: int = 0

    @property
    def skipped_share(self) -> float:
        return 1 - self.run / self.windows if self.windows else 0.0


class Scanner:
    """Scans with `network`, which takes a batch of 8-bit pixels and returns maps.

    A map may be finer than the cutter's cells, by a power of two. Make it in the strategy's scope.
    """

    def __init__(
        self, network: Callable[[tf.Tensor], Iterable[tf.Tensor]], settings: Settings
    ) -> None:
        def forward(pixels: tf.Tensor) -> list[tf.Tensor]:
            with convolving.scanning():
                return list(network(pixels))

        self.settings, self._forward = settings, settings.on_replicas(forward, PIXELS)
        margins = settings.cutter.margins
        self._find_filled = reading.blank_finder(margins) if settings.skips_blank else None

    def scan(self, image: reading.View, tally: Tally) -> Iterator[Scanned]:
        """Yields at least one window, with at least one place that counts."""
        for (window, counted), maps in self._forward(self._filled_windows(image, tally)):
            yield Scanned(window, counted, [_owned(window, each) for each in maps])

    def pool(self, image: reading.View, pooling: str, tally: Tally) -> pools.Pool:
        """Returns the pool of the network's first map."""
        pool = pools.new(pooling)
        for window, counted, maps in self.scan(image, tally):
            pool.add(window, counted, maps[0])
        return pool

    def _filled_windows(
        self, image: reading.View, tally: Tally
    ) -> Iterator[tuple[tuple[Piece, np.ndarray], list[np.ndarray]]]:
        def read(window: Piece) -> tuple[Piece, np.ndarray, np.ndarray]:
            pixels, find = image.read(window.window), self._find_filled
            counted = find(pixels) if find else np.ones(window.map_size, bool)
            return window, counted[window.owned], pixels

        windows, before = self.settings.cutter.windows(image.size), tally.run
        with contextlib.closing(reading.ahead(read, windows, self.settings.threads)) as stream:
            for window, counted, pixels in stream:
                self.settings.go_on()
                tally.windows += 1
                if counted.any():
                    tally.run += 1
                    yield (window, counted), [pixels]
        if tally.run == before:  # A blank image is pooled over its first place.
            window, counted, pixels = read(windows[0])
            counted[0, 0], tally.run = True, before + 1
            yield (window, counted), [pixels]


def _owned(window: Piece, maps: np.ndarray) -> np.ndarray:
    finer = 2 ** int(np.ceil(np.log2(max(np.divide(maps.shape[:2], window.map_size)))))
    return maps[tuple(slice(each.start * finer, each.stop * finer) for each in window.owned)]
