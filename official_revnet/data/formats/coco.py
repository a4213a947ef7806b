"""COCO JSON. The files are streamed into a table on disk, since one can outgrow memory."""

import contextlib
import json
import re
import sqlite3
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ijson

from official_revnet.data import readings
from official_revnet.data.formats import annotation_files, rotated_boxes
from official_revnet.data.formats import splits as split_names
from official_revnet.data.formats.annotation_files import key, number, some
from official_revnet.data.formats.tree import Tree
from official_revnet.errors import InputError
from official_revnet.files import text_files
from official_revnet.labels import examples

MAX_JSON_BYTES = 2048 * annotation_files.MIB
_OTHER_TASKS = re.compile(r"(captions|person_keypoints|panoptic|stuff|image_info)_.*")


def find(tree: Tree) -> readings.Reading | None:
    """Looks at the JSON files near the top, and only if none is COCO's, at deeper ones."""
    if tree.only_file:
        return _offer_files(tree, {tree.only_file: "train"}) if tree.files(".json") else None
    every = [path for path in tree.files(".json") if not _OTHER_TASKS.fullmatch(path.name.lower())]
    near = [path for path in every if len(tree.inside(path).parts) <= 2]
    files = list(filter(_is_coco, near)) or list(filter(_is_coco, sorted({*every} - {*near})))
    return _offer_files(tree, {x: tree.split_of(x) or "train" for x in files}) if files else None


def _offer_files(tree: Tree, splits: dict[Path, str]) -> readings.Reading:
    """Returns the reading of JSON files, each with its split."""
    objects = _Objects(list(splits))

    def read(task: str, skip: readings.Skip) -> readings.Source:
        names, labels, parents = _classes(list(splits), objects.used)
        notes = objects.notes()
        if parents:
            notes.append(f"No object has the parent category {some(parents)}, so it is no class.")

        def every_example() -> Iterator[examples.Example]:
            with contextlib.closing(objects.table):
                for path, split in splits.items():
                    yield from _examples(tree, path, split, objects, labels[path], skip)

        return readings.Source("COCO", task, names, every_example(), notes=notes, files=[*splits])

    outlined = objects.outlines == objects.count
    tasks = [examples.INSTANCE_SEGMENTATION] * outlined + [examples.DETECTION]
    description = f"COCO annotations in {some(path.name for path in splits)}"
    return readings.Reading(description, tasks, read, readings.Certainty.SURE)


class _Objects:
    """The annotations of some files, by image.

    Attributes:
      used: The file and id of each category that an object has.
    """

    def __init__(self, files: list[Path]) -> None:
        self.table = sqlite3.connect("")
        self.table.execute("CREATE TABLE objects (file, image, body)")
        self.table.execute("CREATE INDEX by_image ON objects (file, image)")
        self.count = self.outlines = self._crowds = self._rotated = 0
        self.used: set[tuple[Path, str]] = set()
        for path in files:
            for item in _items(path, "annotations", "image_id", "category_id", "bbox"):
                self.count += 1
                self.outlines += bool(item.get("segmentation"))
                self._crowds += _is_crowd(item)
                self._rotated += bool(_rotation(item, str(path)) % 180)
                self.used.add((path, key(item["category_id"])))
                row = (str(path), key(item["image_id"]), json.dumps(item))
                self.table.execute("INSERT INTO objects VALUES (?, ?, ?)", row)

    @property
    def has_true_crowds(self) -> bool:
        """Some tools mark every mask that was painted with a brush as a crowd."""
        return 2 * self._crowds <= self.count

    def notes(self) -> list[str]:
        notes, marked = [], f"{self._crowds:,} of {self.count:,} objects are marked iscrowd"
        if not self.has_true_crowds:
            notes.append(f"{marked}, as brush tools do. They are read as ordinary objects.")
        elif self._crowds:
            notes.append(f"{marked}. They are neither learnt nor scored.")
        if 0 < self.outlines < self.count:
            notes.append(f"Only {self.outlines:,} objects have an outline, so only boxes are read.")
        return notes + [rotated_boxes.NOTE] * bool(self._rotated)


def _is_coco(path: Path) -> bool:
    """Says whether a JSON file is COCO's. A damaged one that looks like it is an error."""
    annotation_files.check_size(path, MAX_JSON_BYTES)
    keys = set()
    try:
        with _opened(path, errors="replace") as file:
            for prefix, event, value in ijson.parse(file):
                if not prefix and event == "map_key":
                    keys.add(value)
                    if {"images", "annotations"} <= keys:
                        return True
    except InputError:
        if keys & {"images", "annotations", "categories"} or split_names.named(path.stem):
            raise
    return False


@contextlib.contextmanager
def _opened(path: Path, errors: str = "strict") -> Iterator[Any]:
    """Opens the file as UTF-8, whatever it was saved in."""
    annotation_files.check_size(path, MAX_JSON_BYTES)
    try:
        with text_files.opened(path, errors) as text:
            yield types.SimpleNamespace(read=lambda size: text.read(size).encode())
    except ijson.JSONError as error:
        problem = " ".join(str(error).split()[:20])
        raise InputError(f"{path} is not valid JSON ({problem}). Export it again.") from error


