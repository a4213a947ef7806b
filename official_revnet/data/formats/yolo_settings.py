"""The class names and splits of YOLO data: Ultralytics' YAML, or Darknet's and CVAT's lists."""

import dataclasses
from pathlib import Path
from typing import Any

import yaml

from official_revnet.data import readings
from official_revnet.data.formats import annotation_files, class_lists, splits
from official_revnet.data.formats.tree import Tree
from official_revnet.errors import InputError
from official_revnet.images import listing
from official_revnet.labels import examples


@dataclasses.dataclass
class Settings:
    """What the files beside the labels say.

    Attributes:
      count: How many classes there are said to be.
      places: Each split, with a folder or a list of its images, and the folders that may hold it.
      files: Those that were read.
    """

    names: list[str] = dataclasses.field(default_factory=list)
    count: int = 0
    places: list[tuple[str, str, list[Path]]] = dataclasses.field(default_factory=list)
    files: list[Path] = dataclasses.field(default_factory=list)
    has_keypoints: bool = False

    def splits(self, tree: Tree, skip: readings.Skip) -> dict[Path, list[str]]:
        """Returns the splits in which each image is listed, or nothing if there are no lists."""
        found: dict[Path, list[str]] = {}
        for split, text, bases in self.places:
            if (place := _resolve(text, bases)) is None:
                skip(text, f"is named for {split}, but was not found in {bases[0]}")
            elif place.is_dir():
                for image in filter(listing.has_image_suffix, listing.files_under(place)):
                    found.setdefault(image, []).append(split)
            else:
                self.files.append(place)
                for line in annotation_files.lines(place):
                    if listed := tree.locate(line, place):
                        found.setdefault(listed, []).append(split)
                    else:
                        skip(f"{place}: {line}", readings.NO_IMAGE)
        return found


def read(tree: Tree) -> Settings:
    settings, named, counts = Settings(), dict[Path, list[str]](), {}
    for path in tree.files(".yaml", ".yml", ".data"):
        fields = _darknet(path) if path.suffix.lower() == ".data" else _yaml(path)
        if {"names", "train", "nc", "kpt_shape"} & {*fields} and "backbone" not in fields:
            named |= {path: _names(fields["names"], path)} if "names" in fields else {}
            if count := fields.get("nc"):
                counts[path] = round(annotation_files.number(count, f"{path}: nc"))
            settings.has_keypoints |= "kpt_shape" in fields
            settings.places += _places(fields, [path.parent, tree.base])
            settings.files.append(path)
    texts = [path for path in tree.files(".names", ".txt", ".labels") if not tree.named(path.stem)]
    named = named or {path: class_lists.read(path).names for path in class_lists.choose(texts)}
    if not settings.places:
        lists = (path for path in texts if splits.is_bare(path.stem))
        settings.places = [(splits.named(x.stem) or "", x.name, [x.parent]) for x in lists]
    for path, names in named.items():
        if settings.names not in ([], names):
            raise InputError(
                f"{next(iter(named))} and {path} name the classes differently. Remove the one "
                "that does not belong to the labels."
            )
        settings.names, settings.count = names, len(names)
    for path, count in counts.items():
        if settings.names and count != settings.count:
            raise InputError(
                f"{path} says that there are {count} classes, but {settings.count} are named: "
                f"{annotation_files.some(settings.names)}. Correct the number or the names."
            )
        settings.count = max(count, settings.count)
    settings.files += named
    return settings


def _darknet(path: Path) -> dict[str, Any]:
    """Reads lines of `key = value`. Its `names` is a file, and its `eval` a metric."""
    pairs = (line.partition("=") for line in annotation_files.lines(path))
    fields = {key.strip().replace("classes", "nc"): value.strip() for key, _, value in pairs}
    return {key: value for key, value in fields.items() if key not in ("names", "eval")}


def _yaml(path: Path) -> dict[str, Any]:
    text = annotation_files.read_text(path, annotation_files.MIB)
    try:
        fields = yaml.load(text, yaml.BaseLoader)  # All text, so that a class `no` is not False.
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML ({error}). Fix or remove it.") from error
    return {key.strip().lower(): x for key, x in fields.items()} if isinstance(fields, dict) else {}


def _names(names: Any, path: Path) -> list[str]:
    if isinstance(names, dict):
        names = [names.get(str(label)) for label in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(each, str) and each for each in names):
        raise InputError(f"{path}: `names` must be a list, or give a name to each number from 0.")
    return list(map(examples.clean_name, names))


def _places(fields: dict[str, Any], bases: list[Path]) -> list[tuple[str, str, list[Path]]]:
    root = _resolve(str(fields.get("path", "")), bases)
    return [
        (splits.named(key) or "", str(text), [root, *bases] if root else bases)
        for key, value in fields.items()
        if splits.is_bare(key)
        for text in (value if isinstance(value, list) else [value])
        if text and text not in ("null", "~")
    ]


def _resolve(text: str, bases: list[Path]) -> Path | None:
    """Drops folders from the front, such as another machine's, until the rest exists."""
    parts = [
        part for part in text.strip().replace("\\", "/").split("/") if part not in ("", ".", "..")
    ]
    # The last folder alone, such as `images`, might be every split's.
    shortest = 2 if len(parts) > 1 and splits.named(parts[-2]) else 1
    ends = (Path(*parts[start:]) for start in range(len(parts) - shortest + 1))
    return next((base / end for end in ends for base in bases if (base / end).exists()), None)
