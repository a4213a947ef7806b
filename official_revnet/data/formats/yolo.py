"""YOLO: a text file for each image, with a line for each box or polygon, in shares of the image."""

import dataclasses
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from official_revnet.data import examples
from official_revnet.data.formats import annotation_files, yolo_settings
from official_revnet.data.formats.tree import Pair, Tree
from official_revnet.errors import InputError

FORMAT = "YOLO"
_FILES_SAMPLED = 200
_STARTS_WITH_NUMBERS = re.compile(rb"\W*\d[\d.]*([\s,;]+[-+\d.eE]+){4}")
# Tools round, and let a box reach a little past the image.
_LARGEST_SHARE = 1.5
_MOST_CLASSES = 100_000


def find(tree: Tree) -> examples.Reading | None:
    files = [path for path in tree.files(".txt") if examples.clean_name(path.stem) in tree.images]
    filled = itertools.islice((path for path in files if path.stat().st_size), _FILES_SAMPLED)
    if not (sample := list(filter(_looks_like_labels, filled))):
        return None
    settings = yolo_settings.read(tree)
    objects = (box for path in sample for box in _boxes(path, settings.has_keypoints))
    outlined = all(box.outline for box in objects)

    def read(task: str, skip: examples.Skip) -> examples.Source:
        source = examples.Source(FORMAT, task, [examples.BACKGROUND, *settings.names], ())
        folders = {path.parent for path in files}
        for path in sorted({*tree.files(".txt")} - {*files} - settings.files):
            if path.parent in folders and _looks_like_labels(path):
                skip(path, "has no image of the same name")
        pairs = _pairs(tree, files, settings, source.notes, skip)
        return dataclasses.replace(source, examples=_examples(pairs, settings, source))

    tasks = [examples.INSTANCE_SEGMENTATION] * outlined + [examples.DETECTION]
    return examples.Reading(f"YOLO labels, such as {tree.inside(sample[0])}", tasks, read)


def _looks_like_labels(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(1024).replace(b"\0", b"")  # Digits in UTF-16 have a zero byte each.
    return any(map(_STARTS_WITH_NUMBERS.match, start.splitlines()))


def _pairs(
    tree: Tree,
    files: list[Path],
    settings: yolo_settings.Settings,
    notes: list[str],
    skip: examples.Skip,
) -> list[Pair]:
    """An image without a label file is its own `labels`. In YOLO, it shows no object."""
    pairs = []
    for path in files:
        if image := tree.partner(path):
            pairs.append(tree.pair(image, path))
        else:
            skip(path, "has no image of the same name")
    labelled = len(pairs)
    used = [pair.image for pair in pairs]
    tree.report_unused(used, "", lambda image, _: pairs.append(tree.pair(*[Path(str(image))] * 2)))
    if len(pairs) > labelled:
        notes.append(f"{len(pairs) - labelled:,} images have no label file, so show no object.")
    if not (listed := settings.splits(tree, skip)):
        return pairs
    found = []
    for pair in pairs:
        if pair.image not in listed:
            skip(pair.image, f"is in no split of {annotation_files.some(sorted(settings.files))}")
        found += [pair._replace(split=split) for split in listed.get(pair.image, ())]
    return found


def _examples(
    pairs: list[Pair], settings: yolo_settings.Settings, source: examples.Source
) -> Iterator[examples.Example]:
    highest = 0
    for name, split, image, path in pairs:
        boxes = () if path == image else tuple(_boxes(path, settings.has_keypoints))
        highest = max([highest, *(box.label for box in boxes)])
        if highest > (len(settings.names) or _MOST_CLASSES):
            raise InputError(
                f"{path} has the class {highest - 1}, but {len(settings.names)} classes are named, "
                "which count from 0. Correct the number, or name every class."
            )
        if source.task == examples.INSTANCE_SEGMENTATION and not all(b.outline for b in boxes):
            raise InputError(f"{path} has a box, and other files polygons. Add --task=detection.")
        yield examples.Example(name, split, image, boxes=boxes, in_shares=True, origin=str(path))
    if not settings.names:
        source.class_names.extend(map(str, range(highest)))
        source.notes.append("No data.yaml or classes.txt names the classes, so they are numbered.")


def _boxes(path: Path, has_keypoints: bool) -> Iterator[examples.Box]:
    lines = annotation_files.lines(path)
    annotation_files.check_object_count(len(lines), path)
    for line in dict.fromkeys(lines):
        place = f"{path}: a value in {line[:60]!r}"
        label, *values = (annotation_files.number(word, place) for word in line.split())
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
            xs, ys = values[::2], values[1::2]
            corners = (min(xs), min(ys), max(xs), max(ys))
            yield examples.Box(int(label) + 1, corners, outline=[values])
