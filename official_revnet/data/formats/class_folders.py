"""One folder per class, alone or under train, val and test. ImageNet is such a source.

The folders at the top are either the classes or the splits. Their names alone cannot tell, as a
class may be called `train`; so both readings are offered, each as sure as the structure allows.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from official_revnet.data import readings
from official_revnet.data.formats import annotation_files, splits
from official_revnet.data.formats.annotation_files import some
from official_revnet.data.formats.tree import IMAGE_WORDS, Tree
from official_revnet.data.readings import Certainty
from official_revnet.errors import InputError
from official_revnet.images import listing
from official_revnet.labels import examples

_BATCH = re.compile(r"(batch|part|set|fold|folder|shard|images?)[-_ ]*\d+$", re.IGNORECASE)
# Kaggle's ImageNet keeps these three levels above its images, whose val folder is unsorted.
IMAGENET_IMAGES = Path("ILSVRC/Data/CLS-LOC")
_IMAGENET_VAL_LABELS, _IMAGENET_NAMES = "LOC_val_solution.csv", "LOC_synset_mapping.txt"


def as_classes(tree: Tree) -> readings.Reading | None:
    """Returns the reading in which the top folders are the classes."""
    folders = tree.subfolders(tree.base)
    names = _names(folders)
    if len(names) < 2:
        return None
    named = set(filter(None, map(splits.named, names)))
    inner_splits = [_has_splits(tree, folder) for folder in folders]
    is_doubtful = (
        ("train" in named and len(named) > 1)
        or all(map(splits.named, names))
        or any(IMAGE_WORDS.fullmatch(name.lower()) for name in names)
        or any(inner_splits) != all(inner_splits)
    )
    certainty = Certainty.POSSIBLE if all(map(_BATCH.search, names)) else Certainty.LIKELY
    return readings.Reading(
        f"the classes {some(names)}",
        [examples.CLASSIFICATION],
        lambda task, _: _read(tree.base, {tree.base: "train"}, names, all(inner_splits), task),
        Certainty.DOUBTFUL if is_doubtful else certainty,
    )


def as_splits(tree: Tree) -> readings.Reading | None:
    """Returns the reading in which the top folders are splits, with the classes inside each."""
    inner = {top: _unwrapped(tree, top) for top in tree.subfolders(tree.base)}
    classes = {top: {*_names(tree.subfolders(folder))} for top, folder in inner.items()}
    nested = [top for top in inner if len(classes[top]) > 1 and not _has_splits(tree, inner[top])]
    alike = [a for a in nested if any(len(classes[a] & classes[b]) > 1 for b in nested if b != a)]
    found = {top: (splits.hinted if top in alike else splits.named)(top.name) for top in inner}
    if not any(found[top] == "train" for top in nested):
        # Folders with the same classes in each, such as set1 and set2, are all for training.
        found |= {top: "train" for top in alike if not found[top]}
    train = [top for top in nested if found[top] == "train"]
    if not train:
        return None
    names = sorted({name for top in train for name in classes[top]})

    def read(task: str, _: readings.Skip) -> readings.Source:
        chosen = {inner[top]: split for top, split in found.items() if split}
        source = _read(tree.base, chosen, names, False, task)
        if others := some(top.name for top in inner if not found[top]):
            source.notes.append(f"Left out {others}: beside train, but not named val or test.")
        if unusual := [f"{x.name} as {to}" for x, to in found.items() if to not in (None, x.name)]:
            source.notes.append(f"Read the folder {', '.join(unusual)}.")
        return source

    is_named = all(splits.hinted(top.name) for top in train)
    others_differ = not any(not found[top] and classes[top] for top in inner)
    is_plain = is_named and (
        len(set(filter(None, found.values()))) > 1
        or (others_differ and all(splits.is_bare(top.name) for top in train))
    )
    description = f"the classes {some(names)}, inside {some(t.name for t in inner if found[t])}"
    is_doubtful = any(IMAGE_WORDS.fullmatch(name.lower()) for name in names)
    certainty = Certainty.DOUBTFUL if is_doubtful else Certainty.LIKELY
    return readings.Reading(description, [examples.CLASSIFICATION], read, certainty, is_plain)


def _names(folders: list[Path]) -> list[str]:
    return sorted({examples.clean_name(path.name) for path in folders})


def _has_splits(tree: Tree, folder: Path) -> bool:
    inner = [path.name for path in tree.subfolders(_unwrapped(tree, folder))]
    found = {splits.named(name) for name in inner if splits.is_bare(name)}
    return "train" in found and len(found) > 1


def _unwrapped(tree: Tree, folder: Path) -> Path:
    """Steps through lone folders, as in `seg_train/seg_train/CLASS`."""
    while len(inner := tree.subfolders(folder)) == 1 and inner[0] not in tree.image_folders:
        folder = inner[0]
    return folder


def _read(
    root: Path, folders: dict[Path, str], names: list[str], splits_inside: bool, task: str
) -> readings.Source:
    labels = {name: label for label, name in enumerate(names)}
    files = [_nearby(root, name) for name in (_IMAGENET_NAMES, _IMAGENET_VAL_LABELS)]
    long_names = {pair[0]: pair[-1].split(",")[0] for pair in _pairs(files[0], None)}
    listed = {pair[0]: pair[-1].split(" ")[0] for pair in _pairs(files[1], ",")}
    every_example = (
        each
        for folder, split in folders.items()
        for each in _examples(root, folder, None if splits_inside else split, labels, listed)
    )
    notes = [f"The folder {x} is a class, not a split." for x in names if splits.is_bare(x)]
    long = [long_names.get(name, name) for name in names]
    read = [*filter(None, files)]
    return readings.Source("class folders", task, long, every_example, notes=notes, files=read)


def _examples(
    root: Path, folder: Path, split: str | None, labels: dict[str, int], listed: dict[str, str]
) -> Iterator[examples.Example]:
    """Yields the images, from split folders if `split` is None. `listed` labels unsorted ones."""
    for path in filter(listing.has_image_suffix, listing.files_under(folder)):
        top, *below = path.parts[len(folder.parts) :]
        class_name = examples.clean_name(top) if below else listed.get(path.stem)
        if class_name and class_name not in labels:
            raise InputError(
                f"{path} is of the class {class_name!r}, which has no training images. Spell its "
                "folder as under train, or remove it."
            )
        if class_name:
            own = split or next(filter(None, map(splits.named, below[:-1])), "train")
            yield examples.Example(str(path.relative_to(root)), own, path, labels[class_name])


def _nearby(root: Path, name: str) -> Path | None:
    folders = [root, *root.parents[: len(IMAGENET_IMAGES.parts)]]
    return next((folder / name for folder in folders if (folder / name).is_file()), None)


def _pairs(path: Path | None, separator: str | None) -> list[list[str]]:
    return [line.split(separator, 1) for line in annotation_files.lines(path)] if path else []
