"""Images with a mask each: in a folder of masks, Pascal VOC's among them, or beside the image."""

import dataclasses
import functools
import re
from pathlib import Path

from official_revnet.data import readings
from official_revnet.data.formats import class_lists, mask_labels, splits, voc_lists
from official_revnet.data.formats.tree import IMAGE_WORDS, MASK_WORDS, Tree, images_in, name_key
from official_revnet.images import appearance, listing
from official_revnet.labels import examples

_VOC_FOLDER = "segmentationclass"
# They show the labels to people, or number the objects and not their classes.
_NOT_CLASSES = re.compile(r"visuali[sz]ation|segmentationobject", re.IGNORECASE)
MARK = re.compile(
    rf"[-_. ]({MASK_WORDS.pattern})[-_ (]*\d?\d?\)?$|^({MASK_WORDS.pattern})[-_. ]", re.IGNORECASE
)
_IMAGE_MARK = re.compile(
    rf"[-_. ]({IMAGE_WORDS.pattern}|sat)$|^({IMAGE_WORDS.pattern})[-_. ]", re.IGNORECASE
)
_TABLES_OF_CLASSES = r"_classes\.csv|(label_)?class_dict(_seg)?\.csv"
_FILES_SAMPLED = 3


def find(tree: Tree) -> readings.Reading | None:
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
    return readings.Reading(
        f"images with masks, such as {tree.inside(min(masks))}",
        [examples.SEMANTIC_SEGMENTATION],
        functools.partial(_read, tree, sorted(masks), images, is_voc),
        readings.Certainty.SURE if is_voc else readings.Certainty.LIKELY,
        explains_folders=is_named,
    )


def _masks(tree: Tree, folders: list[Path]) -> tuple[set[Path], bool]:
    """Returns the files that may be masks, and whether the names of their folders say so."""

    def inside(chosen: list[Path]) -> set[Path]:
        return {path for folder in chosen for path in images_in(folder)}

    if voc := [each for each in folders if each.name.lower() == _VOC_FOLDER]:
        return inside(voc), True
    # `with_mask` and `seg_train` hold photos, so a name alone is not enough.
    has_images = any(tree.is_named_for(each, IMAGE_WORDS) for each in folders)
    named = [
        each
        for each in folders
        if tree.is_named_for(each, MASK_WORDS)
        and not any(map(IMAGE_WORDS.fullmatch, splits.words(each.name)))
        and (has_images or _is_flat(each))
    ]
    if 0 < len(named) < len(folders):
        return inside(named), True
    marked = {path for each in folders for path in images_in(each) if MARK.search(path.stem)}
    if marked:
        return marked, False
    flat = [each for each in folders if _is_flat(each)]
    return inside(flat) if 2 * len(flat) == len(folders) else set(), False


def _is_flat(folder: Path) -> bool:
    """Says whether the first images of a folder are lossless, and look like masks."""
    paths = images_in(folder)[:_FILES_SAMPLED]
    return all(not listing.has_jpeg_suffix(x) and appearance.is_like_a_mask(x) for x in paths)


def _key(path: Path) -> str:
    """Returns what the names `p1.jpg`, `p1_mask.png` and `img_p1.jpg` share."""
    return _IMAGE_MARK.sub("", MARK.sub("", name_key(path.stem)))


def _read(
    tree: Tree,
    masks: list[Path],
    images: dict[str, list[Path]],
    is_voc: bool,
    task: str,
    skip: readings.Skip,
) -> readings.Source:
    keys = set(map(_key, masks))
    by_image: dict[tuple[Path, Path], list[Path]] = {}
    for mask in masks:
        # Beside `p1.png`, `p1_2.png` is a second mask, unless an image has its name.
        first = re.sub(r"[-_. ]+[^-_. ]+$", "", _key(mask))
        candidates = images.get(_key(mask)) or images.get(first, []) * (first in keys)
        same_name = [each for each in candidates if each.stem == mask.stem]
        if image := tree.nearest(mask, same_name or candidates):
            by_image.setdefault((image, mask.parent), []).append(mask)
        else:
            skip(mask, readings.NO_IMAGE)
    for (image, _), several in by_image.items():
        for path in [image, *several] if len(several) > 1 else ():
            skip(path, f"one image has {len(several)} masks; paint them into one file")
    single = (tree.pair(image, own[0]) for (image, _), own in by_image.items() if len(own) == 1)
    pairs, lists = voc_lists.split(single, "Segmentation", skip)
    folders = [masks[0].parents[1], tree.base, *tree.wrappers, *masks[0].parents]
    nearby = [path for path in tree.files(".txt", ".csv", ".names") if path.parent in folders]
    nearby.sort(key=lambda path: folders.index(path.parent))
    class_list = class_lists.choose(nearby, r"labelmap\.txt", _TABLES_OF_CLASSES)[:1]
    pairs = [dataclasses.replace(pair, mask=Path(pair.origin)) for pair in pairs]
    names, read, notes = mask_labels.learn([x.mask for x in pairs if x.mask], is_voc, *class_list)
    name = "Pascal VOC" if is_voc else "images and masks"
    return readings.Source(name, task, names, pairs, read, notes, lists + class_list)
