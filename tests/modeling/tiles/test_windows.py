"""The overlap that is derived from the layers, and how windows share an image."""

import hypothesis
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies
from support import tiled

from official_revnet import RevNet
from official_revnet.modeling.tiles import windows


@hypothesis.settings(derandomize=True, max_examples=150, deadline=None, database=None)
@hypothesis.given(
    length=strategies.integers(1, 700),
    spare=strategies.integers(0, 200),
    level=strategies.integers(0, 4),
    before=strategies.integers(0, 4),
    after=strategies.integers(0, 4),
)
def test_each_output_has_one_owner_that_holds_its_margins(length, spare, level, before, after):
    margins = windows.Margins(2**level, before, after)
    cell, tile = margins.cell, margins.smallest_tile + spare
    axis = windows.Axis(length, tile, margins)
    assert axis.side <= min(tile, length) and axis.side % cell == length % cell
    assert (axis.count == 1) == (length <= tile)
    for stride in {1, cell}:
        owners = np.zeros(-(-length // stride), int)
        for index in range(axis.count):
            start = int(axis.start(tf.constant(index)))
            places = np.flatnonzero(axis.owned(tf.constant(index), stride))
            owners[start // stride + places] += 1
            assert start % cell == 0 and 0 <= start <= length - axis.side
            assert start == 0 or places[0] * stride >= before * cell
            is_last = start + axis.side == length
            assert is_last or (places[-1] + 1) * stride + after * cell <= axis.side
        assert (owners == 1).all()


@pytest.mark.parametrize(
    "options",
    [
        {"layout": "garden", "model_id": 56},
        {"layout": "paper", "model_id": 38, "stem": "cifar"},
        {"layout": "paper", "model_id": 56, "output_stride": 8},
        {"layout": "resnet", "stem_filters": 2, "output_stride": 8},
        {"layout": "rewired", "stem_filters": 2, "bottleneck_filters": [2, 2, 2]},
    ],
)
def test_the_margins_are_the_least_that_hold_what_one_output_sees(options):
    repeats = [1, 4, 1] if options["layout"] == "rewired" else [2, 1, 1]
    model = RevNet(
        filters=[2, 2, 2], block_repeats=repeats, backprop="store", dtype="float64", **options
    )
    for weight in model.weights:  # With no negative value, no ReLU hides a pixel.
        if weight.shape.rank > 1:
            weight.assign(tf.abs(weight) + 0.1)
    level, margins = model.tiling().last_level, model.tiling().margins()
    cell, middle = margins.cell, margins.overlap + 1
    before = after = 0
    for rest in (0, 1, cell - 1):
        length = 2 * middle * cell + rest
        rising = tf.range(1, length + 1, dtype=tf.float64)
        # A max pool passes the gradient to one pixel, which is its first or its last.
        for row in (rising, rising[::-1]):
            x = tf.tile(row[None, None, :, None], [1, 1, 1, 3])
            with tf.GradientTape() as tape:
                tape.watch(x)
                output = model(x)[level][0, 0, middle]
            seen = np.flatnonzero(tape.gradient(output, x)[0, 0, :, 0]) - middle * cell
            before, after = max(before, -seen[0]), max(after, seen[-1] + 1 - cell)
    assert (margins.before, margins.after) == (-(-before // cell), -(-after // cell))


def test_a_tile_that_is_too_small_is_refused_with_the_smallest_that_works():
    smallest = tiled.small().tiling().margins().smallest_tile
    with pytest.raises(ValueError, match=f"smallest tile_size that works is {smallest}\\."):
        tiled.small(tile_size=smallest - 1)
    model, x = tiled.small(tile_size=smallest), tiled.images(1, 20, smallest + 24)
    outputs = model(x)
    model.set_tile_size(None)
    assert tiled.worst_error(outputs, model(x)) < 1e-5
