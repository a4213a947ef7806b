"""A class for each pixel.

The guess is the logits at the network's resolution, or from tiles the label of each pixel.
"""

from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

from official_revnet.errors import InputError
from official_revnet.images.drawing import Mark
from official_revnet.images.image_sources import Size, Window
from official_revnet.labels import base, examples, record_values
from official_revnet.labels.findings import Finding
from official_revnet.labels.interface import SEGMENTER, Interface
from official_revnet.labels.record_values import Values
from official_revnet.scoring import pixel_scores
from official_revnet.shapes import patches
from official_revnet.tiling.grid import Grid
from official_revnet.tiling.map_blending import MapBlender

_REGIONS = "image/segmentation/class/encoded"


class _Scorer(base.Scorer[np.ndarray, np.ndarray]):
    """Counts pixels as Model Garden's validation does: at the network's size, unless in tiles."""

    def add(self, truth: np.ndarray, guess: np.ndarray) -> base.Mistake | None:
        guess, ignored = _labels_of(guess), {examples.IGNORED_PIXEL, self._interface.ignored_label}
        true = _resized(truth, guess.shape[1::-1])
        pairs = pixel_scores.count_pairs(true, guess, len(self._names), ignored)
        self.confusion.counts.update(pairs)
        wrong = sum(count for pair, count in pairs.items() if pair[0] != pair[1]) / true.size
        return base.Mistake(wrong, f"{wrong:.1%} of the pixels are wrong") if wrong else None

    def scores(self) -> base.Scores:
        overall = pixel_scores.summarize(self.confusion.counts, len(self._names))
        rows = self.confusion.by_label().items()
        return base.Scores(overall, {x: row | {"iou": overall[f"iou/{x}"]} for x, row in rows})


class ClassMaps(base.LabelKind[np.ndarray, np.ndarray]):
    task, model, main_score = examples.SEMANTIC_SEGMENTATION, SEGMENTER, "mean_iou"
    scorer, class_scores = _Scorer, ("iou",)

    def encode(self, example: examples.Example, frame: base.Frame) -> base.Encoded:
        assert example.regions is not None
        regions = _resized(example.regions, frame.size)
        return base.Encoded({_REGIONS: [record_values.encode_png(regions)]}, _present(regions))

    def is_in(self, values: Values) -> bool:
        return _REGIONS in values

    def decode(self, values: Values, size: Size) -> np.ndarray:
        regions = record_values.decode_png(values[_REGIONS][0]) if self.is_in(values) else None
        if regions is None or regions.shape != size[::-1]:
            raise InputError("A record has no mask of its image's size. Write it again.")
        return regions

    def cut(self, truth: np.ndarray, window: Window) -> Values:
        left, top, right, bottom = window
        piece = np.full([bottom - top, right - left], examples.IGNORED_PIXEL, np.uint8)
        inside = truth[max(top, 0) : bottom, max(left, 0) : right]
        piece[max(-top, 0) :, max(-left, 0) :][: inside.shape[0], : inside.shape[1]] = inside
        return {_REGIONS: [record_values.encode_png(piece)]}

    def relabel(self, truth: np.ndarray, new_label: Callable[[int], int]) -> np.ndarray:
        table = np.full(256, examples.IGNORED_PIXEL, np.uint8)
        for label in _present(truth):
            table[label] = new_label(label)
        return np.asarray(Image.fromarray(truth).point(table.tolist()))

    def describe(self, truth: np.ndarray, names: Sequence[str]) -> tuple[list[Mark], str]:
        present = (label for label in _present(truth) if label < len(names))
        return [Mark(x, names[x], mask=patches.trimmed(truth == x)) for x in present], ""

    def read_outputs(self, outputs: base.Outputs, interface: Interface, size: Size) -> np.ndarray:
        if not interface.keeps_aspect or interface.rescaled_logits:
            return outputs["logits"]
        height, width = np.round(outputs["image_info"][2] * size[::-1]).astype(int)
        return outputs["logits"][:height, :width]

    def new_merger(self, grid: Grid, class_count: int) -> MapBlender:
        return MapBlender(grid, class_count)

    def list_findings(
        self, guess: np.ndarray, names: Sequence[str], size: Size, top_k: int, threshold: float
    ) -> list[Finding]:
        labels = _resized(_labels_of(guess), size)
        masks = {label: patches.trimmed(labels == label) for label in np.unique(labels).tolist()}
        shares = {label: int(mask.pixels.sum()) / labels.size for label, mask in masks.items()}
        found = (Finding(x, names[x], shares[x], patch=mask) for x, mask in masks.items())
        return sorted(found, key=lambda finding: -finding.score)


def _labels_of(guess: np.ndarray) -> np.ndarray:
    return guess.argmax(-1).astype(np.int32) if guess.ndim == 3 else guess


def _resized(labels: np.ndarray, size: Sequence[int]) -> np.ndarray:
    width, height = size
    if labels.shape == (height, width):
        return labels
    return np.asarray(Image.fromarray(labels).resize((width, height), Image.Resampling.NEAREST))


def _present(regions: np.ndarray) -> list[int]:
    return np.flatnonzero(Image.fromarray(regions).histogram()[: examples.IGNORED_PIXEL]).tolist()
