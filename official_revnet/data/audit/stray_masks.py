"""Recognises a mask that a reader has taken for a photo."""

import functools
import os
import re
from pathlib import Path

from official_revnet.data.formats import mask_folders
from official_revnet.data.formats.tree import MASK_WORDS, Tree, name_key
from official_revnet.images import appearance, image_files, listing
from official_revnet.labels import examples

_LAST_WORD = re.compile(r"[-_. ][^-_. ]+$")
_ONLY_MASKS = re.compile(f"{MASK_WORDS.pattern}|segmentation(class|object)", re.IGNORECASE)


class StrayMasks:
    """Compares each image of a source with those that it could be the mask of."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        # By strings, since making and comparing a Path for each image takes several times as long.
        self._images_by_name = functools.cache(lambda folder: _images_by_name(Path(folder)))
        self._is_for_masks = functools.cache(lambda x: tree.is_named_for(Path(x), MASK_WORDS))

    def recognise(self, example: examples.Example) -> str | None:
        """Returns why the example's image is a mask, or None if it is not."""
        if not isinstance(example.image, Path) or example.mask:
            return None
        if example.boxes:
            return "is a mask, and no photo" if self._stands_in_for_a_photo(example) else None
        photo = self._find_photo(example.image)
        return f"is the mask of {photo.name}, and no photo" if photo else None

    def _stands_in_for_a_photo(self, example: examples.Example) -> bool:
        """Says whether boxes were matched by name with a mask, because their photo is missing."""
        folder = example.file.parent
        return (
            self._is_for_masks(folder)
            and bool(_ONLY_MASKS.fullmatch(folder.name))
            and folder != Path(example.origin).parent
            and appearance.is_like_a_mask(example.file)
        )

    def _find_photo(self, path: Path) -> Path | None:
        """Returns the photo whose mask this image is, if it is one.

        Names or looks alone prove nothing: `face_mask.jpg` may be a photo, and a drawing has few
        colours. So it must look like a mask, and be named after another image of its size.
        """
        folder, own_name = os.path.split(path)
        stem = name_key(path.stem)
        unmarked, shorter = mask_folders.MARK.sub("", stem), _LAST_WORD.sub("", stem)
        stems = dict.fromkeys((stem, unmarked, shorter, _LAST_WORD.sub("", shorter)))
        beside = self._images_by_name(folder)
        names = (name for each in stems for name in beside.get(each, ()))
        photos = [Path(folder, name) for name in names if name != own_name]
        if in_mask_folder := self._is_for_masks(folder):
            elsewhere = (image for each in stems for image in self._tree.images.get(each, ()))
            photos += [image for image in elsewhere if not self._is_for_masks(image.parent)]
        if not photos or not appearance.is_like_a_mask(path):
            return None
        size, is_named = image_files.upright_size(path), in_mask_folder or unmarked != stem
        alike = (photo for photo in photos if image_files.upright_size(photo) == size)
        return next((x for x in alike if is_named or not appearance.is_like_a_mask(x)), None)


def _images_by_name(folder: Path) -> dict[str, tuple[str, ...]]:
    found: dict[str, tuple[str, ...]] = {}
    for name in listing.image_names(folder):
        key = name_key(name.rpartition(".")[0])
        found[key] = (*found.get(key, ()), name)
    return found
