"""The files of a source, and which image each label file or each name in a list means."""

import collections
import functools
import itertools
import operator
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from official_revnet.data import examples
from official_revnet.data.formats import splits
from official_revnet.errors import InputError
from official_revnet.files import image_files

# Words that say what a folder or a file is for, and not which images it is about.
IMAGE_WORDS = re.compile(r"(jpeg|png|train|val|test)?(images?|imgs?)")
MASK_WORDS = re.compile(
    r"(train|val|test)?(masks?|labels?|annot|annotations?|anns?|gts?|truth|groundtruth|trimaps?"
    r"|segs?|segmentations?)"
)
_FILLERS = ("jpeg", "png", "class", "ground", "xml", "xmls")


class Pair(NamedTuple):
    name: str
    split: str
    image: Path
    labels: Path


class Tree:
    """Walks a source once. The names of its images are listed only if a reader asks for them.

    Attributes:
      base: The source, or the lone folder inside it that unpacking an archive often leaves.
      image_folders: Each folder that holds images, with their number.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        *self.wrappers, self.base = _unwrapped(root)
        self.image_folders: collections.Counter[Path] = collections.Counter()
        self._others: dict[str, list[Path]] = collections.defaultdict(list)
        for path in image_files.files_under(root):
            if image_files.has_image_suffix(path):
                self.image_folders[path.parent] += 1
            else:
                self._others[path.suffix.lower()].append(path)

    def files(self, *suffixes: str) -> list[Path]:
        return [path for suffix in suffixes for path in self._others.get(suffix, ())]

    @functools.cached_property
    def images(self) -> dict[str, list[Path]]:
        """By name without the suffix."""
        found: dict[str, list[Path]] = {}
        for folder in self.image_folders:
            for path in images_in(folder):
                found.setdefault(examples.clean_name(path.stem), []).append(path)
        return found

    def inside(self, path: Path) -> Path:
        """The path below `base`, whose own name must not be taken for a split's."""
        return path.relative_to(self.base) if path.is_relative_to(self.base) else Path(path.name)

    def split_of(self, path: Path) -> str | None:
        return next(filter(None, map(splits.named, self.inside(path).parts)), None)

    def pairs(self, label_files: Iterable[Path], skip: examples.Skip) -> list[Pair]:
        """Gives each file the image of its name. Reports the files and images left over."""
        found = []
        for path in label_files:
            if image := self.partner(path):
                found.append(self.pair(image, path))
            else:
                skip(path, "has no image of the same name")
        self.report_unused([pair.image for pair in found], "has no annotation", skip)
        return found

    def pair(self, image: Path, labels: Path) -> Pair:
        folder = self.inside(image.parent)
        own = [part for part in folder.parts if subject(part)]
        split = self.split_of(image.parent) or self.split_of(labels.parent) or "train"
        return Pair("/".join([*own, examples.clean_name(image.stem)]), split, image, labels)

    def partner(self, label_file: Path) -> Path | None:
        """The image with this file's name, and of several, the one in the most similar folder."""
        candidates = self.images.get(examples.clean_name(label_file.stem), [])
        return self.nearest(label_file, candidates)

    def nearest(self, file: Path, candidates: Iterable[Path]) -> Path | None:
        """The image whose folder goes best with `file`'s. It is never in another split."""
        split, own = self._traits(file.parent)
        ranked: dict[tuple[bool, int, bool], list[Path]] = {}
        for image in candidates:
            other_split, other = self._traits(image.parent)
            if not (split and other_split) or split == other_split:
                is_for_images = any(map(IMAGE_WORDS.fullmatch, splits.words(image.parent.name)))
                rank = (image.parent != file.parent, len(own ^ other), not is_for_images)
                ranked.setdefault(rank, []).append(image)
        return _only(ranked[min(ranked)], file) if ranked else None

    def locate(self, text: str, listed_in: Path) -> Path | None:
        """Finds an image that a list names, with or without its suffix and its folders.

        Lists often keep the folders of another machine, so the longest matching end wins.
        """
        wanted = Path(examples.clean_name(text).replace("\\", "/"))
        has_suffix = image_files.has_image_suffix(wanted)
        candidates = self.images.get(wanted.stem if has_suffix else wanted.name, [])
        if len(candidates) < 2 and len(wanted.parts) < 2:
            return candidates[0] if candidates else None

        def shared(path: Path) -> int:
            own = [*path.parent.parts, path.name if has_suffix else path.stem]
            ends = [examples.clean_name(part) for part in reversed(own)]
            return len([*itertools.takewhile(bool, map(operator.eq, ends, wanted.parts[::-1]))])

        most = max(map(shared, candidates), default=0)
        best = [path for path in candidates if shared(path) == most]
        if len(best) == 1:
            return best[0]
        if split := self.split_of(listed_in):
            best = [path for path in best if self.split_of(path.parent) == split] or best
        return self.nearest(listed_in, best)

    def report_unused(self, used: Iterable[Path], why: str, skip: examples.Skip) -> None:
        """Reports each other image in the folders of those `used`."""
        used = set(used)
        for folder in sorted({path.parent for path in used}):
            for path in images_in(folder):
                if path not in used:
                    skip(path, why)

    @functools.cache  # noqa: B019 (A tree lives as long as its command.)
    def _traits(self, folder: Path) -> tuple[str | None, set[tuple[str, ...]]]:
        parts = self.inside(folder).parts if folder.is_relative_to(self.base) else ()
        return self.split_of(folder), set(filter(None, map(subject, parts)))


def images_in(folder: Path) -> list[Path]:
    paths = image_files.entries(folder)
    return [path for path in paths if image_files.has_image_suffix(path) and not path.is_dir()]


def subject(name: str) -> tuple[str, ...]:
    """The words of a name that do not just say whether it holds images or labels."""
    return tuple(
        word
        for word in splits.words(name)
        if not (IMAGE_WORDS.fullmatch(word) or MASK_WORDS.fullmatch(word) or word in _FILLERS)
    )


def _only(images: list[Path], file: Path) -> Path:
    if other := next((each for each in images if each.parent != images[0].parent), None):
        raise InputError(
            f"{file} could mean {images[0]} or {other}. Give the images names of their own, or "
            "keep each one's labels in a folder that is named like its own."
        )
    return images[0]


def _unwrapped(folder: Path) -> Iterator[Path]:
    visited = set()
    while folder.resolve() not in visited:
        yield folder
        visited.add(folder.resolve())
        entries = image_files.entries(folder)
        inner = [path for path in entries if path.is_dir()]
        if len(inner) != 1 or sum(map(image_files.has_image_suffix, entries)) > 1:
            return
        folder = inner[0]
