"""COCO JSON. The files are streamed into a table on disk, since one can outgrow memory."""

import contextlib
import io
import json
import re
import sqlite3
import types
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any

import ijson

from official_revnet.data import examples
from official_revnet.data.formats import annotation_files
from official_revnet.data.formats import splits as split_names
from official_revnet.data.formats.annotation_files import key, number, some
from official_revnet.data.formats.tree import Tree
from official_revnet.errors import InputError

FORMAT = "COCO"
MAX_JSON_BYTES = 2048 * annotation_files.MIB
_OTHER_TASKS = re.compile(r"(captions|person_keypoints|panoptic|stuff|image_info)_.*")


def find(tree: Tree) -> examples.Reading | None:
    """Looks at the JSON files near the top, and only if none is COCO's, at deeper ones."""
    every = [path for path in tree.files(".json") if not _OTHER_TASKS.fullmatch(path.name.lower())]
    near = [path for path in every if len(tree.inside(path).parts) <= 2]
    files = list(filter(_is_coco, near)) or list(filter(_is_coco, sorted({*every} - {*near})))
    return of_files({path: tree.split_of(path) or "train" for path in files}) if files else None


def of_files(splits: dict[Path, str]) -> examples.Reading:
    """The reading of JSON files, each with its split."""
    objects = _Objects(list(splits))

    def read(task: str, skip: examples.Skip) -> examples.Source:
        names, notes = [examples.BACKGROUND], objects.notes()
        parents = _unused_parents(list(splits), objects.used)
        if dropped := sorted(set(parents.values())):
            notes.append(f"No object has the parent category {some(dropped)}, so it is no class.")
        labels = {path: _labels(path, names, parents) for path in splits}

        def every_example() -> Iterator[examples.Example]:
            with contextlib.closing(objects.table):
                for path, split in splits.items():
                    yield from _examples(path, split, objects, labels[path], skip)

        return examples.Source(FORMAT, task, names, every_example(), notes=notes)

    outlined = objects.outlines == objects.count
    tasks = [examples.INSTANCE_SEGMENTATION] * outlined + [examples.DETECTION]
    description = f"COCO annotations in {some(path.name for path in splits)}"
    return examples.Reading(description, tasks, read, examples.Certainty.SURE)


class _Objects:
    """The annotations of some files, by image.

    Attributes:
      used: The file and id of each category that an object has.
    """

    def __init__(self, files: list[Path]) -> None:
        self.table = sqlite3.connect("")
        self.table.execute("CREATE TABLE objects (file, image, body)")
        self.table.execute("CREATE INDEX by_image ON objects (file, image)")
        self.count = self.outlines = self._crowds = 0
        self.used: set[tuple[Path, str]] = set()
        for path in files:
            for item in _items(path, "annotations", "image_id", "category_id", "bbox"):
                self.count += 1
                self.outlines += bool(item.get("segmentation"))
                self._crowds += _is_crowd(item)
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
            notes.append(
                f"Only {self.outlines:,} objects have an outline, so boxes alone are read."
            )
        return notes


def _is_coco(path: Path) -> bool:
    """Whether a JSON file is COCO's. A damaged one that looks like it is an error."""
    annotation_files.check_size(path, MAX_JSON_BYTES)
    keys = set()
    try:
        with _opened(path) as file:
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
def _opened(path: Path) -> Iterator[Any]:
    """The file as UTF-8, whatever it was saved in."""
    annotation_files.check_size(path, MAX_JSON_BYTES)
    try:
        with path.open("rb") as file:
            text = io.TextIOWrapper(file, json.detect_encoding(file.peek(4)))
            yield types.SimpleNamespace(read=lambda size: text.read(size).encode())
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from error
    except ijson.JSONError as error:
        problem = " ".join(str(error).split()[:20])
        raise InputError(f"{path} is not valid JSON ({problem}). Export it again.") from error


def _items(path: Path, section: str, *required: str) -> Iterator[dict[str, Any]]:
    count = 0
    with _opened(path) as file:
        for count, item in enumerate(ijson.items(file, f"{section}.item", use_float=True), 1):
            for field in required:
                if not isinstance(item, dict) or item.get(field) is None:
                    raise InputError(
                        f"{path}: entry {count} of {section!r} has no {field!r}. Add it."
                    )
            yield item
    if not count and section != "annotations":
        raise InputError(f"{path} has no list of {section!r}, so it is not a whole COCO file.")


