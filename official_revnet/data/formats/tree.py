"""The files of a source, and which image each label file or each name in a list means."""

import collections
import functools
import itertools
import operator
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from official_revnet.data.formats import splits
from official_revnet.errors import InputError
from official_revnet.images import listing
from official_revnet.labels import examples

# Words that say what a folder or a file is for, and not which images it is about.
IMAGE_WORDS = re.compile(r"(jpeg|png|train|val|test)?(images?|imgs?)")
MASK_WORDS = re.compile(
    r"(train|val|test)?(masks?|labels?|annot|annotations?|anns?|gts?|truth|groundtruth|trimaps?"
    r"|segs?|segmentations?)"
)
TABLE_SUFFIXES = (".csv", ".tsv")
_ROLE = re.compile(f"{IMAGE_WORDS.pattern}|{MASK_WORDS.pattern}|jpeg|png|class|ground|xmls?")


class Tree:
    """Walks a source once. The names of its images are listed only if a reader asks for them.

    Attributes:
      only_file: The source, if that is one file of labels. Its images lie in or beside its folder.
      base: The source, or the lone folder inside it that unpacking an archive often leaves.
      image_folders: Each folder that holds images, with their number.
    """

    def __init__(self, source: Path) -> None:
        self.only_file = source if source.is_file() else None
        self.image_folders: collections.Counter[Path] = collections.Counter()
        self._others: dict[str, list[Path]] = collections.defaultdict(list)
        for root in source.absolute().parents[:2] if self.only_file else [source]:
            *self.wrappers, self.base = _unwrapped(root)
            if self.only_file and source.suffix.lower() not in TABLE_SUFFIXES:
                break  # COCO's reader looks for its own images.
            for path in listing.files_under(root):
                if listing.has_image_suffix(path):
                    self.image_folders[path.parent] += 1
                else:
                    self._others[path.suffix.lower()].append(path)
            if self.image_folders:
                break
        if self.only_file:
            self._others = {source.suffix.lower(): [source]}
        self._children: dict[Path, set[Path]] = collections.defaultdict(set)
        for folder in (x for each in self.image_folders for x in (each, *each.parents)[:-1]):
            self._children[folder.parent].add(folder)
        self._traits = functools.cache(self._find_traits)

    def files(self, *suffixes: str) -> list[Path]:
        return [path for suffix in suffixes for path in self._others.get(suffix, ())]

    def other_files(self) -> Iterator[Path]:
        """Yields every file that is not named as an image."""
        return itertools.chain.from_iterable(self._others.values())

    @functools.cached_property
    def images(self) -> dict[str, list[Path]]:
        """The images, by the `name_key` of their names without the suffix."""
        found: dict[str, list[Path]] = {}
        for folder in self.image_folders:
            for path in images_in(folder):
                found.setdefault(name_key(path.stem), []).append(path)
        return found

    def named(self, stem: str) -> list[Path]:
        """Returns the images of this name: in its own letter case, or if none is, in any.

        It may keep the image's suffix, as that of `p7.png.txt` does.
        """
        found, exact = self.images.get(name_key(stem), []), examples.clean_name(stem)
        if not found and listing.has_image_suffix(Path(stem)):
            return [x for x in self.named(Path(stem).stem) if name_key(x.name) == name_key(stem)]
        return (found[1:] and [x for x in found if examples.clean_name(x.stem) == exact]) or found

    def respelt(self, paths: list[Path]) -> Path | None:
        """Returns the first of these images that exists in other letter case."""
        alike = ((x, path) for path in paths for x in self.named(path.stem))
        return next((x for x, path in alike if name_key(str(x)) == name_key(str(path))), None)

    def subfolders(self, folder: Path) -> list[Path]:
        """Returns the folders directly in `folder` that have an image at any depth."""
        return sorted(self._children[folder])

    def is_named_for(self, folder: Path, words: re.Pattern[str]) -> bool:
        parts = self.inside(folder).parts
        return any(words.fullmatch(word) for part in parts for word in splits.words(part))

    def inside(self, path: Path) -> Path:
        """Returns the path below `base`, whose own name must not be taken for a split's."""
        return path.relative_to(self.base) if path.is_relative_to(self.base) else Path(path.name)

    def split_of(self, path: Path) -> str | None:
        return next(filter(None, map(splits.named, self.inside(path).parts)), None)

    def pairs(self, label_files: Iterable[Path]) -> Iterator[examples.Example]:
        """Gives each file the image of its name; of several, that in the most similar folder."""
        found = ((self.nearest(path, self.named(path.stem)), path) for path in label_files)
        return (self.pair(image, path) for image, path in found if image)

    def pair(self, image: Path, labels: Path | None) -> examples.Example:
        """Returns an example, as yet without labels, for an image and the file that has them."""
        own = filter(subject, self.inside(image.parent).parts)
        name = "/".join([*own, examples.clean_name(image.stem)])
        split = self.split_of(image.parent) or self.split_of((labels or image).parent) or "train"
        return examples.Example(name, split, image, origin=str(labels or ""))

    def nearest(self, file: Path, candidates: Iterable[Path]) -> Path | None:
        """Returns the image whose folder goes best with `file`'s, and is in no other split."""
        split, own = self._traits(file.parent)
        ranked: dict[tuple[bool, int, bool], list[Path]] = {}
        for image in candidates:
            other_split, other = self._traits(image.parent)
            if not (split and other_split) or split == other_split:
                is_for_images = any(map(IMAGE_WORDS.fullmatch, splits.words(image.parent.name)))
                rank = (image.parent != file.parent, len(own ^ other), not is_for_images)
                ranked.setdefault(rank, []).append(image)
        best = ranked[min(ranked)] if ranked else []
        if rivals := [image for image in best if image.parent != best[0].parent]:
            raise InputError(
                f"{file} could mean {best[0]} or {rivals[0]}. Give the images names of their "
                "own, or keep each one's labels in a folder that is named like its own."
            )
        return best[0] if best else None

    def locate(self, text: str, listed_in: Path) -> Path | None:
        """Finds an image that a list names, with or without its suffix and its folders.

        Lists often keep the folders of another machine, so the longest matching end wins.
        """
        wanted = Path(examples.clean_name(text).replace("\\", "/"))
        has_suffix = listing.has_image_suffix(wanted)
        candidates = self.named(wanted.stem if has_suffix else wanted.name)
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

    def _find_traits(self, folder: Path) -> tuple[str | None, set[tuple[str, ...]]]:
        parts = self.inside(folder).parts if folder.is_relative_to(self.base) else ()
        return self.split_of(folder), set(filter(None, map(subject, parts)))


def name_key(name: str) -> str:
    """Returns what is the same for all spellings of a file's name that Windows or macOS allows."""
    return examples.clean_name(name).casefold()


def images_in(folder: Path) -> list[Path]:
    return [folder / name for name in listing.image_names(folder)]


def subject(name: str) -> tuple[str, ...]:
    """Returns the words of a name that do not just say whether it holds images or labels."""
    return tuple(word for word in splits.words(name) if not _ROLE.fullmatch(word))


def _unwrapped(folder: Path) -> Iterator[Path]:
    visited = set()
    while folder.resolve() not in visited:
        yield folder
        visited.add(folder.resolve())
        entries = listing.entries(folder)
        inner = [path for path in entries if path.is_dir()]
        if len(inner) != 1 or sum(map(listing.has_image_suffix, entries)) > 1:
            return
        folder = inner[0]
