"""Images with a mask each: in a folder of masks, Pascal VOC's among them, or beside the image."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Callable
from pathlib import Path

from official_revnet.data import readings
from official_revnet.data.formats import class_lists, mask_labels, numbered_masks, splits, voc_lists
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
_CITYSCAPES_ENDINGS = ("labeltrainids", "labelids")
_FILES_SAMPLED = 3


def find(tree: Tree, is_chosen: bool = False) -> readings.Reading | None:
    """With `is_chosen`, the masks may be read as objects whatever they look like."""
    folders = [each for each in tree.image_folders if not _NOT_CLASSES.search(each.name)]
    masks, is_named = _masks(tree, folders)
    if not masks:
        return None
    photos = [path for folder in folders for path in images_in(folder) if path not in masks]
    masks = _of_class_numbers(masks)
    for key_of in (_key, _key_without_ending([*masks, *photos]))[: 1 + is_named]:
        images: dict[str, list[Path]] = {}
        for path in photos:
            images.setdefault(key_of(path), []).append(path)
        if 2 * sum(key_of(mask) in images for mask in masks) >= min(len(masks), len(images) or 1):
            break
    else:
        return None
    is_voc = all(mask.parent.name.lower() == _VOC_FOLDER for mask in masks)
    keys, example = {mask: key_of(mask) for mask in sorted(masks)}, tree.inside(min(masks))
    class_list = _find_class_list(tree, min(masks))
    are_numbered = not (is_voc or class_list) and numbered_masks.seem_so([*keys])
    of_objects = [examples.INSTANCE_SEGMENTATION, examples.DETECTION] * (are_numbered or is_chosen)
    doubt = (
        f"In masks such as {example}, each value is one region, so the values may number objects "
        "and not classes. Choose:\n"
        "  --task=instance_segmentation for objects of one class, or --task=detection for boxes\n"
        "  --task=semantic_segmentation for a class of each value"
    )
    return readings.Reading(
        f"images with masks, such as {example}",
        [examples.SEMANTIC_SEGMENTATION, *of_objects],
        functools.partial(_read, tree, keys, images, is_voc, class_list),
        readings.Certainty.SURE if is_voc else readings.Certainty.LIKELY,
        explains_folders=is_named,
        doubt=doubt if are_numbered else "",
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


def _of_class_numbers(masks: set[Path]) -> set[Path]:
    """Leaves out the other kinds of mask that Cityscapes and its followers have for each image."""
    kinds = (
        {x for x in masks if x.stem.lower().endswith(ending)} for ending in _CITYSCAPES_ENDINGS
    )
    return next(filter(None, kinds), masks)


def _key(path: Path) -> str:
    """Returns what the names `p1.jpg`, `p1_mask.png`, `p1.jpg.png` and `img_p1.jpg` share."""
    stem = Path(path.stem).stem if listing.has_image_suffix(Path(path.stem)) else path.stem
    return _IMAGE_MARK.sub("", MARK.sub("", name_key(stem)))


def _key_without_ending(paths: list[Path]) -> Callable[[Path], str]:
    """Returns a function that drops the words with which all names in a file's folder end."""
    endings: dict[Path, list[str]] = {}
    for path in paths:
        own = [*itertools.takewhile(lambda x: x[:1].isalpha(), _words_of(path)[:0:-1])]
        pairs = zip(endings.get(path.parent, own), own, strict=False)
        endings[path.parent] = [x for x, _ in itertools.takewhile(lambda x: x[0] == x[1], pairs)]

    def key_of(path: Path) -> str:
        words = _words_of(path)
        return "_".join(words[: len(words) - len(endings[path.parent])])

    return key_of


def _words_of(path: Path) -> list[str]:
    return re.split(r"[-_. ]+", name_key(path.stem))


def _find_class_list(tree: Tree, mask: Path) -> list[Path]:
    """Returns the one file that names the masks' classes, or none."""
    folders = [mask.parent.parent, tree.base, *tree.wrappers, *mask.parents]
    nearby = [path for path in tree.files(".txt", ".csv", ".names") if path.parent in folders]
    nearby.sort(key=lambda path: folders.index(path.parent))
    return class_lists.choose(nearby, r"labelmap\.txt", _TABLES_OF_CLASSES)[:1]


def _read(
    tree: Tree,
    masks: dict[Path, str],
    images: dict[str, list[Path]],
    is_voc: bool,
    class_list: list[Path],
    task: str,
    skip: readings.Skip,
) -> readings.Source:
    """`masks` gives each one's key in `images`."""
    keys = set(masks.values())
    by_image: dict[tuple[Path, Path], list[Path]] = {}
    for mask, key in masks.items():
        # Beside `p1.png`, `p1_2.png` is a second mask, unless an image has its name.
        first = re.sub(r"[-_. ]+[^-_. ]+$", "", key)
        candidates = images.get(key) or images.get(first, []) * (first in keys)
        same_name = [each for each in candidates if mask.stem in (each.stem, each.name)]
        if image := tree.nearest(mask, same_name or candidates):
            by_image.setdefault((image, mask.parent), []).append(mask)
        else:
            skip(mask, readings.NO_IMAGE)
    for (image, _), several in by_image.items():
        for path in [image, *several] if len(several) > 1 else ():
            skip(path, f"one image has {len(several)} masks; paint them into one file")
    single = (tree.pair(image, own[0]) for (image, _), own in by_image.items() if len(own) == 1)
    pairs, lists = voc_lists.split(single, "Segmentation", skip)
    if task != examples.SEMANTIC_SEGMENTATION:
        found, names = numbered_masks.with_objects(pairs, skip), [*numbered_masks.CLASS_NAMES]
        notes = ["Each value in a mask is read as one object, and all as one class."]
        return readings.Source("images and masks", task, names, found, notes=notes, files=lists)
    paths = [Path(pair.origin) for pair in pairs]
    names, read, notes, labels = mask_labels.learn(paths, is_voc, *class_list)
    pairs = [
        dataclasses.replace(x, mask=path, labels=labels.get(path))
        for x, path in zip(pairs, paths, strict=True)
    ]
    name = "Pascal VOC" if is_voc else "images and masks"
    return readings.Source(name, task, names, pairs, read, notes, lists + class_list)