def _unused_parents(files: list[Path], used: set[tuple[Path, str]]) -> dict[tuple[Path, str], str]:
    """By file and id, the name of each category that only groups others."""
    found, in_use = {}, set()
    for path in files:
        categories = list(_items(path, "categories", "id", "name"))
        for each in categories:
            place, name = (path, key(each["id"])), str(each["name"])
            if place in used:
                in_use.add(name)
            elif any(c is not each and c.get("supercategory") == name for c in categories):
                found[place] = name
    return {place: name for place, name in found.items() if name not in in_use}


def _labels(path: Path, class_names: list[str], left_out: Container[Any]) -> dict[str, int]:
    """Maps category ids to labels without gaps. Files agree by name, as their ids may differ."""
    labels: dict[str, int] = {}
    for category in _items(path, "categories", "id", "name"):
        identifier = key(category["id"])
        if (path, identifier) in left_out:
            continue
        name = examples.clean_name(str(category["name"])) or identifier
        if name not in class_names[1:]:
            class_names.append(name)
        label = class_names.index(name, 1)
        if labels.setdefault(identifier, label) != label:
            raise InputError(f"{path}: two categories have the id {identifier}. Give each its own.")
    return labels


def _examples(
    path: Path, split: str, objects: _Objects, labels: dict[str, int], skip: examples.Skip
) -> Iterator[examples.Example]:
    table, folders = objects.table, _image_folders(path)
    table.execute("CREATE TABLE seen (image PRIMARY KEY)")
    for image in _items(path, "images", "id", "file_name"):
        identifier, name = key(image["id"]), str(image["file_name"]).strip().replace("\\", "/")
        place = f"{path}: image {identifier}"
        if not table.execute("INSERT OR IGNORE INTO seen VALUES (?)", (identifier,)).rowcount:
            raise InputError(f"{place} is listed twice. Give each image its own id.")
        places = [folder / each for each in (name, Path(name).name) for folder in folders]
        if (file := next(filter(Path.is_file, places), None)) is None:
            skip(name, f"is named in {path} but was not found")
            continue
        query = "SELECT body FROM objects WHERE file = ? AND image = ? LIMIT ?"
        rows = table.execute(query, (str(path), identifier, examples.MAX_OBJECTS + 1)).fetchall()
        annotation_files.check_object_count(len(rows), place)
        crowds = objects.has_true_crowds
        boxes = tuple(_box(json.loads(body), labels, place, crowds) for (body,) in rows)
        width, height = (
            round(number(image.get(side) or 0, f"{place}, {side}")) for side in ("width", "height")
        )
        size = (width, height) if width and height else None
        yield examples.Example(
            f"{path.name}/{identifier}", split, file, boxes=boxes, size=size, origin=str(path)
        )
    query = "SELECT DISTINCT image FROM objects WHERE file = ? AND image NOT IN seen"
    for (identifier,) in table.execute(query, (str(path),)).fetchall():
        skip(f"{path}: the annotations of image {identifier}", "no image has that id")
    table.execute("DROP TABLE seen")


def _box(item: dict[str, Any], labels: dict[str, int], place: str, crowds: bool) -> examples.Box:
    if (category := key(item["category_id"])) not in labels:
        raise InputError(f"{place} has the category_id {category}. Add that to 'categories'.")
    if not isinstance(item["bbox"], list) or len(item["bbox"]) != 4:
        raise InputError(f"{place} has the bbox {item['bbox']}. Give [left, top, width, height].")
    left, top, width, height = (number(each, f"{place}, bbox") for each in item["bbox"])
    corners = (left, top, left + width, top + height)
    area = item.get("area")
    area = float(area) if isinstance(area, int | float) and area > 1 else None
    is_crowd = crowds and _is_crowd(item)
    return examples.Box(labels[category], corners, is_crowd, item.get("segmentation"), area)


def _is_crowd(item: dict[str, Any]) -> bool:
    return key(item.get("iscrowd")).lower() in ("1", "true")


def _image_folders(path: Path) -> list[Path]:
    """Where COCO itself, CVAT, Roboflow and Label Studio put the images of a JSON file."""
    subset = path.stem.rpartition("_")[2]
    bases = (path.parent, path.absolute().parent.parent)
    inner = (subset, f"images/{subset}", "", "images", "data")
    return [base / each for base in bases for each in inner if (base / each).is_dir()]
