"""Pascal VOC's lists, in `ImageSets`, of which images are in which split."""

import functools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from official_revnet.data import examples
from official_revnet.data.formats import annotation_files, splits
from official_revnet.data.formats.annotation_files import child
from official_revnet.data.formats.tree import Pair
from official_revnet.files import image_files

# A later list wins: trainval repeats val, and no held-out image may be trained on.
_LISTS = ("trainval", "train", "test", "valid", "validation", "val")


def split(pairs: Iterable[Pair], kind: str, skip: examples.Skip) -> Iterator[Pair]:
    """Applies the lists in `ImageSets/KIND`, where a pair's folder has those beside or in it."""
    unseen: dict[Path, set[str]] = {}

    @functools.cache
    def lists_for(folder: Path) -> tuple[Path, dict[str, str]]:
        for base in (folder, folder.parent):
            if lists := child(child(base, "ImageSets"), kind):
                listed = _read(lists)
                unseen.setdefault(lists, set(listed))
                return lists, listed
        return folder, {}

    for pair in pairs:
        lists, listed = lists_for(pair.labels.parent)
        name = examples.clean_name(pair.labels.stem)
        if not listed:
            yield pair
        elif name in listed:
            unseen[lists].discard(name)
            yield pair._replace(split=listed[name])
        else:
            skip(pair.labels, f"is in no list of {lists}")
    for lists, names in unseen.items():
        for name in sorted(names):
            skip(name, f"is listed in {lists}, but lacks an image or an annotation")


def _read(folder: Path) -> dict[str, str]:
    """Reads `train.txt` and its fellows, or without those, each class's `CLASS_train.txt`."""
    files = image_files.entries(folder)
    for prefix, flag in (("", ""), (".+_", r"\s+(-1|0|1)$")):
        listed = {}
        for word in _LISTS:
            for path in files:
                if re.fullmatch(rf"{prefix}{word}\.txt", path.name.lower()):
                    for line in annotation_files.lines(path):
                        file = Path(re.sub(flag, "", line).replace("\\", "/"))
                        name = file.stem if image_files.has_image_suffix(file) else file.name
                        listed[examples.clean_name(name)] = splits.named(word) or word
        if listed:
            return listed
    return {}
