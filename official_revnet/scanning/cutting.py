"""Chooses the windows that cover an image, and the crops that cover some of its places.

Both follow the rules of `modeling.tiles.windows`: they lie inside the image and start on a cell,
and where padding depends on a size's parity, their side equals the image's modulo a cell. All
windows but the last of a row or a column are as large as the tile allows, whatever the image.
"""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from official_revnet.modeling.tiles.windows import Margins, divide_up
from official_revnet.shapes.windows import Size, Window

# A class's best places are mostly neighbours, which then share a crop.
_PLACES_ACROSS_A_CROP = 3


class Span(NamedTuple):
    """Along one axis, some pixels, and the places of the whole map that they give exactly."""

    pixels: range
    places: range


@dataclasses.dataclass(frozen=True)
class Piece:
    """A window or a crop."""

    rows: Span
    columns: Span
    cell: int

    @property
    def window(self) -> Window:
        rows, columns = self.rows.pixels, self.columns.pixels
        return columns.start, rows.start, columns.stop, rows.stop

    @property
    def area(self) -> int:
        return len(self.rows.pixels) * len(self.columns.pixels)

    @property
    def first_place(self) -> np.ndarray:
        """The row and the column, in the whole map, of the first place that it owns."""
        return np.array([self.rows.places.start, self.columns.places.start])

    @property
    def map_size(self) -> tuple[int, ...]:
        """The height and width of its own map."""
        return tuple(divide_up(len(span.pixels), self.cell) for span in (self.rows, self.columns))

    @property
    def owned(self) -> tuple[slice, ...]:
        """Where in its own map the places are that it owns."""
        pairs = ((x.places, x.pixels.start // self.cell) for x in (self.rows, self.columns))
        return tuple(slice(own.start - first, own.stop - first) for own, first in pairs)

    def in_cells_of(self, stride: int) -> "Piece":
        """Returns the same piece, with the places of a finer map."""
        finer = self.cell // stride
        rows, columns = (
            Span(
                pixels,
                range(own.start * finer, min(own.stop * finer, divide_up(pixels.stop, stride))),
            )
            for pixels, own in (self.rows, self.columns)
        )
        return Piece(rows, columns, stride)

    def owns(self, places: np.ndarray) -> np.ndarray:
        """Says that for each row and column in `places`."""
        ends = self.rows.places.stop, self.columns.places.stop
        return np.all((places >= self.first_place) & (places < ends), axis=1)


@dataclasses.dataclass(frozen=True)
class Cutter:
    """Cuts images for one network. Without a `tile_size`, an image is one window."""

    margins: Margins
    tile_size: int | None

    @property
    def crop_side(self) -> int:
        """The side of a crop, short of any pixels that its parity needs."""
        return (self._places_across_a_crop + self.margins.overlap) * self.margins.cell

    def map_size(self, size: Size) -> tuple[int, int]:
        """Returns the height and width of an image's whole map."""
        return divide_up(size[1], self.margins.cell), divide_up(size[0], self.margins.cell)

    def is_usual(self, shape: tuple[int, ...]) -> bool:
        """Says whether pieces of this height and width come from large images of any size."""
        window = (self.tile_size or 0) // self.margins.cell * self.margins.cell
        return shape[0] == shape[1] and shape[0] in (window, self.crop_side)

    def windows(self, size: Size) -> list[Piece]:
        """Returns pieces that own each place once, row by row."""
        pairs = itertools.product(self._spans(size[1]), self._spans(size[0]))
        return [Piece(rows, columns, self.margins.cell) for rows, columns in pairs]

    def cover(self, size: Size, places: np.ndarray) -> Iterator[tuple[Piece, np.ndarray]]:
        """Yields pieces, each with the indices of the `places` that are left to it.

        The places of one window get crops or that window, whichever has fewer pixels.
        """
        for window in self.windows(size):
            left = own = np.flatnonzero(window.owns(places))
            crops, area = [], 0
            while len(left) and area < window.area:
                crop = self._crop(size, places[left])
                is_in = crop.owns(places[left])
                crops.append((crop, left[is_in]))
                left, area = left[~is_in], area + crop.area
            yield from crops if area < window.area else [(window, own)]

    @property
    def _places_across_a_crop(self) -> int:
        """Fewer than usual if the crop would be larger than a tile."""
        if not self.tile_size:
            return _PLACES_ACROSS_A_CROP
        spare = (self.tile_size - self.margins.smallest_tile) // self.margins.cell
        return min(_PLACES_ACROSS_A_CROP, 1 + spare)

    def _spans(self, length: int) -> Iterator[Span]:
        cell, before, after = self.margins.cell, self.margins.before, self.margins.after
        tile, rest, start, first = self.tile_size or length, self._rest(length), 0, 0
        cells = (tile - rest) // cell
        while length - start * cell > tile:
            end = start + cells - after
            yield Span(range(start * cell, (start + cells) * cell + rest), range(first, end))
            start, first = end - before, end
        yield Span(range(start * cell, length), range(first, divide_up(length, cell)))

    def _crop(self, size: Size, places: np.ndarray) -> Piece:
        """Returns a crop that owns the first of the places, and those near it if it can."""
        across = self._places_across_a_crop
        near = places[(abs(places - places[0]) < across).all(-1)]
        corner = zip(size[::-1], near.min(0).tolist(), strict=True)
        rows, columns = (self._crop_span(length, first) for length, first in corner)
        return Piece(rows, columns, self.margins.cell)

    def _crop_span(self, length: int, first: int) -> Span:
        cell, side = self.margins.cell, self.crop_side + self._rest(length)
        start = max(first - self.margins.before, 0) * cell
        if start + side > length:  # It is moved back, and ends where the image does.
            start, side = max(length - side, 0) // cell * cell, length
        places = range(first, min(first + self._places_across_a_crop, divide_up(length, cell)))
        return Span(range(start, min(start + side, length)), places)

    def _rest(self, length: int) -> int:
        return length % self.margins.cell if self.margins.needs_parity else 0
