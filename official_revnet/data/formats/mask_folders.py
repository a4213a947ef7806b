"""Images with a mask each: in a folder of masks, Pascal VOC's among them, or beside the image."""

import functools
import re
from pathlib import Path

from official_revnet.data import examples
from official_revnet.data.formats import mask_labels, splits, voc_lists
from official_revnet.data.formats.tree import IMAGE_WORDS, MASK_WORDS, Pair, Tree, images_in
from official_revnet.files import image_files

_VOC_FOLDER = "segmentationclass"
# They show the labels to people, or number the objects and not their classes.
_NOT_CLASSES = re.compile(r"visuali[sz]ation|segmentationobject", re.IGNORECASE)
_MARK = re.compile(rf"[-_. ]({MASK_WORDS.pattern})$|^({MASK_WORDS.pattern})[-_. ]", re.IGNORECASE)
_IMAGE_MARK = re.compile(
    rf"[-_. ]({IMAGE_WORDS.pattern}|sat)$|^({IMAGE_WORDS.pattern})[-_. ]", re.IGNORECASE
)
_FILES_SAMPLED = 3
_FEW_COLOURS = 64


def find(tree: Tree) -> examples.Reading | None:
    folders = [each for each in tree.image_folders if not _NOT_CLASSES.search(each.name)]
    masks, is_named = _masks(tree, folders)
    if not masks:
        return None
    images: dict[str, list[Path]] = {}
    for path in (path for folder in folders for path in images_in(folder) if path not in masks):
        images.setdefault(_key(path), []).append(path)
    if 2 * sum(_key(mask) in images for mask in masks) < min(len(masks), len(images) or 1):
        return None
    is_voc = all(mask.parent.name.lower() == _VOC_FOLDER for mask in masks)
    first = min(masks)
    return examples.Reading(
        f"images with masks, such as {tree.inside(first)}",
        [examples.SEMANTIC_SEGMENTATION],
        functools.partial(_read, tree, sorted(masks), images, is_voc),
        examples.Certainty.SURE if is_voc else examples.Certainty.LIKELY,
        explains_folders=is_named,
    )


def _masks(tree: Tree, folders: list[Path]) -> tuple[set[Path], bool]:
    """The files that may be masks, and whether the names of their folders say so."""

    def has_word(folder: Path, pattern: re.Pattern[str]) -> bool:
        parts = tree.inside(folder).parts
        return any(pattern.fullmatch(word) for part in parts for word in splits.words(part))

    def inside(chosen: list[Path]) -> set[Path]:
        return {path for folder in chosen for path in images_in(folder)}

    if voc := [each for each in folders if each.name.lower() == _VOC_FOLDER]:
        return inside(voc), True
    # `with_mask` and `seg_train` hold photos, so a name alone is not enough.
    has_images = any(has_word(each, IMAGE_WORDS) for each in folders)
    named = [
        each
        for each in folders
        if has_word(each, MASK_WORDS)
        and not any(map(IMAGE_WORDS.fullmatch, splits.words(each.name)))
        and (has_images or _is_flat(each))
    ]
    if 0 < len(named) < len(folders):
        return inside(named), True
    marked = {path for each in folders for path in images_in(each) if _MARK.search(path.stem)}
    if marked:
        return marked, False
    flat = [each for each in folders if _is_flat(each)]
    return inside(flat) if 2 * len(flat) == len(folders) else set(), False


def _is_flat(folder: Path) -> bool:
    """Whether the first images of a folder have few colours, as masks do."""
    paths = images_in(folder)[:_FILES_SAMPLED]
    if any(path.suffix.lower() in (".jpg", ".jpeg") for path in paths):
        return False
    try:
        return all(image_files.load(path).convert("RGB").getcolors(_FEW_COLOURS) for path in paths)
    except image_files.UnreadableImageError:
        return False


def _key(path: Path) -> str:
    """What the names `p1.jpg`, `p1_mask.png` and `img_p1.jpg` share."""
    return _IMAGE_MARK.sub("", _MARK.sub("", examples.clean_name(path.stem)))


def _read(
    tree: Tree,
    masks: list[Path],
    images: dict[str, list[Path]],
    is_voc: bool,
    task: str,
    skip: examples.Skip,
) -> examples.Source:
    pairs: list[Pair] = []
    for mask in masks:
        candidates = images.get(_key(mask), [])
        same_name = [each for each in candidates if each.stem == mask.stem]
        if image := tree.nearest(mask, same_name or candidates):
            pairs.append(tree.pair(image, mask))
        else:
            skip(mask, "has no image of the same name")
    used = {*masks, *(pair.image for pair in pairs)}
    tree.report_unused(used, "has no mask of the same name", skip)
    pairs = list(voc_lists.split(pairs, "Segmentation", skip))
    folders = [masks[0].parent.parent, tree.base, *tree.wrappers]
    labels = mask_labels.learn([pair.labels for pair in pairs], folders, is_voc)
    every_example = (
        examples.Example(name, split, image, mask=mask, origin=str(mask))
        for name, split, image, mask in pairs
    )
    source_format = "Pascal VOC" if is_voc else "images and masks"
    return examples.Source(
        source_format, task, labels.names, every_example, labels.read, labels.notes
    )
