"""COCO JSON. The files are streamed into a table on disk, since one can outgrow memory."""

import contextlib
import io
import json
import re
import sqlite3
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ijson

from official_revnet.data import examples
from official_revnet.data.formats import annotation_files
from official_revnet.data.formats.annotation_files import number
from official_revnet.errors import InputError
from official_revnet.files import image_files

FORMAT = "COCO"
MAX_JSON_BYTES = 2048 * annotation_files.MIB
_OTHER_TASKS = re.compile(r"(captions|person_keypoints|panoptic|stuff|image_info)_.*")


def read(root: Path, task: str | None, skip: examples.Skip) -> examples.Source | None:
    """Reads one JSON file, or those in a folder and its subfolders."""
    files = [root] if root.is_file() else [path for path in _candidates(root) if _is_coco(path)]
    if not files:
        return None
    table = sqlite3.connect("")
    table.execute("CREATE TABLE objects (file, image, body)")
    table.execute("CREATE INDEX by_image ON objects (file, image)")
    has_outlines = [_load_objects(table, path) for path in files]
    offered = [examples.INSTANCE_SEGMENTATION] * all(has_outlines) + [examples.DETECTION]
    task = examples.choose_task(task, offered, FORMAT)
    names = [examples.BACKGROUND]
    labels = {path: _labels(path, names) for path in files}

    def every_example() -> Iterator[examples.Example]:
        with contextlib.closing(table):
            for path in files:
                yield from _examples(root, path, table, labels[path], skip)

    return examples.Source(FORMAT, task, names, every_example())


def _candidates(root: Path) -> list[Path]:
    folders = [root, *filter(Path.is_dir, image_files.entries(root))]
    return [
        path
        for folder in folders
        for path in image_files.entries(folder)
        if path.suffix.lower() == ".json" and not _OTHER_TASKS.fullmatch(path.name.lower())
    ]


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
        if keys & {"images", "annotations", "categories"} or _split_of(path.name):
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
            for key in required:
                if not isinstance(item, dict) or item.get(key) is None:
                    raise InputError(
                        f"{path}: entry {count} of {section!r} has no {key!r}. Add it."
                    )
            yield item
    if not count and section != "annotations":
        raise InputError(f"{path} has no list of {section!r}, so it is not a whole COCO file.")


def _key(identifier: object) -> str:
    """Turns an id into text that is the same for 7, 7.0 and "7"."""
    return re.sub(r"^(\d+)\.0*$", r"\1", str(identifier).strip())


def _load_objects(table: sqlite3.Connection, path: Path) -> bool:
    """Returns whether every object has an outline."""
    has_outlines = True
    for item in _items(path, "annotations", "image_id", "category_id", "bbox"):
        has_outlines &= bool(item.get("segmentation"))
        row = (str(path), _key(item["image_id"]), json.dumps(item))
        table.execute("INSERT INTO objects VALUES (?, ?, ?)", row)
    return has_outlines


def _labels(path: Path, class_names: list[str]) -> dict[str, int]:
    """Maps category ids to labels without gaps. Files agree by name, as their ids may differ."""
    labels: dict[str, int] = {}
    for category in _items(path, "categories", "id", "name"):
        key = _key(category["id"])
        name = examples.clean_name(str(category["name"])) or key
        if name not in class_names[1:]:
            class_names.append(name)
        if labels.setdefault(key, class_names.index(name, 1)) != class_names.index(name, 1):
            raise InputError(f"{path}: two categories have the id {key}. Give each its own.")
    return labels


def _examples(
    root: Path, path: Path, table: sqlite3.Connection, labels: dict[str, int], skip: examples.Skip
) -> Iterator[examples.Example]:
    split = None if root == path else _split_of(str(path.relative_to(root)))
    folders = _image_folders(path)
    table.execute("CREATE TABLE seen (image PRIMARY KEY)")
    for image in _items(path, "images", "id", "file_name"):
        key, name = _key(image["id"]), str(image["file_name"]).strip().replace("\\", "/")
        place = f"{path}: image {key}"
        if not table.execute("INSERT OR IGNORE INTO seen VALUES (?)", (key,)).rowcount:
            raise InputError(f"{place} is listed twice. Give each image its own id.")
        places = [folder / each for each in (name, Path(name).name) for folder in folders]
        if (file := next(filter(Path.is_file, places), None)) is None:
            skip(name, f"is named in {path} but was not found")
            continue
        query = "SELECT body FROM objects WHERE file = ? AND image = ? LIMIT ?"
        rows = table.execute(query, (str(path), key, examples.MAX_OBJECTS + 1)).fetchall()
        annotation_files.check_object_count(len(rows), place)
        boxes = tuple(_box(json.loads(body), labels, place) for (body,) in rows)
        width, height = (
            round(number(image.get(side) or 0, f"{place}, {side}")) for side in ("width", "height")
        )
        size = (width, height) if width and height else None
        yield examples.Example(f"{path.name}/{key}", split or "train", file, boxes=boxes, size=size)
    query = "SELECT DISTINCT image FROM objects WHERE file = ? AND image NOT IN seen"
    for (key,) in table.execute(query, (str(path),)).fetchall():
        skip(f"{path}: the annotations of image {key}", "no image has that id")
    table.execute("DROP TABLE seen")


def _box(item: dict[str, Any], labels: dict[str, int], place: str) -> examples.Box:
    if (category := _key(item["category_id"])) not in labels:
        raise InputError(f"{place} has the category_id {category}. Add that to 'categories'.")
    if not isinstance(item["bbox"], list) or len(item["bbox"]) != 4:
        raise InputError(f"{place} has the bbox {item['bbox']}. Give [left, top, width, height].")
    left, top, width, height = (number(each, f"{place}, bbox") for each in item["bbox"])
    is_crowd = _key(item.get("iscrowd")).lower() in ("1", "true")
    corners = (left, top, left + width, top + height)
    return examples.Box(labels[category], corners, is_crowd, item.get("segmentation"))


def _split_of(text: str) -> str | None:
    return next(filter(None, map(examples.split_named, re.split(r"[\W_]+", text))), None)


def _image_folders(path: Path) -> list[Path]:
    """Where COCO itself, CVAT, Roboflow and Label Studio put the images of a JSON file."""
    subset = path.stem.rpartition("_")[2]
    bases = (path.parent, path.absolute().parent.parent)
    inner = (subset, f"images/{subset}", "", "images", "data")
    return [base / each for base in bases for each in inner if (base / each).is_dir()]
