"""Lists the images and other files in users' folders."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from official_revnet.errors import InputError

# By Pillow's name for each format that it decodes for us, the suffixes of its files.
FORMATS = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "PNG": (".png",),
    "WEBP": (".webp",),
    "BMP": (".bmp",),
    "GIF": (".gif",),
}
_TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf2", ".tf8", ".svs")
_SUFFIXES = (*(suffix for suffixes in FORMATS.values() for suffix in suffixes), *_TIFF_SUFFIXES)
_NOT_READ = {
    "a DICOM file": ".dcm .dicom",
    "a NIfTI volume": ".nii",
    "a Hamamatsu slide": ".ndpi .vms .vmu",
    "a MIRAX slide": ".mrxs",
    "a Leica file": ".scn .lif",
    "a Ventana slide": ".bif",
    "a Philips slide": ".isyntax",
    "a Sakura slide": ".svslide",
    "an Olympus slide": ".vsi",
    "a Zeiss file": ".czi",
    "a Nikon file": ".nd2",
    "a bare JPEG 2000 file": ".jp2 .j2k",
}
_SYSTEM_FILES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"}


def has_image_suffix(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def has_jpeg_suffix(path: Path | str) -> bool:
    return os.fspath(path).lower().endswith(FORMATS["JPEG"])


def why_not_read(suffix: str) -> str | None:
    """Returns the reason, if this is the suffix of a known image format that is not read."""
    for name, suffixes in _NOT_READ.items():
        if suffix.lower() in suffixes.split():
            return f"is {name}, which is not read; convert it to TIFF, in tiles if it is large"
    return None


def name_unread_format(files: Iterable[Path]) -> str:
    """Returns a line about the first file in such a format, if there is one."""
    reasons = ((file, why_not_read(file.suffix)) for file in files)
    return next((f"\n{file} {why}." for file, why in reasons if why), "")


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
            others = name_unread_format(files_under(path)) if path.is_dir() else ""
            raise InputError(
                f"There is no image at {path}. Give image files or folders of them.{others}"
            )
        found += files
    return found
