"""YOLO: a text file for each image, with a line for each box or polygon, in shares of the image."""

import dataclasses
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from official_revnet.data import readings
from official_revnet.data.formats import annotation_files, dota, rotated_boxes, yolo_settings
from official_revnet.data.formats.tree import Tree, images_in
from official_revnet.errors import InputError
from official_revnet.files import text_files
from official_revnet.labels import examples

_FILES_SAMPLED = 200
_STARTS_WITH_NUMBERS = re.compile(r"\W*\d[\d.]*([\s,;]+[-+\d.eE]+){4}")
_LARGEST_SHARE = 1.5  # Tools round, and let a box reach a little past the image.
_MOST_CLASSES = 100_000
_MARGIN = 0.02  # By which a keypoint may leave its box, and a box its image.


def find(tree: Tree) -> readings.Reading | None:
    files = [path for path in tree.files(".txt") if tree.named(path.stem)]
    filled = itertools.islice((path for path in files if path.stat().st_size), _FILES_SAMPLED)
    if not (
        sample := [x for x in filled if _looks_like_labels(x) and not dota.looks_like_labels(x)]
    ):
        return None
    settings = yolo_settings.read(tree)
    rows = [values for path in sample for _, (_, *values) in _rows(path)]
    outlined = not settings.has_keypoints and all(len(values) > 4 for values in rows)
    are_rotated = outlined and rotated_boxes.are_rotated_boxes(rows)
    may_be_poses = outlined and not are_rotated and _may_be_poses(rows)

    def read(task: str, skip: readings.Skip) -> readings.Source:
        names, notes = [examples.BACKGROUND, *settings.names], []
        if may_be_poses and task == examples.DETECTION:
            settings.has_keypoints = True
            notes.append("Each line is read as a box, followed by keypoints that are not used.")
        if are_rotated and task == examples.DETECTION:
            notes.append(rotated_boxes.NOTE)
        if not settings.names:
            notes.append("No data.yaml or classes.txt names the classes, so they are numbered.")
        found = _examples(_pairs(tree, files, settings, skip), settings, task, names)
        return readings.Source("YOLO", task, names, found, notes=notes, files=settings.files)

    doubt = (
        f"The lines of {sample[0]} could be boxes with keypoints, or polygons. Choose:\n"
        "  --task=detection for the boxes\n  --task=instance_segmentation for polygons"
    )
    tasks = [examples.INSTANCE_SEGMENTATION] * outlined + [examples.DETECTION]
    description = f"YOLO labels, such as {tree.inside(sample[0])}"
    return readings.Reading(
        description,
        tasks[::-1] if are_rotated else tasks,
        read,
        doubt=doubt if may_be_poses else "",
    )


def _looks_like_labels(path: Path) -> bool:
    with text_files.opened(path, errors="replace") as text:
        return any(map(_STARTS_WITH_NUMBERS.match, text.read(1024).splitlines()))


def _may_be_poses(rows: list[list[float]]) -> bool:
    """Says whether every line could be a box in the image and as many points, mostly in the box."""
    if len(set(map(len, rows))) > 1:
        return False
    centres, sizes, rest = np.split(np.array(rows), [2, 4], axis=1)
    step = 3 if rest.shape[1] % 3 == 0 and np.isin(rest[:, 2::3], (0, 1, 2)).all() else 2
    if rest.shape[1] % step or np.mean(abs(centres - 0.5) + sizes / 2 > 0.5 + _MARGIN) > 0.05:
        return False
    points = rest.reshape(len(rows), -1, step)[..., :2].transpose(1, 0, 2)
    return np.mean((abs(points - centres) <= sizes / 2 + _MARGIN) | (points == 0)) >= 0.9


def _pairs(
    tree: Tree, files: list[Path], settings: yolo_settings.Settings, skip: readings.Skip
) -> Iterator[examples.Example]:
    """Yields the images without a label file too. In YOLO, they show no object."""
    listed, pairs = settings.splits(tree, skip), list(tree.pairs(files))
    images = {pair.file for pair in pairs}
    # A split in which nothing is labelled, as a contest's test set, is not one of empty images.
    labelled = {split for image in images for split in listed.get(image, ())}
    bare = {image for image, splits in listed.items() if labelled.intersection(splits)}
    bare.update(*map(images_in, {image.parent for image in images}))
    taken = {image.with_suffix("") for image in images}
    for pair in pairs + [
        tree.pair(x, None) for x in sorted(bare) if x.with_suffix("") not in taken
    ]:
        for split in listed.get(pair.file, ()) if listed else [pair.split]:
            yield dataclasses.replace(pair, split=split, in_shares=True)
        if listed and pair.file not in listed:
            for path in dict.fromkeys((pair.file, Path(pair.origin or pair.file))):
                skip(path, f"is in no split of {annotation_files.some(settings.files)}")


def _examples(
    pairs: Iterator[examples.Example], settings: yolo_settings.Settings, task: str, names: list[str]
) -> Iterator[examples.Example]:
    highest = settings.count
    for pair in pairs:
        path = Path(pair.origin)
        boxes = tuple(_boxes(path, settings.has_keypoints)) if pair.origin else ()
        highest = max([highest, *(box.label for box in boxes)])
        if highest > min(settings.count or _MOST_CLASSES, _MOST_CLASSES):
            raise InputError(
                f"{path} has the class {highest - 1}, but {settings.count} classes are named, "
                "which count from 0. Correct the number, or name every class."
            )
        if task == examples.INSTANCE_SEGMENTATION and not all(box.outline for box in boxes):
            raise InputError(f"{path} has a box, and other files polygons. Add --task=detection.")
        yield dataclasses.replace(pair, boxes=boxes)
    names.extend(map(str, range(len(settings.names), highest)))


def _rows(path: Path) -> Iterator[tuple[str, list[float]]]:
    for line in dict.fromkeys(annotation_files.lines(path)):
        place = f"{path}: a value in {line[:60]!r}"
        yield line, [annotation_files.number(word, place) for word in line.split()]


def _boxes(path: Path, has_keypoints: bool) -> Iterator[examples.Box]:
    for line, (label, *values) in _rows(path):
        values = values[:4] if has_keypoints else values
        if label < 0 or label % 1 or len(values) < 4 or len(values) % 2:
            raise InputError(
                f"{path} has the line {line[:60]!r}. Give a class from 0, then a box's centre, "
                "width and height, or a polygon's pairs of x and y, and nothing else."
            )
        if max(values) > _LARGEST_SHARE:
            raise InputError(
                f"{path} has the line {line[:60]!r}. Give shares of the image from 0 to 1, not "
                "pixels. For keypoints, set kpt_shape in data.yaml."
            )
        if len(values) == 4:
            x, y, width, height = values
            corners = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
            yield examples.Box(int(label) + 1, corners)
        else:
            yield examples.Box(
                int(label) + 1, rotated_boxes.around_points(values), outline=[values]
            )
