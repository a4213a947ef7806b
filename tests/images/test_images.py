import numpy as np
import pytest
from PIL import ExifTags, Image
from support import serving

from official_revnet import errors
from official_revnet.images import listing

ORANGE = (200, 100, 50)


def plain(mode="RGB", colour=ORANGE):
    return Image.new(mode, (12, 8), colour)


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        *((f"a.{kind}", plain(), ORANGE) for kind in ("JPG", "png", "webp", "bmp", "gif", "tiff")),
        ("grey.jpg", plain("L", 90), (90, 90, 90)),
        ("palette.png", plain().quantize(), ORANGE),
        ("clear.png", plain("RGBA", (0, 0, 0, 0)), (255, 255, 255)),
        ("half.png", plain("LA", (0, 128)), (127, 127, 127)),
        ("cmyk.jpg", plain().convert("CMYK"), ORANGE),
        ("deep.png", plain("I;16", 90 * 257), (90, 90, 90)),
        ("deep.tif", plain("I;16", 90 * 257), (90, 90, 90)),
        ("bits.bmp", plain("1", 1), (255, 255, 255)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_kind_becomes_the_same_rgb(name, image, expected, tmp_path):
    image.save(tmp_path / name)
    pixels = np.asarray(serving.read(tmp_path / name))
    assert (pixels.shape, pixels.dtype) == ((8, 12, 3), np.uint8)
    np.testing.assert_allclose(pixels[4, 6], expected, atol=4)


@pytest.mark.parametrize("kind", ["jpg", "png", "webp", "tiff"])
def test_exif_rotation_is_applied_once(kind, tmp_path):
    image, exif = Image.new("RGB", (32, 16)), Image.Exif()
    image.paste("white", (0, 0, 16, 16))
    exif[ExifTags.Base.Orientation] = 6
    image.save(tmp_path / f"a.{kind}", exif=exif)
    pixels = np.asarray(serving.read(tmp_path / f"a.{kind}"))
    assert pixels.shape == (32, 16, 3)
    assert pixels[4].min() > 240 > 15 > pixels[28].max()


def test_too_many_pixels_are_refused_from_the_header(tmp_path):
    Image.new("1", (17_400, 17_400)).save(tmp_path / "a.png")
    (tmp_path / "a.png").write_bytes((tmp_path / "a.png").read_bytes()[:100])
    with pytest.raises(errors.UnreadableImageError, match="limit of 300,000,000 pixels"):
        serving.read(tmp_path / "a.png")


def test_a_link_in_a_circle_is_followed_once(tmp_path):
    plain().save(tmp_path / "a.png")
    (tmp_path / "again").symlink_to(tmp_path)
    assert listing.expand([tmp_path]) == [tmp_path / "a.png"]
