"""Lets prepared data refer to a large image in the user's own file, which a copy would outgrow.

A record has the file's fingerprint, and the manifest says where that file was. So the records stay
the same if the files move and are prepared again, and a run can go on with them.
"""

import functools
import os
from pathlib import Path
from typing import Any

from official_revnet.errors import InputError, UnreadableImageError
from official_revnet.files import fingerprints, manifest
from official_revnet.images import image_sources

FINGERPRINT = "image/original"


def describe(path: Path) -> dict[str, Any]:
    """Returns the manifest's entry for a file."""
    status = path.stat()
    return {"path": str(path.resolve()), "bytes": status.st_size, "modified": status.st_mtime_ns}


def check_all(prepared: Path) -> None:
    """Refuses a prepared folder whose originals are not all as they were."""
    if found := manifest.read(prepared):
        for fingerprint in found.originals:
            _find(prepared, found, fingerprint)


def open_image(prepared: Path, fingerprint: str) -> image_sources.ImageSource:
    found = manifest.read(prepared)
    if not found or fingerprint not in found.originals:
        raise InputError(
            f"The records in {prepared} refer to large images, and {manifest.FILE} does not say "
            "where those are. Copy all of that folder, or prepare it again."
        )
    path = _find(prepared, found, fingerprint)
    try:  # `prepare` has reported any doubts.
        return image_sources.open_source(path, found.pixels, lambda doubt: None)
    except UnreadableImageError as error:
        raise InputError(f"{path}: {error}") from error


def _find(prepared: Path, found: manifest.Manifest, fingerprint: str) -> Path:
    """Returns the file, where it was or where it is if it has moved along with the folder."""
    entry = found.originals[fingerprint]
    moved_along = prepared.resolve() / os.path.relpath(entry["path"], found.prepared_in)
    present = [each for each in (Path(entry["path"]), moved_along) if each.is_file()]
    for path in present:
        now = describe(path)
        if now["bytes"] == entry["bytes"] and (
            now["modified"] == entry["modified"] or _hash(path, now["modified"]) == fingerprint
        ):
            return path
    problem = "has changed" if present else "has been moved or removed"
    raise InputError(
        f"{entry['path']} {problem} since {prepared} was prepared. That data holds no copy of so "
        "large an image. Put the file back, or prepare the data again."
    )


@functools.cache
def _hash(path: Path, modified: int) -> str:
    """A copy has a new time, so only its contents can tell. `modified` keeps the cache fresh."""
    return fingerprints.of_image(path, "").hex()
