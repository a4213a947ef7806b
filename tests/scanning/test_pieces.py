"""Windows, orientations and blank places, without a network."""

from unittest import mock

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from support import scans, scenes

from official_revnet.images import image_sources
from official_revnet.modeling.tiles.windows import Margins
from official_revnet.scanning import cutting, reading
from official_revnet.shapes import windows

MARGINS = Margins(8, 3, 2)
SIDES = st.integers(1, 400)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(SIDES, SIDES, st.integers(MARGINS.smallest_tile, 150), st.booleans(), st.randoms())
def test_pieces_keep_the_rules_and_own_each_place_once(width, height, tile, parity, random):
    cutter, size = cutting.Cutter(Margins(8, 3, 2, parity), tile), (width, height)
    owners = np.zeros(cutter.map_size(size), int)
    places = np.array([[random.randrange(x) for x in owners.shape] for _ in range(5)])
    crops = [*cutter.cover(size, places)]
    assert sorted(np.concatenate([own for _, own in crops])) == [*range(5)]
    assert all(piece.owns(places[own]).all() for piece, own in crops)
    for window in (every := cutter.windows(size)):
        owners[np.ix_(window.rows.places, window.columns.places)] += 1
    assert (owners == 1).all()
    for piece in every + [piece for piece, _ in crops]:
        for (pixels, own), length in ((piece.rows, height), (piece.columns, width)):
            assert pixels.start % 8 == 0 and len(pixels) < tile + 8
            assert 0 <= pixels.start <= max((own.start - 3) * 8, 0)
            assert length >= pixels.stop >= min((own.stop + 2) * 8, length)
            assert not parity or len(pixels) % 8 == length % 8


def test_the_orientations_are_the_eight_of_a_square():
    pixels, seen = scans.noise(5, 7), set()
    for orientation in range(reading.ORIENTATIONS):
        view = scans.example(pixels, 0, orientation).image
        whole = view.read(windows.whole(view.size))
        np.testing.assert_array_equal(view.read((1, 2, 4, 3)), whole[2:3, 1:4])
        seen.add((whole.shape, whole.tobytes()))
    turned = [np.rot90(each, turns) for each in (pixels, pixels[:, ::-1]) for turns in range(4)]
    assert seen == {(each.shape, each.tobytes()) for each in turned}
    mirrored = scans.example(pixels, 0, reading.MIRRORINGS - 1).image.read((0, 0, 7, 5))
    np.testing.assert_array_equal(mirrored, pixels[:, ::-1])


@pytest.mark.parametrize(
    "options", [{"tile": (64, 64)}, {"rowsperstrip": 16}, {"rowsperstrip": 500}]
)
def test_threads_read_a_file_as_one_does_and_decode_a_whole_image_once(options, tmp_path):
    pixels = scans.noise(500, 600)
    file = scenes.put_tiff(tmp_path / "a.tif", pixels, compression="zlib", **options)
    pieces = cutting.Cutter(MARGINS, 150).windows((600, 500))
    decode = tifffile.TiffPageSeries.asarray
    with (
        scenes.counting_as_large(),
        mock.patch.object(
            tifffile.TiffPageSeries, "asarray", autospec=True, side_effect=decode
        ) as spy,
    ):
        view = reading.View(image_sources.open_source(file, None, print))
        parts = [*reading.ahead(view.read, (each.window for each in pieces), threads=8)]
    for piece, part in zip(pieces, parts, strict=True):
        np.testing.assert_array_equal(part, pixels[windows.slices(piece.window)])
    assert spy.call_count == (options == {"rowsperstrip": 500})


def glass(deviation):
    return np.random.default_rng(0).normal(240, deviation, [403, 397, 3]).round().astype(np.uint8)


@pytest.mark.parametrize(
    ("deviation", "side", "contrast"), [(0, 1, 2), (0, 16, 2), (1, 1, 14), (1, 8, 4), (1.5, 8, 6)]
)
def test_glass_is_blank_until_it_has_a_small_or_faint_finding(deviation, side, contrast):
    find, pixels = reading.blank_finder(Margins(16, 7, 6)), glass(deviation)
    assert not find(pixels).any()
    pixels[192 : 192 + side, 208 : 208 + side] -= contrast
    filled = find(pixels)
    assert filled[6:20, 7:21].all() and filled.sum() == 14 * 14


def test_a_fine_texture_is_not_blank():
    assert reading.blank_finder(Margins(16, 7, 6))(glass(3)).all()
