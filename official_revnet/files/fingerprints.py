"""Tells images apart by their bytes, so that a run knows which ones it has learnt.

Prepared data has a file for each split, with eight bytes for each image in the records' order.
"""

import fnmatch
import hashlib
from pathlib import Path

import numpy as np

BYTES = 8
_SUFFIX = ".fingerprints"


def of_image(image: Path | np.ndarray, name: str) -> bytes:
    """Returns a file's fingerprint, whatever its name. That of an array depends on the name too."""
    if not isinstance(image, Path):
        return hashlib.sha256(name.encode() + image.tobytes()).digest()[:BYTES]
    with image.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()[:BYTES]


def file_of(prepared: Path, split: str) -> Path:
    return prepared / f"{split}{_SUFFIX}"


def of_records(input_path: object) -> list[bytes]:
    """Returns those of the images that an `input_path` names. Only prepared data has any."""
    if not isinstance(input_path, str):
        return []
    records = Path(input_path)
    files = sorted(records.parent.glob(f"*{_SUFFIX}"))
    named = (each for each in files if fnmatch.fnmatch(f"{each.stem}-00000.tfrecord", records.name))
    return split_up(b"".join(each.read_bytes() for each in named))


def split_up(joined: bytes) -> list[bytes]:
    return [joined[start : start + BYTES] for start in range(0, len(joined), BYTES)]
