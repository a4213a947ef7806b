"""Puts a model's guess for an image together from its outputs for the tiles."""

from typing import Any

from official_revnet.labels import base, label_kinds
from official_revnet.labels.interface import Interface
from official_revnet.shapes.windows import Size
from official_revnet.tiling import grid


class TiledGuess:
    """Takes the outputs for each tile that `grid.cut` gives of an image of this size.

    Attributes:
      tiles_left: How many it has yet to be given.
    """

    def __init__(self, interface: Interface, size: Size) -> None:
        self._interface, self._kind = interface, label_kinds.of_model(interface)
        tiles = grid.Grid(size, grid.tile_shape(interface))
        self._tile, self.tiles_left = tiles.tile, len(tiles.windows)
        self._merger = self._kind.new_merger(tiles, len(interface.class_names))

    def add(self, outputs: base.Outputs) -> None:
        self._merger.add(self._kind.read_outputs(outputs, self._interface, self._tile))
        self.tiles_left -= 1

    def result(self) -> Any:
        return self._merger.result()
