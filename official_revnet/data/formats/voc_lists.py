"""Pascal VOC's lists, in `ImageSets`, of which images are in which split."""

import dataclasses
import functools
import re
from collections.abc import Iterable
from pathlib import Path

from official_revnet.data.formats import annotation_files, splits
from official_revnet.data.formats.tree import name_key
from official_revnet.data.readings import Skip
from official_revnet.images import listing
from official_revnet.labels.examples import Example

# A later list wins: trainval repeats val, and no held-out image may be trained on.
_LISTS = ("trainval", "train", "test", "valid", "validation", "val")


def split(pairs: Iterable[Example], kind: str, skip: Skip) -> tuple[list[Example], list[Path]]:
    """Applies the lists in `ImageSets/KIND`, in or beside each pair's folder. Returns those too."""
    found, unseen = [], dict[Path, set[str]]()

    @functools.cache
    def lists_for(folder: Path) -> tuple[Path, dict[str, str]]:
        for lists in _named(_named([folder, folder.parent], "imagesets"), kind.lower()):
            if listed := _read(lists):
                unseen.setdefault(lists, set(listed))
                return lists, listed
        return folder, {}

    for pair in pairs:
        lists, listed = lists_for((labels := Path(pair.origin)).parent)
        if listed and (name := name_key(labels.stem)) in listed:
            unseen[lists].discard(name)
            found.append(dataclasses.replace(pair, split=listed[name]))
        elif listed:
            for path in (pair.image, labels):
                skip(path, f"is in no list of {lists}")
        else:
            found.append(pair)
    for lists, names in unseen.items():
        for name in sorted(names):
            skip(name, f"is listed in {lists}, but lacks an image or an annotation")
    return found, [path for lists in unseen for path in listing.entries(lists)]


def _named(folders: list[Path], name: str) -> list[Path]:
    return [x for each in folders for x in each.iterdir() if x.name.lower() == name and x.is_dir()]


def _read(folder: Path) -> dict[str, str]:
    """Reads `train.txt` and its fellows, or without those, each class's `CLASS_train.txt`."""
    files = listing.entries(folder)
    for prefix, flag in (("", ""), (".+_", r"\s+(-1|0|1)$")):
        listed = {}
        for word in _LISTS:
            paths = [x for x in files if re.fullmatch(rf"{prefix}{word}\.txt", x.name.lower())]
            for line in (line for path in paths for line in annotation_files.lines(path)):
                file = Path(re.sub(flag, "", line).replace("\\", "/"))
                name = file.stem if listing.has_image_suffix(file) else file.name
                listed[name_key(name)] = splits.named(word) or word
        if listed:
            return listed
    return {}
