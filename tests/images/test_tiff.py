"""TIFF files are read rightly, a window at a time, or refused for their true reason."""

import contextlib
import tracemalloc

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support import scenes, serving
from support.scenes import put_tiff

from official_revnet.errors import InputError, UnreadableImageError
from official_revnet.images import image_files, image_sources, listing
from official_revnet.images.pixel_scale import Pixels
from official_revnet.images.size_limit import SizeLimit
from official_revnet.images.tiff import georeferencing

PICTURE = np.random.default_rng(0).integers(0, 256, [64, 96, 3], np.uint8)
GREY = PICTURE[..., 0]
# By type, the value of black and that of one level more.
TYPES = {"u1": (0, 1), "u2": (7, 16), "i1": (-128, 1), "i2": (-999, 8), "i4": (-5, 4000)}
TYPES |= {"u4": (10**6, 3), "f2": (0, 0.25), "f4": (-1, 0.5), "f8": (273, 0.01)}


def write_in_a_layout(path, values, layout, levels, **options):
    """Each level of the pyramid has the mean of the one before."""
    bands = values.shape[2]
    options |= {"photometric": "minisblack"}
    if bands > 1 and layout == "pages":
        options |= {"metadata": {"axes": "CYX"}}
    elif bands > 1:
        options |= {"planarconfig": layout}
    with tifffile.TiffWriter(
        path, **{x: options.pop(x) for x in ("bigtiff", "byteorder", "ome")}
    ) as file:
        for level in range(levels):
            own = values[:: 2**level, :: 2**level]
            own = (
                own[..., 0] if bands == 1 else own if layout == "contig" else np.moveaxis(own, 2, 0)
            )
            file.write(own, **options, **{"subfiletype": 1} if level else {"subifds": levels - 1})


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.randoms(use_true_random=True))
def test_any_window_of_any_layout(tmp_path_factory, random):
    pick, path = random.choice, tmp_path_factory.getbasetemp() / "layout.tif"
    bands, dtype, factor = pick([1, 3, 4, 6]), pick([*TYPES]), pick([1, 1, 2, 4])
    small = np.random.default_rng(random.getrandbits(32)).integers(
        0, 256, [random.randint(9, 30), random.randint(9, 30), bands]
    )
    black, step = TYPES[dtype]
    # Each pixel is repeated, so that any right way to downsample gives the same.
    values = (black + step * small).astype(dtype).repeat(factor, 0).repeat(factor, 1)
    chunks = pick([{}, {"tile": (16, 32)}, {"rowsperstrip": 1}, {"rowsperstrip": 7}])
    compressions = [None, None, "zlib", "lzw", "zstd", "packbits"]
    compression = pick(compressions + ["jpeg2000"] * (dtype in ("u1", "u2") and bands < 4))
    write_in_a_layout(
        path,
        values,
        pick(["contig", "separate", "pages"]),
        pick([1, 3]),
        compression=compression,
        bigtiff=pick([False, True]),
        byteorder="<" if compression == "jpeg2000" else pick("<>"),
        ome=pick([False, dtype != "f2"]),
        **chunks,
    )
    chosen = tuple(random.choices(range(1, bands + 1), k=pick([1, 3])))
    pixels = Pixels((black, black + 255 * step), bands=chosen, downsample=factor)
    expected = small[..., np.resize(chosen, 3) - 1]

    with scenes.counting_as_large(block=12) if random.random() < 0.8 else contextlib.nullcontext():
        image = image_sources.open_source(path, pixels, print)
        assert (image.size, image.full_size) == (small.shape[1::-1], values.shape[1::-1])
        for _ in range(3):
            (left, right), (top, bottom) = (
                sorted(random.sample(range(x + 1), 2)) for x in image.size
            )
            window = np.asarray(image.read((left, top, right, bottom)))
            np.testing.assert_array_equal(window, expected[top:bottom, left:right])


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_window_of_a_turned_file(orientation, tmp_path):
    path = put_tiff(
        tmp_path / "a.tif", PICTURE, tile=(16, 16), extratags=[(274, "H", 1, orientation)]
    )
    upright = image_files.turned(Image.fromarray(PICTURE), orientation)
    with scenes.counting_as_large():
        image = image_sources.open_source(path, None, print)
        assert np.array_equal(image.read((5, 9, 50, 60)), upright.crop((5, 9, 50, 60)))
    assert image.size == image_files.upright_size(path) == upright.size


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "LA", "CMYK", "YCbCr", "LAB"])
def test_every_colour_space(mode, tmp_path):
    image = Image.fromarray(PICTURE).convert(mode)
    if "A" in mode and mode != "LAB":
        image.putalpha(Image.fromarray(np.uint8(GREY > 99) * 255))
    image.save(tmp_path / "a.tif")
    assert np.array_equal(serving.read(tmp_path / "a.tif"), serving.read(image))


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (255 - GREY, {"photometric": "miniswhite"}),
        (65535 - GREY * np.uint16(257), {"photometric": "miniswhite"}),
        (np.stack([GREY] * 3), {"imagej": True, "metadata": {"axes": "CYX"}}),
        (np.dstack([GREY] * 7), {}),
    ],
    ids=["white is 0", "white is 0 in 16 bits", "ImageJ", "a page for each row"],
)
def test_other_ways_to_store_grey(values, options, tmp_path):
    read = serving.read(put_tiff(tmp_path / "a.tif", values, **options))
    assert np.array_equal(read, np.dstack([GREY] * 3))


