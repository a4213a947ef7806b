"""Small TIFF files that are read as large ones would be."""

import contextlib
from unittest import mock

import numpy as np
import pytest
import tifffile

from official_revnet.images.tiff import planes
from official_revnet.shapes import lazy_arrays, windows

# Ten metres a pixel, from a corner in UTM zone 33.
GEO_TAGS = [
    (33550, "d", 3, (10.0, 10.0, 0.0)),
    (33922, "d", 6, (0.0, 0.0, 0.0, 500_000.0, 6_000_000.0, 0.0)),
    (34735, "H", 12, (1, 1, 0, 2, 1025, 0, 1, 1, 3072, 0, 1, 32633)),
]


def no_data(value):
    return {"extratags": [(42113, "s", 0, str(value))]}


def put_tiff(path, values, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, np.asarray(values), **options)
    return path


@contextlib.contextmanager
def counting_as_large(pixels=100, block=40):
    with (
        mock.patch.object(windows, "MOST_PIXELS_HELD", pixels),
        mock.patch.object(planes, "_MOST_BYTES_DECODED_WHOLE", 0),
        mock.patch.multiple(lazy_arrays, _BLOCK_SIDE=block, _PIXELS_READ_AHEAD=4 * block**2),
    ):
        yield


@pytest.fixture
def all_are_large():
    with counting_as_large(100 * 100, 100):
        yield
