"""Sizes and windows, in an image's pixels."""

import math
from collections.abc import Iterator, Sequence

# Width and height.
Size = tuple[int, int]
# Left, top, right and bottom.
Window = tuple[int, int, int, int]

# An image or a class map with more pixels stays in a file, where it can.
MOST_PIXELS_HELD = 2**25


def is_large(size: Sequence[int]) -> bool:
    return math.prod(size) > MOST_PIXELS_HELD


def whole(size: Size) -> Window:
    return 0, 0, *size


def size_of(window: Window) -> Size:
    return window[2] - window[0], window[3] - window[1]


def slices(window: Window) -> tuple[slice, slice]:
    """Returns the index of a window's rows and columns."""
    return slice(window[1], window[3]), slice(window[0], window[2])


def moved(window: Window, across: int, down: int) -> Window:
    return window[0] + across, window[1] + down, window[2] + across, window[3] + down


def clipped(window: Window, size: Size) -> Window:
    return max(window[0], 0), max(window[1], 0), min(window[2], size[0]), min(window[3], size[1])


def from_shares(shares: Sequence[float], size: Size) -> Window:
    left, top, right, bottom = (round(x * side) for x, side in zip(shares, size * 2, strict=True))
    return left, top, right, bottom


def around(centre: Sequence[float], wanted: Size, size: Size) -> Window:
    """Returns a window of the `wanted` size that is as near to a place as an image allows."""
    left, top = (max(min(round(centre[x] - wanted[x] / 2), size[x] - wanted[x]), 0) for x in (0, 1))
    return clipped((left, top, left + wanted[0], top + wanted[1]), size)


def split(window: Window, block: Size) -> Iterator[Window]:
    """Yields the blocks that fill a window, row by row. The last ones may be smaller."""
    left, top, right, bottom = window
    for y in range(top, bottom, block[1]):
        for x in range(left, right, block[0]):
            yield x, y, min(x + block[0], right), min(y + block[1], bottom)
