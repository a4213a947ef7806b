"""Merges the boxes of an image's tiles, so that each object is reported once and whole.

Two tiles' boxes are compared only within the area that both tiles saw. There, a whole object and
its cut-off part look the same, while touching neighbours do not. Boxes that agree are views of one
object, which has at most one in each tile. The view that saw all of the object is kept. If none
did, the object is larger than the overlap, and its views are joined.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from pycocotools import mask as coco_masks

from official_revnet.shapes import patches
from official_revnet.shapes.objects import Detection, Detections
from official_revnet.shapes.windows import Window
from official_revnet.tiling.grid import Grid

_LEAST_AGREEMENT = 0.5
# A box that ends this near to a tile's edge, as a share of the tile, may have been cut by it.
_NEAR_AN_EDGE = 0.02
# A detector gives many faint, wild boxes. One that agrees with a sure box must neither stretch it,
# nor take the place of its sure match.
_LEAST_SHARE_OF_BEST_SCORE = 0.25


class _View(NamedTuple):
    """What one tile found of an object, in the image's pixels."""

    window: Window
    found: Detection


class BoxMerger:
    """Takes what was found in each of `grid.windows` in turn, in that window's own pixels."""

    def __init__(self, grid: Grid) -> None:
        self._grid, self._views, self._spans = grid, list[_View](), list[range]()
        self._limit, self._has_masks = 0, False

    def add(self, given: Detections) -> None:
        start = len(self._views)
        self._views += _in_image(given.found, self._grid.windows[len(self._spans)], self._grid)
        self._spans.append(range(start, len(self._views)))
        self._limit, self._has_masks = self._limit + given.limit, given.has_masks

    def result(self) -> Detections:
        """Returns the whole image's objects."""
        groups = _group(self._views, _agreements(self._views, self._spans, self._grid))
        objects = filter(None, (_best_of(each, self._grid) for each in groups))
        return Detections(sorted(objects, key=lambda x: -x.score), self._limit, self._has_masks)


def _in_image(found: Sequence[Detection], window: Window, grid: Grid) -> Iterator[_View]:
    (x, y, _, _), (width, height) = window, grid.size
    for each in found:
        left, top, right, bottom = each.box
        box = left + x, top + y, min(right + x, width), min(bottom + y, height)
        if box[2] > box[0] and box[3] > box[1]:  # Otherwise it lies in the padding.
            mask = each.mask and each.mask.moved(x, y, grid.size)
            yield _View(window, each._replace(box=box, mask=mask))


def _agreements(views: list[_View], spans: list[range], grid: Grid) -> list[tuple[int, int]]:
    """Returns the pairs of views that may be of one object, the likeliest first."""
    boxes = np.reshape([each.found.box for each in views], [-1, 4])
    labels, ranked = np.array([each.found.label for each in views]), []
    for pair in grid.overlapping_pairs():
        windows = np.array([grid.windows[tile] for tile in pair])
        start, end = windows[:, :2].max(0), windows[:, 2:].min(0)
        (rows, first), (columns, second) = (
            _parts_within(boxes, spans[x], start, end) for x in pair
        )
        if len(rows) and len(columns):
            ious = coco_masks.iou(first, second, [0] * len(second))
            agree = (ious >= _LEAST_AGREEMENT) & (labels[rows, None] == labels[columns])
            for row, column in np.argwhere(agree):
                own = int(rows[row]), int(columns[column])
                low, high = sorted(views[each].found.score for each in own)
                is_uneven = low < _LEAST_SHARE_OF_BEST_SCORE * high
                # Any two large objects fill a small corner alike, so a larger view decides a tie.
                area = first[row, 2:].prod()
                ranked.append((is_uneven, -round(ious[row, column], 4), -area, own))
    return [own for *_, own in sorted(ranked)]


def _parts_within(
    boxes: np.ndarray, span: range, start: np.ndarray, end: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns which of a tile's boxes reach into an area, and their corners and sizes there."""
    corners = np.maximum(boxes[span, :2], start)
    sizes = np.minimum(boxes[span, 2:], end) - corners
    reaching = np.flatnonzero((sizes > 0).all(1))
    return span.start + reaching, np.hstack([corners, sizes])[reaching]


def _group(views: list[_View], pairs: list[tuple[int, int]]) -> Iterator[list[_View]]:
    """Joins the pairs in turn, unless that would give an object two boxes of one tile."""
    groups = [{view.window: index} for index, view in enumerate(views)]
    for first, second in pairs:
        if groups[first].keys().isdisjoint(groups[second]):
            both = groups[first] | groups[second]
            for index in both.values():
                groups[index] = both
    for index, group in enumerate(groups):
        if index == min(group.values()):
            yield [views[each] for each in group.values()]


def _best_of(views: list[_View], grid: Grid) -> Detection | None:
    """Returns the object, or None for a cut-off part of what another tile saw whole."""
    score = max(each.found.score for each in views)
    views = [each for each in views if each.found.score >= _LEAST_SHARE_OF_BEST_SCORE * score]
    extent = _enclosing([each.found.box for each in views])
    seen, near = _enclosing([each.window for each in views]), _NEAR_AN_EDGE * min(grid.tile)
    if grid.clearance(extent, seen) < near <= grid.best_clearance(extent):
        return None
    clearest = max(views, key=lambda each: grid.clearance(extent, each.window))
    if grid.clearance(extent, clearest.window) > 0:
        return clearest.found
    masks = [each.found.mask for each in views if each.found.mask]
    return Detection(clearest.found.label, score, extent, patches.joined(masks) if masks else None)


def _enclosing(boxes: Sequence[Sequence[float]]) -> tuple[float, ...]:
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    return min(lefts), min(tops), max(rights), max(bottoms)
