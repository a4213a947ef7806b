"""Gives a detector or a segmenter an image in tiles, and reads the results as the whole image's."""

from collections.abc import Iterable, Iterator

from PIL import Image

from official_revnet.files import image_files
from official_revnet.garden.tasks import kinds
from official_revnet.garden.tiling import boxes, class_maps, grid
from official_revnet.serving import findings
from official_revnet.serving.findings import Outputs
from official_revnet.serving.interface import Interface


def lay_out(image: Image.Image, facts: Interface) -> grid.Grid:
    assert facts.tile_size
    return grid.Grid(image.size, grid.tile_shape(facts.tile_size, facts.input_size))


def cut(image: Image.Image, tiles: grid.Grid, facts: Interface) -> Iterator[Image.Image]:
    """Yields the tiles. A small image is padded, so that its objects keep their size."""
    colour = tuple(round(each) for each in (facts.mean * 3)[:3])
    for window in tiles.windows:
        yield image_files.cut_window(image, window[:2], tiles.tile, colour)


def merge(by_tile: Iterable[Outputs], tiles: grid.Grid, facts: Interface) -> Outputs:
    if facts.kind == kinds.DETECTOR:
        found = (findings.read_detections(each, facts, tiles.tile, 0) for each in by_tile)
        return {findings.MERGED: boxes.merge(tiles, found)}
    class_map = class_maps.ClassMap(tiles, len(facts.class_names))
    for outputs in by_tile:
        class_map.add(findings.logits_of_pixels(outputs, facts, tiles.tile))
    return {findings.MERGED: class_map.labels}
