"""Merges one detector's raw boxes from the same tiles in our way and in SAHI's, and scores each.

It then does the same for an ideal detector, which gives the visible part of every true box. It
needs `pip install sahi`.
"""

import argparse
import functools
import importlib
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from tabulate import tabulate

from official_revnet import registry_imports  # noqa: F401
from official_revnet.scoring.coco_scores import CocoScores
from official_revnet.serving import opening
from official_revnet.serving.evaluation import truth
from official_revnet.shapes.objects import Detection, Detections, Object, Scene
from official_revnet.shapes.windows import Window
from official_revnet.tiling import box_merging
from official_revnet.tiling.grid import Grid, tile_shape

Merge = Callable[[Grid, list[Detections]], Detections]
# SAHI merges only sure boxes. Given ones below 0.1, it changes to suppression by IoU by itself.
_GREEDY, _LEAST_SCORE_MERGED = "GreedyNMMPostprocess", 0.3


def merge_in_our_way(grid: Grid, by_tile: list[Detections]) -> Detections:
    merger = box_merging.BoxMerger(grid)
    for each in by_tile:
        merger.add(each)
    return merger.result()


def merge_with_sahi(name: str, metric: str, grid: Grid, by_tile: list[Detections]) -> Detections:
    combine = importlib.import_module("sahi.postprocess.combine")
    prediction = importlib.import_module("sahi.prediction").ObjectPrediction
    raw = [
        prediction(np.add(x.box, window[:2] * 2).tolist(), x.label, str(x.label), score=x.score)
        for window, given in zip(grid.windows, by_tile, strict=True)
        for x in given.found
        if name != _GREEDY or x.score >= _LEAST_SCORE_MERGED
    ]
    merge = getattr(combine, name)(match_threshold=0.5, match_metric=metric, class_agnostic=False)
    found = [Detection(x.category.id, x.score.value, tuple(x.bbox.to_xyxy())) for x in merge(raw)]
    return Detections(found, sum(each.limit for each in by_tile), False)


MERGES: dict[str, Merge] = {
    "Ours": merge_in_our_way,
    "SAHI's default: greedy merging by IoS": functools.partial(merge_with_sahi, _GREEDY, "IOS"),
    "SAHI: suppression by IoU": functools.partial(merge_with_sahi, "NMSPostprocess", "IOU"),
    "SAHI: suppression by IoS": functools.partial(merge_with_sahi, "NMSPostprocess", "IOS"),
}


def detect_ideally(objects: list[Object], window: Window) -> Detections:
    start, end = window[:2] * 2, window[2:] * 2
    parts = ((each.label, np.clip(each.box, start, end) - start) for each in objects)
    # As with a real detector, a larger view scores higher.
    found = [
        Detection(label, area / (area + 1000), tuple(box))
        for label, box in parts
        if (area := np.prod(box[2:] - box[:2]))
    ]
    return Detections(found, len(objects), False)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.merging", description=__doc__)
    parser.add_argument("model", help="a detector that works in tiles")
    parser.add_argument("source", type=Path, help="labelled images")
    options = parser.parse_args()
    predictor = opening.open_model(options.model, print)
    interface, real, ideal = predictor.interface, [], []
    with truth.reading(options.source, truth.Request(), predictor, print) as labelled:
        for one in labelled.images:
            grid, objects = Grid(one.image.size, tile_shape(interface)), one.truth.objects
            outputs = predictor.outputs_of(enumerate(predictor.tiles_of(one.image)))
            raw = [one.kind.read_outputs(each, interface, grid.tile) for _, each in outputs]
            real.append((objects, grid, raw))
            ideal.append((objects, grid, [detect_ideally(objects, x) for x in grid.windows]))
    rows = []
    for name, merge in MERGES.items():
        rows.append([name, *_score(merge, real), _score(merge, ideal)[0]])
    print(tabulate(rows, ["", "AP", "AP50", "Seconds", "AP, ideal"], "github", floatfmt=".3f"))


def _score(merge: Merge, images: list[tuple[list[Object], Grid, list[Detections]]]) -> list[float]:
    scores, seconds = CocoScores(), 0.0
    for objects, grid, by_tile in images:
        start = time.perf_counter()
        merged = merge(grid, by_tile)
        seconds += time.perf_counter() - start
        scores.add_scene(Scene(objects, grid.size), merged)
    overall = scores.summarize().overall
    return [overall["AP"], overall["AP50"], seconds]


if __name__ == "__main__":
    main()
