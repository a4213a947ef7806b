"""The class names and splits of YOLO data: Ultralytics' YAML, or Darknet's and CVAT's lists."""

import dataclasses
from pathlib import Path
from typing import Any

import yaml

from official_revnet.data import examples
from official_revnet.data.formats import annotation_files, splits
from official_revnet.data.formats.tree import Tree
from official_revnet.errors import InputError
from official_revnet.files import image_files

_NAME_LISTS = ("classes.txt", "labels.txt", "class_names.txt", "_darknet.labels")


@dataclasses.dataclass
class Settings:
    """What the files beside the labels say.

    Attributes:
      places: Each split, with a folder or a list of its images, and the file that names that.
      files: Those that were read.
    """

    names: list[str] = dataclasses.field(default_factory=list)
    places: list[tuple[str, str, Path]] = dataclasses.field(default_factory=list)
    files: set[Path] = dataclasses.field(default_factory=set)
    has_keypoints: bool = False

    def splits(self, tree: Tree, skip: examples.Skip) -> dict[Path, list[str]]:
        """The splits in which each image is listed. Empty if nothing lists any."""
        found: dict[Path, list[str]] = {}
        for split, text, named_in in self.places:
            place = _resolve(text, [named_in.parent, tree.base])
            if place is None:
                skip(text, f"is named in {named_in} but was not found")
            elif place.is_dir():
                for image in image_files.files_under(place):
                    found.setdefault(image, []).append(split)
            else:
                for line in annotation_files.lines(place):
                    if listed := tree.locate(line, place):
                        found.setdefault(listed, []).append(split)
                    else:
                        skip(line, f"is named in {place} but was not found")
        return found


def read(tree: Tree) -> Settings:
    settings, named = Settings(), {}
    for path in tree.files(".yaml", ".yml"):
        if "names" in (fields := _yaml(path)):
            named[path] = _names(fields["names"], path)
            settings.has_keypoints |= "kpt_shape" in fields
            settings.places += _places(fields, path)
    for path in tree.files(".data"):
        pairs = (line.partition("=") for line in annotation_files.lines(path))
        settings.places += _places({key.strip(): value.strip() for key, _, value in pairs}, path)
    texts = tree.files(".txt", ".labels")
    if not named:
        lists = tree.files(".names") or [each for each in texts if each.name.lower() in _NAME_LISTS]
        named = {
            path: list(map(examples.clean_name, annotation_files.lines(path))) for path in lists
        }
    if not settings.places:
        lists = [
            path for path in texts if splits.is_bare(path.stem) and path.stem not in tree.images
        ]
        settings.places = [(splits.named(path.stem) or "", path.name, path) for path in lists]
    for path, names in named.items():
        if settings.names not in ([], names):
            raise InputError(
                f"{next(iter(named))} and {path} name the classes differently. Remove the one "
                "that does not belong to the labels."
            )
        settings.names = names
    settings.files = {*named, *(path for *_, path in settings.places)}
    return settings


def _yaml(path: Path) -> dict[str, Any]:
    annotation_files.check_size(path, annotation_files.MIB)
    text = annotation_files.decode(path.read_bytes(), path)
    try:
        fields = yaml.load(text, yaml.BaseLoader)  # All text, so that a class `no` is not False.
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML ({error}). Fix or remove it.") from error
    return fields if isinstance(fields, dict) else {}


def _names(names: Any, path: Path) -> list[str]:
    if isinstance(names, dict):
        names = [names.get(str(label)) for label in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(each, str) and each for each in names):
        raise InputError(f"{path}: `names` must be a list, or give a name to each number from 0.")
    return list(map(examples.clean_name, names))


def _places(fields: dict[str, Any], path: Path) -> list[tuple[str, str, Path]]:
    return [
        (splits.named(key) or "", str(text), path)
        for key, value in fields.items()
        if splits.is_bare(key) and key != "eval"  # Darknet's `eval` names a metric.
        for text in (value if isinstance(value, list) else [value])
        if text and text not in ("null", "~")
    ]


def _resolve(text: str, bases: list[Path]) -> Path | None:
    """Drops folders from the front, such as another machine's, until the rest exists."""
    parts = [part for part in text.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    # The last folder alone, such as `images`, might be every split's.
    shortest = 2 if len(parts) > 1 and splits.named(parts[-2]) else 1
    ends = (Path(*parts[start:]) for start in range(len(parts) - shortest + 1))
    return next((base / end for end in ends for base in bases if (base / end).exists()), None)
