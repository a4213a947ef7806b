"""Reads IDX files, the format of MNIST and Fashion-MNIST."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np

from official_revnet.errors import InputError

_PREFIXES = {"train": "train", "test": "t10k"}
_UNSIGNED_BYTES = b"\x00\x00\x08"
_GZIP = b"\x1f\x8b"


def find(folder: Path, split: str, content: str) -> Path | None:
    """Returns the file of a split's `images` or `labels`, compressed or not."""
    pattern = re.compile(rf"{_PREFIXES[split]}-{content}[-.]idx\d-ubyte(\.gz)?", re.IGNORECASE)
    paths = sorted(folder.iterdir()) if folder.is_dir() else []
    return next((path for path in paths if pattern.fullmatch(path.name) and path.is_file()), None)


def read_split(folder: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns images, as [count, height, width, channels], and labels."""
    image_file, label_file = (find(folder, split, content) for content in ("images", "labels"))
    if image_file is None or label_file is None:
        prefix = _PREFIXES[split]
        raise InputError(
            f"{folder} must be a folder that holds {prefix}-images-idx3-ubyte and "
            f"{prefix}-labels-idx1-ubyte, with or without .gz. Fashion-MNIST's are at "
            "github.com/zalandoresearch/fashion-mnist and in Debian's dataset-fashion-mnist."
        )
    has_channels = "idx4" in image_file.name.lower()
    images, labels = _read(image_file, rank=3 + has_channels), _read(label_file, rank=1)
    if has_channels and images.shape[-1] not in (1, 3):
        raise InputError(
            f"{image_file} has the shape {images.shape}. Store grey or RGB images, channels last."
        )
    if len(images) != len(labels):
        raise InputError(
            f"{image_file} has {len(images)} images but {label_file} has {len(labels)} labels. "
            "Use files of one data set."
        )
    return images if has_channels else images[..., np.newaxis], labels.astype(np.int64)


def _read(path: Path, rank: int) -> np.ndarray:
    try:
        data = path.read_bytes()
        data = gzip.decompress(data) if data.startswith(_GZIP) else data
        shape = struct.unpack_from(f">{rank}I", data, offset=4)
    except (OSError, EOFError, zlib.error, struct.error) as error:
        raise InputError(f"{path} cannot be read ({error}). Download it again.") from error
    header_size = 4 + 4 * rank
    if data[:4] != _UNSIGNED_BYTES + bytes([rank]) or len(data) != header_size + math.prod(shape):
        raise InputError(
            f"{path} is not a whole IDX file of bytes with {rank} dimensions. Download it again."
        )
    return np.frombuffer(data, np.uint8, offset=header_size).reshape(shape)
