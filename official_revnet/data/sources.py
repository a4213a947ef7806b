"""Recognises which kind of data a path holds, and refuses to guess between two."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path

from official_revnet.data import readings
from official_revnet.data.audit.ledger import Ledger, may_hold_labels
from official_revnet.data.formats import class_folders, coco, dota, mask_folders, tables, voc, yolo
from official_revnet.data.formats.tree import TABLE_SUFFIXES, Tree, images_in
from official_revnet.data.readings import Certainty, Choices, Reading
from official_revnet.errors import InputError
from official_revnet.files import idx
from official_revnet.images import listing
from official_revnet.labels import examples

FORMATS = ("idx", "voc", "masks", "coco", "yolo", "dota", "csv", "split_folders", "class_folders")
_OF_FOLDERS = ("split_folders", "class_folders")
_UNUSED_FILES_REPORTED = 5


class OtherTaskError(InputError):
    """The source has labels, but not for the task that was asked for."""


def read(path: Path, choices: Choices, skip: readings.Skip) -> readings.Source:
    """Reads a source. `skip` is told what is left out; of many unused files, only their number."""
    return read_into(Ledger(skip, _UNUSED_FILES_REPORTED), path, choices)


def read_into(ledger: Ledger, path: Path, choices: Choices) -> readings.Source:
    """Reads a source, and enters each of its files in `ledger` as the examples are taken."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Give the folder that holds your images.")
    wanted = choices.format or ("csv" if choices.label_column else None)
    if choices.label_column and wanted != "csv":
        raise InputError(f"--label_column is for CSV files, but --format is {wanted}. Remove one.")
    imagenet = path / class_folders.IMAGENET_IMAGES
    tree = Tree(imagenet if imagenet.is_dir() else path)
    if not (readings := _readings(tree, wanted, choices)):
        raise InputError(_no_layout(path, wanted) + _unmatched(tree))
    name = _choose(path, tree, readings, choices.task, is_named=bool(wanted))
    if readings[name].doubt and not choices.task:
        raise InputError(readings[name].doubt)
    source = readings[name].read(choices.task or readings[name].tasks[0], ledger.skip)
    for other, reading in readings.items():
        if other not in (name, *_OF_FOLDERS) and reading.certainty:
            source.notes.append(f"Left out: {reading.description}. --format={other} reads those.")
    find_column = functools.partial(tables.find_column, tree, choices, name == "csv")
    return ledger.follow(dataclasses.replace(source, find_column=find_column), path, tree)


def _readings(tree: Tree, wanted: str | None, choices: Choices) -> dict[str, Reading]:
    finders: list[Callable[[Tree], Reading | None]] = [
        _find_idx,
        voc.find,
        lambda tree: mask_folders.find(tree, is_chosen=wanted == "masks"),
        coco.find,
        yolo.find,
        dota.find,
        lambda tree: tables.find(tree, choices),
        class_folders.as_splits,
        class_folders.as_classes,
    ]
    found: dict[str, Reading] = {}
    for name, find in zip(FORMATS, finders, strict=True):
        try:
            is_possible = name in ("coco", "csv") or not tree.only_file
            if is_possible and wanted in (None, name) and (reading := find(tree)):
                found[name] = reading
        except InputError:
            # A damaged file of another format does not matter beside a plain case of one.
            if not any(each.certainty == Certainty.SURE for each in found.values()):
                raise
    return found


def _choose(
    path: Path, tree: Tree, readings: dict[str, Reading], task: str | None, is_named: bool
) -> str:
    possible = {
        name: reading
        for name, reading in readings.items()
        if is_named or (reading.certainty and not _is_explained(name, readings))
    }
    if not possible:
        raise InputError(
            f"{_no_layout(path, None)}{_unmatched(tree)}\n"
            f"If you mean it, choose:{_listed(readings)}"
        )
    fitting = {name: each for name, each in possible.items() if task in (None, *each.tasks)}
    if not fitting:
        offered = dict.fromkeys(each for reading in possible.values() for each in reading.tasks)
        others = {name: x for name, x in readings.items() if x.certainty and task in x.tasks}
        raise OtherTaskError(
            f"The task is {task}, but {path} has labels for {' and '.join(offered)} only. Give "
            f"other data, or another task.{' Or choose:' if others else ''}{_listed(others)}"
        )
    best = max(each.certainty for each in fitting.values())
    likeliest = {name: each for name, each in fitting.items() if each.certainty == best}
    if len(likeliest) > 1 and best != Certainty.SURE:
        raise InputError(f"{path} can be read in more than one way. Choose:{_listed(likeliest)}")
    return next(iter(likeliest))


def _is_explained(name: str, readings: dict[str, Reading]) -> bool:
    """Says whether a reading before this one shows that its folders are not classes."""
    earlier = FORMATS[: FORMATS.index(name)] if name in _OF_FOLDERS else ()
    return any(readings[other].explains_folders for other in earlier if other in readings)


def _listed(readings: dict[str, Reading]) -> str:
    return "".join(f"\n  --format={name} for {each.description}" for name, each in readings.items())


def _find_idx(tree: Tree) -> Reading | None:
    for folder in (*tree.wrappers, tree.base):
        if splits := [split for split in ("train", "test") if idx.find(folder, split, "images")]:
            break
    else:
        return None

    def read(task: str, _: readings.Skip) -> readings.Source:
        every_example = (
            examples.Example(
                f"{split}/{index}",
                split,
                image[..., 0] if image.shape[-1] == 1 else image,
                int(label),
            )
            for split in splits
            for index, (image, label) in enumerate(zip(*idx.read_split(folder, split), strict=True))
        )
        files = (idx.find(folder, split, part) for split in splits for part in ("images", "labels"))
        return readings.Source("IDX", task, [], every_example, files=[*filter(None, files)])

    return Reading("IDX files", [examples.CLASSIFICATION], read, Certainty.SURE)


def _unmatched(tree: Tree) -> str:
    """Returns a line on an image that is not read, or on a label file beside an image."""
    if unread := listing.name_unread_format(tree.other_files()):
        return unread
    file = tree.only_file or next(
        filter(may_hold_labels, tree.files(*TABLE_SUFFIXES, ".xml", ".txt")), None
    )
    if not (file and tree.image_folders):
        return ""
    image = images_in(next(iter(tree.image_folders)))[0]
    return (
        f"\nThe labels in {file} match no image, and images such as {image} have no label. They "
        "may belong together: check that their names agree."
    )


def _no_layout(path: Path, wanted: str | None) -> str:
    if wanted:
        return f"{path} holds nothing in the format {wanted}. Check the folder, or the flags."
    return (
        f"{path} is in no layout that can be read. Give a COCO or CSV file, or an unpacked folder "
        "that holds one of:\n"
        "  two or more class folders of images, alone or under train, val and test\n"
        "  images, each with a Pascal VOC file, a YOLO or DOTA file, or a mask of the same name\n"
        "  images, with COCO JSON files or with CSV files of classes or boxes\n"
        "  IDX files, such as train-images-idx3-ubyte"
    )
