"""A SavedModel's own ops read a file as `image_sources` does."""

import cv2
import numpy as np
import pytest
import tensorflow as tf
from PIL import ExifTags, Image
from support import serving

from official_revnet.images import image_sources, in_graph
from official_revnet.images.pixel_scale import Pixels
from official_revnet.images.size_limit import SizeLimit

VALUES = np.random.default_rng(0).integers(0, 256, [24, 40, 4], np.uint8)


def assert_read_alike(path, pixels=None, levels=0):
    decoded = in_graph.decode(tf.constant(path.read_bytes()), pixels, is_original=True)
    decoded = in_graph.downsampled(decoded, pixels.downsample if pixels else 1)
    np.testing.assert_allclose(np.int32(decoded), serving.read(path, pixels), atol=levels)


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *(("a.png", mode) for mode in ("RGB", "RGBA", "L", "LA", "P")),
        *((f"a.{suffix}", "RGB") for suffix in ("jpg", "bmp", "gif", "webp")),
        ("a.jpg", "L"),
        ("a.webp", "RGBA"),
    ],
)
@pytest.mark.parametrize(
    "pixels", [None, Pixels(bits=12), Pixels((50, 200), True, bands=(3, 1, 2), downsample=3)]
)
def test_8_bits(name, mode, pixels, tmp_path):
    Image.fromarray(VALUES).convert(mode).save(tmp_path / name)
    assert_read_alike(tmp_path / name, pixels, levels=1)


@pytest.mark.parametrize("bands", [1, 3, 4])
@pytest.mark.parametrize(
    "pixels",
    [Pixels(), Pixels(bits=12), Pixels((900, 3000), bits=12, bands=(2,), fourth_band="ignored")],
)
def test_16_bits(bands, pixels, tmp_path):
    values = VALUES[..., :bands] * np.uint16(2 ** ((pixels.bits or 16) - 8))
    cv2.imwrite(tmp_path / "a.png", values)
    assert_read_alike(tmp_path / "a.png", pixels, levels=2)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_jpeg_is_turned(orientation, order, tmp_path):
    exif = Image.Exif()
    exif.endian, exif[ExifTags.Base.Orientation] = order, orientation
    Image.fromarray(VALUES[..., :3]).save(tmp_path / "a.jpg", exif=exif)
    assert_read_alike(tmp_path / "a.jpg")


@pytest.mark.parametrize("limit", [SizeLimit(9, 9), SizeLimit(9, 9, True), SizeLimit(22, 36)])
def test_a_large_image_is_scaled_down_alike(limit):
    rgb = VALUES[..., :3]
    expected = image_sources.Decoded(Image.fromarray(rgb)).read_within(limit)
    np.testing.assert_allclose(np.int32(in_graph.within(tf.constant(rgb), limit)), expected, atol=1)