@pytest.mark.parametrize("is_aperio", [False, True])
def test_the_main_image_is_no_thumbnail_or_label(is_aperio, tmp_path):
    main, options = PICTURE.repeat(4, 0).repeat(4, 1), {"metadata": None}
    with tifffile.TiffWriter(tmp_path / "a.svs") as file:
        if is_aperio:
            file.write(main, tile=(64, 64), description="Aperio Image Library\n|MPP = 1", **options)
        file.write(PICTURE[:20, :35], **options)
        if is_aperio:
            file.write(
                np.zeros([500, 500, 3], np.uint8), subfiletype=1, description="label", **options
            )
        else:
            file.write(main, **options)
    assert np.array_equal(serving.read(tmp_path / "a.svs"), main)


def test_shrinking_and_downsampling_read_the_pyramid(tmp_path):
    """The levels differ in brightness, which tells which one was read."""
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for side, grey in ((512, 50), (128, 100), (32, 150)):
            file.write(
                np.full([side, side], grey, np.uint8), subfiletype=int(side < 512), metadata=None
            )

    def read(downsample, limit):
        image = image_sources.open_source(tmp_path / "a.tif", Pixels(downsample=downsample), print)
        small = image.read_within(limit and SizeLimit(limit, limit))
        return small.width, small.getpixel((9, 9))[0]

    assert [read(x, None) for x in (1, 2, 8, 16)] == [(512, 50), (256, 50), (64, 100), (32, 150)]
    assert [read(1, x) for x in (200, 100, 20)] == [(200, 50), (100, 100), (20, 150)]


@pytest.mark.parametrize(
    ("shape", "options", "reason"),
    [
        ((5, 64, 96), {"imagej": True, "metadata": {"axes": "ZYX"}}, "a stack of 5 depths"),
        ((7, 2, 64, 96), {"ome": True, "metadata": {"axes": "TCYX"}}, "a stack of 7 times"),
        ((3, 64, 96), {"photometric": "minisblack"}, "has 3 pages.*--bands"),
        ((2, 64, 96, 3), {"metadata": None}, "has 2 pages.*its own file$"),
        ((16, 200_001), {"compression": "zlib"}, "limit of 200,000 pixels a side"),
    ],
)
def test_refusals(shape, options, reason, tmp_path):
    with pytest.raises(UnreadableImageError, match=reason):
        serving.read(put_tiff(tmp_path / "a.tif", np.zeros(shape, np.uint8), **options))


def test_pages_that_were_written_one_by_one_are_bands_if_the_user_says_so(tmp_path):
    for band in np.moveaxis(PICTURE, 2, 0):
        tifffile.imwrite(tmp_path / "a.tif", band, append=True)
    assert np.array_equal(
        serving.read(tmp_path / "a.tif", Pixels(bands=(3, 2, 1))), PICTURE[..., ::-1]
    )


def test_files_that_are_cut_short_or_of_another_format(tmp_path):
    whole = put_tiff(tmp_path / "a.tif", PICTURE, tile=(16, 16), compression="zlib").read_bytes()
    files = {
        "a.tif": (whole[:-999], "is cut short"),
        "b.tif": (whole[:128] + b"DICM" + whole[132:], "is a DICOM file"),
        "c.ndpi": (whole, "is a Hamamatsu slide"),
    }
    for name, (content, reason) in files.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(UnreadableImageError, match=reason):
            serving.read(tmp_path / name)
    (tmp_path / "slides").mkdir()
    (tmp_path / "slides/a.mrxs").touch()
    with pytest.raises(InputError, match=r"a.mrxs is a MIRAX slide"):
        listing.expand([tmp_path / "slides"])


@pytest.mark.parametrize("tile", [None, (1024, 1024)])
def test_a_window_of_a_huge_file_takes_little_memory(tile, tmp_path):
    """The files are sparse. One has a single strip, and the other leaves its tiles out."""
    shape, path = (30_000, 20_000), tmp_path / "a.tif"
    if tile:
        tiles = [np.zeros(tile, np.uint16)] + [None] * 598 + [np.full(tile, 4000, np.uint16)]
        tifffile.imwrite(path, iter(tiles), shape=shape, dtype="u2", tile=tile, compression="zlib")
    else:
        tifffile.memmap(path, shape=shape, dtype="u2")[-100:] = 4000
    import zarr  # noqa: F401 (Its import is not to be counted.)

    tracemalloc.start()
    try:
        image = image_sources.open_source(path, Pixels((0, 4000)), print)
        corners = [image.read((x, y, x + 100, y + 100)) for x, y in ((0, 0), (19_900, 29_900))]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert [np.unique(each).tolist() for each in corners] == [[0], [255]]
    assert peak < 2**26
    with pytest.raises(UnreadableImageError, match=r"limit of 300,000,000 pixels.*--downsample"):
        image.read()


@pytest.mark.parametrize("is_point", [False, True])
def test_a_downsampled_map_lies_where_its_source_does(is_point):
    matrix = np.array([[8.0, 6, 0, 100], [6, -8, 0, 900], [0, 0, 0, 0], [0, 0, 0, 1]])
    tags = {33550: (10.0, 10.0, 0.0), 33922: (3.0, 5.0, 0.0, 100.0, 900.0, 0.0), 34264: matrix}
    tags[34735] = (1, 1, 0, 1, 1025, 0, 1, 1 + is_point)
    new = {code: value for code, _, _, value, _ in georeferencing.as_extra_tags(tags, 4)}

    def places(own, pixel):
        by_scale = (pixel - np.array(own[33922][:2])) * own[33550][:2] * [1, -1] + own[33922][3:5]
        return [*by_scale, *(np.reshape(own[34264], (4, 4)) @ [*pixel, 0, 1])[:2]]

    # The centre of the map's pixel (2, 7), which covers the source's from (8, 28) to (12, 32).
    centre = 0 if is_point else 0.5
    expected = places(tags, np.array([9.5, 29.5]) + centre)
    assert places(new, np.array([2, 7]) + centre) == pytest.approx(expected)