def _items(path: Path, section: str, *required: str) -> Iterator[dict[str, Any]]:
    count = 0
    with _opened(path) as file:
        for count, item in enumerate(ijson.items(file, f"{section}.item", use_float=True), 1):
            for field in required:
                if not isinstance(item, dict) or item.get(field) is None:
                    raise InputError(f"{path}: {section!r} entry {count} has no {field!r}. Add it.")
            yield item
    if not count and section != "annotations":
        raise InputError(f"{path} has no list of {section!r}, so it is not a whole COCO file.")


def _classes(
    files: list[Path], used: set[tuple[Path, str]]
) -> tuple[list[str], dict[Path, dict[str, int]], list[str]]:
    """Returns the classes, each file's label for each id, and the unused parent categories.

    Files agree by name, as their ids may differ.
    """
    named: dict[tuple[Path, str], str] = {}
    parents = set()
    for path in files:
        for category in _items(path, "categories", "id", "name"):
            code = key(category["id"])
            name = examples.clean_name(str(category["name"])) or code
            if named.setdefault((path, code), name) != name:
                raise InputError(f"{path}: two categories have the id {code}. Give each its own.")
            parents |= {examples.clean_name(str(category.get("supercategory") or ""))} - {name}
    unused = parents.intersection(named.values()) - {named.get(place) for place in used}
    names = [examples.BACKGROUND, *dict.fromkeys(x for x in named.values() if x not in unused)]
    labels: dict[Path, dict[str, int]] = {path: {} for path in files}
    for (path, code), name in named.items():
        if name not in unused:
            labels[path][code] = names.index(name, 1)
    return names, labels, sorted(unused)


def _examples(
    tree: Tree,
    path: Path,
    split: str,
    objects: _Objects,
    labels: dict[str, int],
    skip: readings.Skip,
) -> Iterator[examples.Example]:
    table, folders = objects.table, _image_folders(path)
    table.execute("CREATE TABLE seen (image PRIMARY KEY)")
    for image in _items(path, "images", "id", "file_name"):
        identifier, name = key(image["id"]), str(image["file_name"]).strip().replace("\\", "/")
        place = f"{path}: image {identifier}"
        if not table.execute("INSERT OR IGNORE INTO seen VALUES (?)", (identifier,)).rowcount:
            raise InputError(f"{place} is listed twice. Give each image its own id.")
        places = [folder / each for each in (name, Path(name).name) for folder in folders]
        found = next(filter(Path.is_file, places), None)
        if (file := found or tree.respelt(places)) is None:
            skip(f"{path}: {name}", readings.NO_IMAGE)
            continue
        query = "SELECT body FROM objects WHERE file = ? AND image = ?"
        rows = table.execute(query, (str(path), identifier))
        crowds = objects.has_true_crowds
        boxes = tuple(_box(json.loads(body), labels, place, crowds) for (body,) in rows)
        size = annotation_files.size(image.get("width"), image.get("height"), place)
        name = f"{path.name}/{identifier}"
        yield examples.Example(name, split, file, boxes=boxes, size=size, origin=str(path))
    query = "SELECT DISTINCT image FROM objects WHERE file = ? AND image NOT IN seen"
    for (identifier,) in table.execute(query, (str(path),)).fetchall():
        skip(f"{path}: the annotations of image {identifier}", readings.NO_IMAGE)
    table.execute("DROP TABLE seen")


def _box(item: dict[str, Any], labels: dict[str, int], place: str, crowds: bool) -> examples.Box:
    if (category := key(item["category_id"])) not in labels:
        raise InputError(f"{place} has the category_id {category}. Add that to 'categories'.")
    if not isinstance(item["bbox"], list) or len(item["bbox"]) != 4:
        raise InputError(f"{place} has the bbox {item['bbox']}. Give [left, top, width, height].")
    left, top, width, height = (number(each, f"{place}, bbox") for each in item["bbox"])
    corners = rotated_boxes.around_turned(
        (left, top, left + width, top + height), _rotation(item, place)
    )
    area = item.get("area")
    area = float(area) if isinstance(area, int | float) and area > 1 else None
    is_crowd = crowds and _is_crowd(item)
    return examples.Box(labels[category], corners, is_crowd, item.get("segmentation"), area)


def _rotation(item: dict[str, Any], place: str) -> float:
    """Returns the degrees by which a box is turned about its centre, as CVAT states them."""
    attributes = item.get("attributes")
    stated = attributes.get("rotation") if isinstance(attributes, dict) else None
    return number(stated or item.get("rotation") or 0, f"{place}, rotation")


def _is_crowd(item: dict[str, Any]) -> bool:
    return key(item.get("iscrowd")).lower() in ("1", "true")


def _image_folders(path: Path) -> list[Path]:
    """Returns where COCO itself, CVAT, Roboflow and Label Studio put a JSON file's images."""
    subset = path.stem.rpartition("_")[2]
    bases = (path.parent, path.absolute().parent.parent)
    inner = (subset, f"images/{subset}", "", "images", "data")
    return [base / each for base in bases for each in inner if (base / each).is_dir()]
