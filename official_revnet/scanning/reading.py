"""Reads the pieces of an image on several threads, ahead of the device that runs them."""

import collections
import dataclasses
import functools
import os
from collections.abc import Callable, Generator, Iterable
from concurrent import futures
from typing import TypeVar

import numpy as np
import tensorflow as tf
from PIL import Image

from official_revnet.images.image_sources import ImageSource
from official_revnet.modeling.tiles import blanks
from official_revnet.modeling.tiles.windows import Margins, divide_up
from official_revnet.shapes.windows import Size, Window

Item = TypeVar("Item")
Result = TypeVar("Result")
_MOST_THREADS = 16
# The first two mirror, and the others turn too.
MIRRORINGS, ORIENTATIONS = 2, 8
_CHANGES = (
    Image.Transpose.FLIP_LEFT_RIGHT,
    Image.Transpose.FLIP_TOP_BOTTOM,
    Image.Transpose.TRANSPOSE,
)


@dataclasses.dataclass(frozen=True)
class View:
    """An image in one of its orientations, as arrays.

    Attributes:
      orientation: Its bits mirror the columns, mirror the rows, and swap rows and columns.
    """

    image: ImageSource
    orientation: int = 0

    @property
    def size(self) -> Size:
        width, height = self.image.size
        return (height, width) if self.orientation & 4 else (width, height)

    def read(self, window: Window) -> np.ndarray:
        left, top, right, bottom = window
        width, height = self.image.size
        if self.orientation & 4:
            left, top, right, bottom = top, left, bottom, right
        if self.orientation & 1:
            left, right = width - right, width - left
        if self.orientation & 2:
            top, bottom = height - bottom, height - top
        part = self.image.read((left, top, right, bottom))
        for bit, change in zip((1, 2, 4), _CHANGES, strict=True):
            part = part.transpose(change) if self.orientation & bit else part
        return np.asarray(part)


def ahead(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int | None = None
) -> Generator[Result, None, None]:
    """Yields the result for each item in order, while one more is made on each thread."""
    threads = threads or min(os.cpu_count() or 1, _MOST_THREADS)
    waiting: collections.deque[futures.Future[Result]] = collections.deque()
    with futures.ThreadPoolExecutor(threads) as pool:
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


@functools.cache
def blank_finder(margins: Margins) -> Callable[[np.ndarray], np.ndarray]:
    """Returns a function that says, on the host, which places of a window are not blank."""

    def find(pixels: tf.Tensor) -> tf.Tensor:
        with tf.device("CPU:0"):
            return blanks.find_filled(pixels[None], margins)[0]

    spec = tf.TensorSpec([None, None, 3], tf.uint8)
    traced = tf.function(find, autograph=False).get_concrete_function(spec)

    def find_quickly(pixels: np.ndarray) -> np.ndarray:
        if (pixels[0] == pixels[0, 0]).all() and (pixels == pixels[0]).all():  # As no-data is.
            return np.zeros([divide_up(side, margins.cell) for side in pixels.shape[:2]], bool)
        return traced(on_host(pixels)).numpy()

    return find_quickly


def on_host(values: np.ndarray) -> tf.Tensor:
    with tf.device("CPU:0"):
        return tf.constant(values)
