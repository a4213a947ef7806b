"""`prepare` fits one range to a sensor's values, and says which bands it reads."""

import numpy as np
import pytest
from support import prepared, scenes
from support.scenes import put_tiff

import official_revnet
from official_revnet.errors import InputError
from official_revnet.files import manifest

COLOURS, GROUND = np.array([(230, 40, 40), (40, 40, 230)]), np.array((130, 140, 130))


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


def picture(index):
    values = np.tile(GROUND, [64, 96, 1])
    values[16:48, 16:48] = COLOURS[index % 2]
    return np.uint8(values + np.random.default_rng(index).integers(-9, 10, values.shape))


def write(source, values_of, suffix=".tif", **options):
    for index in range(12):
        put_tiff(
            source / f"{index % 2}/p{index}{suffix}", values_of(picture(index), index), **options
        )
    return source


def colours(out):
    """Of the square in each class, and of the ground."""
    by_label = {each.label: np.asarray(each.image) for each in prepared.written(out)}
    parts = [by_label[0][24:40, 24:40], by_label[1][24:40, 24:40], by_label[0][:, 60:]]
    return np.array([each.mean((0, 1)) for each in parts])


def deep(rgb, factor=16):
    return rgb.astype(np.uint16) * factor


def planes(values):
    return np.moveaxis(values, 2, 0)


def with_corner(values, value, side):
    values[:side, -side or values.shape[1] :] = value
    return values


AS_GREY = {"photometric": "minisblack"}
LAYOUTS = {
    "pages": (lambda x, n: planes(x), {"ome": True, "metadata": {"axes": "CYX"}, **AS_GREY}),
    "planes": (lambda x, n: planes(deep(x)), {"photometric": "rgb", "planarconfig": "separate"}),
    "grey planes": (
        lambda x, n: planes(deep(x)),
        {"planarconfig": "separate", "compression": "zlib", **AS_GREY},
    ),
    "four bands": (
        lambda x, n: deep(np.dstack([x, x[..., 0]])),
        {"planarconfig": "contig", **AS_GREY},
    ),
    "floats": (lambda x, n: np.float32(x / 255), {"photometric": "rgb"}),
    "NaN": (lambda x, n: with_corner(np.float32(x), np.nan, 4), {"photometric": "rgb"}),
    "no data": (lambda x, n: with_corner(deep(x), 50_000, 3), scenes.no_data(50_000)),
    "a glint": (lambda x, n: with_corner(deep(x, 8), 17_000, 1 * (n == 5)), {}),
    "a cloud": (lambda x, n: with_corner(deep(x), 60_000, 12 * (n == 5)), {}),
    "a slide": (lambda x, n: x, {"suffix": ".svs", "tile": (32, 32), "compression": "jpeg"}),
    "JPEG 2000": (lambda x, n: x, {"tile": (32, 32), "compression": 33005}),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_picture_comes_back(name, source):
    values_of, options = LAYOUTS[name]
    out, text = prepared.described(write(source, values_of, **options))
    np.testing.assert_allclose(colours(out), [*COLOURS, GROUND], atol=3)
    assert len(prepared.written(out)) == 12
    assert ("--bands chooses" in text) == (name == "four bands")
    assert ("Warning" in text) == (name == "a cloud")


@pytest.mark.parametrize(
    "values_of",
    [
        lambda x, n: x[..., 0].astype(np.int16) * 8 - 1000,
        lambda x, n: deep(x[..., 0], 3) + 29_000,
        lambda x, n: with_corner(deep(x[..., 0], 3) + 29_000, 0, 3),
        lambda x, n: with_corner(np.float32(x[..., 0] / 1e4 + 20), -9999, 3),
    ],
    ids=["signed", "thermal", "an untagged border", "floats"],
)
def test_a_narrow_range_is_stretched(values_of, source):
    out, text = prepared.described(write(source, values_of))
    np.testing.assert_allclose(colours(out)[:, 0], [220, 35, 123], atol=12)
    low, high = manifest.read(out).pixels.range
    assert f"{low:,} is black and {high:,} is white" in text


def test_small_bright_spots_leave_the_rest_its_contrast(source):
    out = prepared.prepare(
        write(source, lambda x, n: with_corner(deep(x[..., 0], 1) + 300, 60_000, 4))
    )
    bright, dark, _ = colours(out)[:, 0]
    assert bright - dark > 40


@pytest.mark.parametrize("factor", [1, 16])
def test_bands_range_and_downsample_have_their_effect(factor, source, tmp_path, capsys):
    def five_bands(rgb, _):
        values = np.dstack([rgb[..., 2], 255 - rgb[..., :2], rgb[..., :2]])
        return deep(values) if factor > 1 else values

    write(source, five_bands, planarconfig="contig", **AS_GREY)
    flags = {"bands": "4,5,1", "pixel_range": (0, 510 * factor), "downsample": 2, "keep_size": True}
    out = official_revnet.prepare(source, tmp_path / "out", **flags)
    images = {each.label: each.image for each in prepared.written(out)}
    assert images[0].size == (48, 32)
    np.testing.assert_allclose([images[x].getpixel((16, 16)) for x in (0, 1)], COLOURS / 2, atol=5)
    assert "bands 4, 5 and 1" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"bands": "1,2"}, "one or three bands"),
        ({"bands": 0}, "one or three bands"),
        ({"bands": [4]}, "no image has more than 3"),
        ({"pixel_range": "9,1"}, "a lower and a higher"),
        ({"pixel_range": "0,nan"}, "a lower and a higher"),
        ({"downsample": 0}, "at least 1"),
        ({}, "no one range suits both"),
    ],
)
def test_refusals(flags, message, source, tmp_path):
    write(source, lambda x, n: deep(x) if n else np.float32(x / 255), photometric="rgb")
    with pytest.raises(InputError, match=message):
        official_revnet.prepare(source, tmp_path / "out", **flags)


def test_a_folder_of_dicom_files_gets_its_true_reason(source):
    for name in ("a/1.dcm", "b/2.dcm"):
        put_tiff(source / name, picture(0))
    with pytest.raises(InputError, match=r"1.dcm is a DICOM file"):
        prepared.prepare(source)
