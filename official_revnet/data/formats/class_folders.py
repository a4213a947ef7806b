"""One folder per class, alone or under train, val and test. ImageNet is such a source."""

import csv
from collections.abc import Iterator
from pathlib import Path

from official_revnet.data import examples
from official_revnet.data.formats import annotation_files
from official_revnet.errors import InputError
from official_revnet.files import image_files

FORMAT = "class folders"
# Kaggle's ImageNet keeps these three levels above its images, whose val folder is unsorted.
_IMAGENET_IMAGES = Path("ILSVRC/Data/CLS-LOC")
_IMAGENET_VAL_LABELS, _IMAGENET_NAMES = "LOC_val_solution.csv", "LOC_synset_mapping.txt"


def read(root: Path, task: str | None, skip: examples.Skip) -> examples.Source | None:
    if (root / _IMAGENET_IMAGES).is_dir():
        root /= _IMAGENET_IMAGES
    splits = _split_folders(root, skip)
    train = next(folder for folder, split in splits.items() if split == "train")
    folder_names = sorted({examples.clean_name(path.name) for path in _class_folders(train)})
    if len(folder_names) < 2:
        return None
    examples.choose_task(task, [examples.CLASSIFICATION], FORMAT)
    labels = {name: label for label, name in enumerate(folder_names)}
    names_file = _nearby(root, _IMAGENET_NAMES)
    pairs = (line.split(maxsplit=1) for line in _lines(names_file))
    long_names = {pair[0]: pair[-1].split(",")[0] for pair in pairs}
    return examples.Source(
        FORMAT,
        examples.CLASSIFICATION,
        [long_names.get(name, name) for name in folder_names],
        (each for pair in splits.items() for each in _examples(root, *pair, labels, skip)),
    )


def _split_folders(root: Path, skip: examples.Skip) -> dict[Path, str]:
    folders = [path for path in image_files.entries(root) if path.is_dir()]
    splits = {path: split for path in folders if (split := examples.split_named(path.name))}
    if "train" not in splits.values():
        return {root: "train"}
    for path in folders:
        if path not in splits:
            skip(path, "a folder beside train that is not named val or test")
    return splits


def _class_folders(folder: Path) -> list[Path]:
    return [
        path
        for path in image_files.entries(folder)
        if path.is_dir() and any(map(image_files.has_image_suffix, image_files.files_under(path)))
    ]


def _examples(
    root: Path, folder: Path, split: str, labels: dict[str, int], skip: examples.Skip
) -> Iterator[examples.Example]:
    solutions = _nearby(root, _IMAGENET_VAL_LABELS) if split == "val" else None
    listed = {row[0]: row[1].split()[0] for row in csv.reader(_lines(solutions)) if row[1:]}
    for path in image_files.files_under(folder):
        top, *below = path.relative_to(folder).parts
        class_name = examples.clean_name(top) if below else listed.get(path.stem)
        if not image_files.has_image_suffix(path):
            skip(path, image_files.NOT_AN_IMAGE)
        elif class_name is None:
            skip(path, "not in a class folder")
        elif class_name not in labels:
            raise InputError(
                f"{path} is of the class {class_name!r}, which has no training images. Spell its "
                "folder as under train, or remove it."
            )
        else:
            yield examples.Example(str(path.relative_to(root)), split, path, labels[class_name])


def _nearby(root: Path, name: str) -> Path | None:
    folders = [root, *root.parents[: len(_IMAGENET_IMAGES.parts)]]
    return next((folder / name for folder in folders if (folder / name).is_file()), None)


def _lines(path: Path | None) -> list[str]:
    return annotation_files.lines(path) if path else []
