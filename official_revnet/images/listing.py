"""Lists the images and other files in users' folders."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from official_revnet.errors import InputError

# By Pillow's name for each format, the suffixes of its files.
FORMATS = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "PNG": (".png",),
    "WEBP": (".webp",),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "TIFF": (".tif", ".tiff"),
}
_SUFFIXES = tuple(suffix for suffixes in FORMATS.values() for suffix in suffixes)
_SYSTEM_FILES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"}


def has_image_suffix(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def has_jpeg_suffix(path: Path | str) -> bool:
    return os.fspath(path).lower().endswith(FORMATS["JPEG"])


def entries(folder: Path) -> list[Path]:
    """Returns a folder's contents in order, without what operating systems leave there."""
    return [folder / name for name, _ in _listed(folder)]


def image_names(folder: Path) -> list[str]:
    """Returns the names of the images that lie directly in a folder, in order."""
    names = (name for name, is_folder in _listed(folder) if not is_folder)
    return [name for name in names if name.lower().endswith(_SUFFIXES)]


def files_under(
    folder: Path, with_hidden: bool = False, ancestors: tuple[Path, ...] = ()
) -> Iterator[Path]:
    """Yields every file at any depth. Links are followed, except those that lead in a circle."""
    if (real := folder.resolve()) in ancestors:
        return
    for name, is_folder in _listed(folder, with_hidden):
        if not is_folder:
            yield folder / name
        elif not is_hidden(name) or os.access(folder / name, os.R_OK | os.X_OK):
            yield from files_under(folder / name, with_hidden, (*ancestors, real))


def is_hidden(name: str) -> bool:
    """Says whether a file or a folder is of the kind that systems and tools keep for themselves."""
    return name.startswith(".") or name.lower() in _SYSTEM_FILES


def _listed(folder: Path, with_hidden: bool = False) -> list[tuple[str, bool]]:
    """Returns each name in a folder, and whether it is a folder's. Only a link needs a look."""
    with os.scandir(folder) as found:
        return sorted(
            (each.name, Path(each).is_dir() if each.is_symlink() else each.is_dir())
            for each in found
            if with_hidden or not is_hidden(each.name)
        )


def expand(paths: Sequence[Path]) -> list[Path]:
    """Replaces each folder with the images under it."""
    found = []
    for path in paths:
        files = list(filter(has_image_suffix, files_under(path))) if path.is_dir() else [path]
        if not files or not path.exists():
            raise InputError(f"There is no image at {path}. Give image files or folders of them.")
        found += files
    return found
