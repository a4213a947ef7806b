"""A class for each pixel.

The guess is the logits at the network's resolution, or from tiles the label of each pixel.
"""

import collections
import math
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

from official_revnet.errors import InputError
from official_revnet.images.drawing import Mark
from official_revnet.labels import base, examples, large_files, record_values
from official_revnet.labels.findings import Finding
from official_revnet.labels.interface import SEGMENTER, Interface
from official_revnet.labels.record_values import Values
from official_revnet.scoring import pixel_scores
from official_revnet.shapes import lazy_arrays, windows
from official_revnet.shapes.lazy_arrays import Array
from official_revnet.shapes.windows import Size, Window
from official_revnet.tiling import grid
from official_revnet.tiling.grid import Grid
from official_revnet.tiling.map_blending import MapBlender

_REGIONS = "image/segmentation/class/encoded"


class _Scorer(base.Scorer[Array, Array]):
    """Counts pixels as Model Garden's validation does: at the network's size, unless in tiles."""

    def add(self, truth: Array, guess: Array) -> base.Result:
        guess, ignored = _labels_of(guess), {examples.IGNORED_PIXEL, self._interface.ignored_label}
        true = lazy_arrays.resized(truth, size := lazy_arrays.size_of(guess))
        cell, mistakes = grid.cell_shape(self._interface, size), []
        counts = collections.Counter[tuple[int, int]]()
        for window in windows.split(windows.whole(size), cell):
            index = windows.slices(window)
            pairs = pixel_scores.count_pairs(true[index], guess[index], len(self._names), ignored)
            counts.update(pairs)
            crop = windows.around(np.add(window[:2], window[2:]) / 2, cell, size)
            wrong = sum(count for pair, count in pairs.items() if pair[0] != pair[1])
            if share := wrong / math.prod(windows.size_of(crop)):
                caption = f"{share:.1%} of the pixels are wrong"
                mistakes.append(
                    base.Mistake(share, caption, crop if self._interface.cuts_tiles else None)
                )
        self.confusion.counts.update(counts)
        own = pixel_scores.summarize(counts, len(self._names))
        ious = {
            f"iou {name}": own[f"iou/{x}"] for name, x in base.unique_names(self._names).items()
        }
        return base.Result(
            {"pixels": counts.total(), "mean_iou": own["mean_iou"], **ious}, mistakes
        )

    def scores(self) -> base.Scores:
        overall = pixel_scores.summarize(self.confusion.counts, len(self._names))
        rows = self.confusion.by_label().items()
        return base.Scores(overall, {x: row | {"iou": overall[f"iou/{x}"]} for x, row in rows})


class ClassMaps(base.LabelKind[Array, Array]):
    task, model, main_score = examples.SEMANTIC_SEGMENTATION, SEGMENTER, "mean_iou"
    scorer, class_scores = _Scorer, ("iou",)

    def encode(self, example: examples.Example, frame: base.Frame) -> base.Encoded:
        assert example.regions is not None
        regions = lazy_arrays.resized(example.regions, frame.size)
        if frame.part:
            regions = lazy_arrays.cropped(regions, frame.part)
        present = sorted(_count_pixels(regions).keys() - {examples.IGNORED_PIXEL})
        if frame.is_for_tiles and windows.is_large(regions.shape):
            return base.Encoded({large_files.REGIONS: [regions]}, present)
        return base.Encoded({_REGIONS: [record_values.encode_png(regions[:, :])]}, present)

    def is_in(self, values: Values) -> bool:
        return _REGIONS in values or large_files.REGIONS in values

    def decode(self, values: Values, size: Size) -> Array:
        stored = values.get(large_files.REGIONS) or map(
            record_values.decode_png, values.get(_REGIONS, ())
        )
        if (regions := next(iter(stored), None)) is None or regions.shape != size[::-1]:
            raise InputError("A record has no mask of its image's size. Write it again.")
        return regions

    def cut(self, truth: Array, window: Window) -> Values:
        piece = np.full(windows.size_of(window)[::-1], examples.IGNORED_PIXEL, np.uint8)
        inside = windows.clipped(window, lazy_arrays.size_of(truth))
        own = windows.moved(inside, -window[0], -window[1])
        piece[windows.slices(own)] = truth[windows.slices(inside)]
        return {_REGIONS: [record_values.encode_png(piece)]}

    def shows_something(self, values: Values) -> bool:
        present = _count_pixels(record_values.decode_png(values[_REGIONS][0]))
        return bool(present.keys() - {0, examples.IGNORED_PIXEL})

    def relabel(self, truth: Array, new_label: Callable[[int], int]) -> Array:
        def change(labels: np.ndarray) -> np.ndarray:
            table = np.full(256, examples.IGNORED_PIXEL, np.uint8)
            for label in _count_pixels(labels).keys() - {examples.IGNORED_PIXEL}:
                table[label] = new_label(label)
            return np.asarray(Image.fromarray(labels).point(table.tolist()))

        return lazy_arrays.mapped(truth, change)

    def describe(self, truth: Array, names: Sequence[str]) -> tuple[list[Mark], str]:
        classes = enumerate(names[: examples.IGNORED_PIXEL])
        return [Mark(label, name, regions=truth) for label, name in classes], ""

    def read_outputs(self, outputs: base.Outputs, interface: Interface, size: Size) -> np.ndarray:
        if not interface.keeps_aspect or interface.rescaled_logits:
            return outputs["logits"]
        height, width = np.round(outputs["image_info"][2] * size[::-1]).astype(int)
        return outputs["logits"][:height, :width]

    def new_merger(self, tiles: Grid, class_count: int) -> MapBlender:
        return MapBlender(tiles, class_count)

    def list_findings(
        self, guess: Array, names: Sequence[str], size: Size, top_k: int, threshold: float
    ) -> list[Finding]:
        labels = lazy_arrays.resized(_labels_of(guess), size)
        counts, total = _count_pixels(labels).most_common(), math.prod(size)
        return [Finding(x, names[x], count / total, regions=labels) for x, count in counts]


def _labels_of(guess: Array) -> Array:
    if isinstance(guess, np.ndarray) and guess.ndim == 3:
        return guess.argmax(-1).astype(np.min_scalar_type(guess.shape[2] - 1))
    return guess


def _count_pixels(labels: Array) -> collections.Counter[int]:
    """Returns how many pixels have each label that any has."""
    counts = collections.Counter[int]()
    for _, part in lazy_arrays.parts(labels):
        own = Image.fromarray(part).histogram() if part.itemsize == 1 else np.bincount(part.ravel())
        counts.update({label: int(own[label]) for label in np.flatnonzero(own).tolist()})
    return counts
