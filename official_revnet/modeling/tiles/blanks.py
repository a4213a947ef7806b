"""Finds the places of a feature map that see nothing: glass, a uniform border, or no-data.

A place is blank if all that it sees is one colour, but for noise. The noise is measured where it is
least, in the quietest cell of that patch, so on a clean background a single pixel that is two grey
levels off makes the place count. Nothing is averaged over the patch, so no finding is too small.

The answer depends on that patch alone, and all sums are of whole numbers. So it is the same in any
window that owns the place, on any device, and in an export.
"""

from collections.abc import Callable

import tensorflow as tf

from official_revnet.modeling.tiles.windows import Margins, divide_up, sizes_of

# In grey levels, from a cell's darkest pixel to its brightest. More than this is a texture.
_MOST_NOISE = 10
# What noise alone adds over a whole patch: to single pixels, and to the means of small blocks, in
# which a faint finding shows sooner.
_NOISE_OF_PIXELS, _NOISE_OF_BLOCKS, _BLOCK = 3, 0.75, 4
_ROUNDING = 1
_BELOW_ALL = -1e6


def find_filled(pixels: tf.Tensor, margins: Margins) -> tf.Tensor:
    """Returns, for each place, whether it is not blank. `pixels` is a batch of 0 to 255."""
    cell, block = margins.cell, min(_BLOCK, margins.cell)
    pixels = _to_whole_cells(pixels, cell)
    means = _by_square(tf.cast(pixels, tf.float32), block, tf.reduce_sum) / block**2
    high, low, high_mean, low_mean = (
        tf.cast(_by_square(values, side, reduce), tf.float32)
        for values, side in ((pixels, cell), (means, cell // block))
        for reduce in (tf.reduce_max, tf.reduce_min)
    )
    by_cell = tf.concat([high, -low, high_mean, -low_mean, low - high], -1)
    high, minus_low, high_mean, minus_low_mean, minus_noise = tf.split(
        _most_within_reach(by_cell, margins), 5, -1
    )
    noise = -minus_noise
    stands_out = (
        (noise > _MOST_NOISE)
        | (high + minus_low > _NOISE_OF_PIXELS * noise + _ROUNDING)
        | (high_mean + minus_low_mean > tf.maximum(_NOISE_OF_BLOCKS * noise, _ROUNDING))
    )
    return tf.reduce_any(stands_out, -1)


def _to_whole_cells(pixels: tf.Tensor, cell: int) -> tf.Tensor:
    """Fills the last cells up from those before them, which adds no colour and keeps the noise."""
    for axis, length in enumerate(sizes_of(pixels)[1:3], 1):
        missing = divide_up(length, cell) * cell - length
        earlier = tf.maximum(length - cell + tf.range(missing), 0)
        pixels = tf.concat([pixels, tf.gather(pixels, earlier, axis=axis)], axis)
    return pixels


def _by_square(values: tf.Tensor, side: int, reduce: Callable[..., tf.Tensor]) -> tf.Tensor:
    """Reduces squares. Whole rows go first, which is many times faster."""
    batch, height, width, channels = sizes_of(values)
    rows = reduce(tf.reshape(values, [-1, side, width * channels]), 1)
    squares = reduce(tf.reshape(rows, [-1, side, channels]), 1)
    return tf.reshape(squares, [batch, height // side, width // side, channels])


def _most_within_reach(values: tf.Tensor, margins: Margins) -> tf.Tensor:
    around, side = [margins.before, margins.after], margins.overlap + 1
    padded = tf.pad(values, [[0, 0], around, around, [0, 0]], constant_values=_BELOW_ALL)
    return tf.nn.max_pool2d(tf.nn.max_pool2d(padded, (side, 1), 1, "VALID"), (1, side), 1, "VALID")
