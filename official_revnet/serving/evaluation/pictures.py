"""Draws the confusion matrix, a classifier's curves, and the sheet of the worst mistakes."""

import heapq
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from PIL import Image
from sklearn import metrics

from official_revnet.images import drawing, fonts
from official_revnet.labels.base import Mistake
from official_revnet.labels.label_kinds import Annotated
from official_revnet.scoring.confusion import Confusion

_MISTAKES_SHOWN, _CLASSES_SHOWN, _CURVES_SHOWN = 16, 24, 10


class WorstMistakes:
    """Keeps small pictures of the worst few. Boxes and masks get two: the truth, and the guess."""

    def __init__(self, class_names: Sequence[str], threshold: float) -> None:
        self._names, self._threshold, self._order = class_names, threshold, itertools.count()
        self._heap: list[tuple[float, int, list[tuple[Image.Image, str]]]] = []

    def add(self, one: Annotated, guess: Any, mistakes: Sequence[Mistake]) -> None:
        marks: list[list[drawing.Mark]] = []
        for mistake in heapq.nlargest(_MISTAKES_SHOWN, mistakes, lambda x: x.badness):
            if len(self._heap) == _MISTAKES_SHOWN and mistake.badness <= self._heap[0][0]:
                return
            marks = marks or self._list_marks(one, guess)
            captions = ["the truth", f"{mistake.caption}\n{one.name[-40:]}"][-len(marks) :]
            pictures = (drawing.thumbnail(one.image, each, mistake.crop) for each in marks)
            drawn = [*zip(pictures, captions, strict=True)]
            heapq.heappush(self._heap, (mistake.badness, next(self._order), drawn))
            if len(self._heap) > _MISTAKES_SHOWN:
                heapq.heappop(self._heap)

    def save(self, path: Path) -> None:
        drawn = [each for *_, own in sorted(self._heap, reverse=True) for each in own]
        blank = (Image.new("RGB", (1, 1), "white"), "There are no mistakes.")
        drawing.sheet(drawn or [blank]).save(path, quality=90, subsampling=0)

    def _list_marks(self, one: Annotated, guess: Any) -> list[list[drawing.Mark]]:
        """Returns the marks of each picture."""
        true = one.kind.describe(one.truth, self._names)[0]
        if not one.kind.has_places:
            return [true]
        found = one.kind.list_findings(guess, self._names, one.image.size, 1, self._threshold)
        return [true, [each.as_mark() for each in found]]


def save_matrix(confusion: Confusion, class_names: Sequence[str], path: Path) -> None:
    """Draws the matrix. Each cell has its count, and is shaded by its share of the row."""
    labels, matrix = confusion.most_confused(_CLASSES_SHOWN)
    figure = Figure(figsize=(4 + 0.35 * len(labels),) * 2, layout="constrained")
    axes = figure.subplots()
    shares = matrix / np.maximum(matrix.sum(1, keepdims=True), 1)
    font_files, names = zip(*(fonts.find_file(class_names[x]) for x in labels), strict=True)
    display = metrics.ConfusionMatrixDisplay(shares, display_labels=names)
    display.plot(ax=axes, cmap="Blues", xticks_rotation=90, colorbar=False, include_values=False)
    ticks = [*axes.get_xticklabels(), *axes.get_yticklabels()]
    for tick, file in zip(ticks, font_files * 2, strict=True):
        tick.set(fontproperties=FontProperties(fname=file), parse_math=False)
    for row, column in np.argwhere(matrix).tolist():
        colour = "white" if shares[row, column] > shares.max() / 2 else "black"
        count = matrix[row, column]
        text = str(count) if count < 10_000 else f"{shares[row, column]:.0%}"
        axes.text(column, row, text, color=colour, fontsize=8, ha="center", va="center")
    if len(labels) < len(class_names):
        axes.set_title(f"The {len(labels)} most confused of {len(class_names):,} classes")
    figure.savefig(path)


def save_curves(
    truth: np.ndarray,
    scores: np.ndarray,
    class_names: Sequence[str],
    path: Path,
) -> None:
    """Draws ROC and precision-recall curves, of the classes whose scores stand out least."""
    labels = [x for x in range(len(class_names)) if 0 < truth[:, x].sum() < len(truth)]
    gaps = {x: scores[truth[:, x], x].mean() - scores[~truth[:, x], x].mean() for x in labels}
    shown = sorted(sorted(labels, key=gaps.__getitem__)[:_CURVES_SHOWN])
    figure = Figure(figsize=(11, 4.5), layout="constrained")
    roc, precision = figure.subplots(1, 2)
    roc.set(title="ROC", xlabel="false positive rate", ylabel="true positive rate")
    precision.set(title="Precision and recall", xlabel="recall", ylabel="precision", ylim=(0, 1.02))
    for label in shown:
        true, own = truth[:, label], np.nan_to_num(scores[:, label])
        roc.plot(*metrics.roc_curve(true, own)[:2])
        precision.plot(*metrics.precision_recall_curve(true, own)[1::-1], drawstyle="steps-post")
    if shown:
        title = f"The {len(shown)} hardest of {len(labels):,}" if len(shown) < len(labels) else None
        legend = figure.legend(
            roc.lines, ["?"] * len(shown), loc="outside right upper", title=title
        )
        for text, label in zip(legend.texts, shown, strict=True):
            file, name = fonts.find_file(class_names[label])
            text.set(text=name, fontproperties=FontProperties(fname=file), parse_math=False)
    figure.savefig(path)
