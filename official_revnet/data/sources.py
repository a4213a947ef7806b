"""Recognises which kind of data a path holds."""

from collections.abc import Iterator
from pathlib import Path

from official_revnet.data import examples
from official_revnet.data.formats import class_folders, coco, voc
from official_revnet.errors import InputError
from official_revnet.files import idx, image_files


def read(path: Path, task: str | None, skip: examples.Skip) -> examples.Source:
    if not path.exists():
        raise InputError(f"{path} does not exist. Give the folder that holds your images.")
    if path.is_file() and path.suffix.lower() == ".json":
        return coco.read(path, task, skip) or _refuse(path)
    for folder in _unwrapped(path):
        for reader in (_read_idx, voc.read, coco.read, class_folders.read):
            if source := reader(folder, task, skip):
                return source
    return _refuse(path)


def _unwrapped(folder: Path) -> Iterator[Path]:
    """Steps into a lone folder, as unpacking an archive often leaves one."""
    visited = set()
    while folder.is_dir() and folder.resolve() not in visited:
        yield folder
        visited.add(folder.resolve())
        inner = [path for path in image_files.entries(folder) if path.is_dir()]
        if len(inner) != 1:
            return
        folder = inner[0]


def _read_idx(folder: Path, task: str | None, skip: examples.Skip) -> examples.Source | None:
    splits = [split for split in ("train", "test") if idx.find(folder, split, "images")]
    if not splits:
        return None
    every_example = (
        examples.Example(f"{split}/{index}", split, image[..., 0], int(label))
        for split in splits
        for index, (image, label) in enumerate(zip(*idx.read_split(folder, split), strict=True))
    )
    task = examples.choose_task(task, [examples.CLASSIFICATION], "IDX")
    return examples.Source("IDX", task, [], every_example)


def _refuse(path: Path) -> examples.Source:
    raise InputError(
        f"{path} is in no layout that can be read. Give an unpacked folder that holds one of:\n"
        "  two or more class folders of images, alone or under train, val and test\n"
        "  Pascal VOC: JPEGImages, with Annotations or SegmentationClass\n"
        "  COCO: JSON files, with their images\n"
        "  IDX files, such as train-images-idx3-ubyte"
    )
