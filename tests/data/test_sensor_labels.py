"""Masks and boxes as the tools for maps, slides and cells write them."""

import json

import numpy as np
import pytest
from PIL import Image
from support import datasets, prepared, scenes
from support.datasets import put
from support.scenes import put_tiff

from official_revnet.errors import InputError

BOX = (20, 10, 60, 40)


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


def photo(index):
    return datasets.noisy((120, 130, 120), (96, 64), index)


def labels(index):
    """Class 1 or 2 in the box."""
    mask = np.zeros([64, 96], np.uint8)
    mask[10:40, 20:60] = 1 + index % 2
    return mask


def with_masks(source, mask_of, **options):
    for index in range(6):
        put(source / f"images/p{index}.png", photo(index))
        put_tiff(source / f"masks/p{index}.tif", mask_of(labels(index)), **options)
    return source


def with_edge(mask, dtype, value):
    mask = mask.astype(dtype)
    mask[:, -8:] = value
    return mask


def index_of(record):
    return int(next(filter(str.isdigit, reversed(record.name))))


def assert_masks(out, expected_of):
    records = prepared.written(out)
    assert len(records) == 6
    for each in records:
        assert np.array_equal(each.regions, expected_of(labels(index_of(each))))


MASKS = {
    "pages": (lambda x: np.uint8([x == 1, x == 2]) * 255, {"photometric": "minisblack"}),
    "one-hot bands": (
        lambda x: np.dstack([x == 1, x == 2]).view(np.uint8),
        {"photometric": "minisblack", "planarconfig": "contig"},
    ),
    "white is 0": (lambda x: x, {"photometric": "miniswhite"}),
    "white is 0, as it looks": (lambda x: 255 - x, {"photometric": "miniswhite"}),
    "floats in tiles": (np.float32, {"tile": (16, 16), "compression": "zlib"}),
    "planes of colours": (
        lambda x: np.uint8([x, x, x]),
        {"photometric": "rgb", "planarconfig": "separate"},
    ),
}


@pytest.mark.parametrize("name", MASKS)
def test_masks_in_any_layout(name, source):
    mask_of, options = MASKS[name]
    with scenes.counting_as_large():
        out = prepared.prepare(with_masks(source, mask_of, **options))
    assert_masks(out, lambda x: x)


@pytest.mark.parametrize(
    ("dtype", "value", "is_tagged"),
    [
        ("u2", 65535, True),
        ("u1", 9, True),
        ("f4", -3.4e38, True),
        ("f4", np.nan, False),
        ("i2", -1, False),
    ],
)
def test_no_data_in_a_mask_is_ignored(dtype, value, is_tagged, source):
    tags = scenes.no_data(value) if is_tagged else {}
    out, text = prepared.described(with_masks(source, lambda x: with_edge(x, dtype, value), **tags))
    assert_masks(out, lambda x: with_edge(x, "u1", 255))
    assert (prepared.names(out), "are ignored" in text) == (["0", "1", "2"], True)


def test_a_background_that_is_tagged_as_no_data_is_still_learnt(source):
    out = prepared.prepare(with_masks(source, lambda x: np.uint8(x > 0), **scenes.no_data(0)))
    assert_masks(out, lambda x: x > 0)


def test_pages_that_are_no_classes_are_refused_with_their_count(source):
    with_masks(source, lambda x: np.stack([with_edge(x, "u1", 7)] * 5), photometric="minisblack")
    with pytest.raises(InputError, match="has 5 pages or bands"):
        prepared.prepare(source)


def test_masks_that_number_their_objects(source):
    def numbered(_):
        mask = np.zeros([64, 96], np.uint32)
        for number, (left, top, right, bottom) in enumerate(cells, 1):
            mask[top:bottom, left:right] = 70_000 + number
        return mask

    cells = [(x, y, x + 10, y + 12) for x in (3, 35, 70) for y in (5, 33, 50)]
    with pytest.raises(InputError, match=r"(?s)number objects.*=instance_seg.*=semantic_seg"):
        prepared.prepare(with_masks(source, numbered))
    with scenes.counting_as_large():  # Some cells then lie in two blocks.
        out = prepared.prepare(source, task="instance_segmentation")
    assert prepared.names(out) == ["background", "object"]
    for each in prepared.written(out):
        assert sorted(tuple(np.round(x.box)) for x in each.objects) == cells
        assert {int(x.mask.pixels.sum()) for x in each.objects} == {120}
    assert (
        len(prepared.names(prepared.prepare(source, "classes", task="semantic_segmentation"))) == 10
    )


@pytest.mark.parametrize(
    ("image", "mask", "others"),
    [
        ("2_Ortho_RGB/top_2_{n}_RGB.tif", "5_Labels_all/top_2_{n}_label_noBoundary.tif", []),
        ("images/p{n}.png", "masks/p{n}.png.png", []),
        (
            "leftImg8bit/{split}/town/town_{n}_leftImg8bit.png",
            "gtFine/{split}/town/town_{n}_gtFine_labelIds.png",
            ["color", "instanceIds"],
        ),
    ],
)
def test_masks_in_a_folder_beside_the_photos(image, mask, others, source):
    for n in range(6):
        place = {"n": n, "split": "train" if n < 4 else "val"}
        put(source / image.format(**place), photo(n))
        put(source / mask.format(**place), Image.fromarray(labels(n)))
        for each in others:
            put(
                source / mask.format(**place).replace("labelIds", each),
                Image.fromarray(labels(n) * 50),
            )
    out = prepared.prepare(source)
    records = prepared.written(out)
    assert len(records) == 6
    for each in records:
        assert np.array_equal(
            each.regions,
            labels(int(each.name.split("_")[-2] if "_" in each.name else each.name[-1])),
        )


def assert_boxes(out, box=BOX):
    boxes = [[each.box for each in record.objects] for record in prepared.written(out)]
    np.testing.assert_allclose(boxes, [[box]] * 6, atol=0.05)


@pytest.mark.parametrize("suffix", ["txt", "xml"])
def test_label_files_that_keep_the_images_suffix(suffix, source):
    text = {
        "txt": f"0 {40 / 96} {25 / 64} {40 / 96} {30 / 64}",
        "xml": datasets.voc_xml([("nut", BOX)], (96, 64)),
    }
    for n in range(6):
        put(source / f"images/p{n}.png", photo(n))
        put(source / f"labels/p{n}{'.png' * (n % 2)}.{suffix}", text[suffix])
    put(source / "images/p0.png.xml", "<metadata/>")
    assert_boxes(prepared.prepare(source))


# A rectangle of 30 by 10 about (40, 30), turned so that its long side rises by 3 in 4.
CORNERS = [(25, 35), (49, 17), (55, 25), (31, 43)]
DEGREES, UPRIGHT = -np.degrees(np.arctan2(3, 4)), (25, 17, 55, 43)


@pytest.mark.parametrize("kind", ["coco", "voc", "yolo", "dota"])
def test_a_rotated_box_becomes_the_upright_one_around_it(kind, source):
    rotation = f"<name>rotation</name><value>{DEGREES}</value>"
    turned = f"<attributes><attribute>{rotation}</attribute></attributes>"
    texts = {
        "voc": datasets.voc_xml([("nut", (25, 25, 55, 35))], (96, 64)).replace(
            "</object>", f"{turned}</object>"
        ),
        "yolo": "0 " + " ".join(f"{x / 96} {y / 64}" for x, y in CORNERS),
        "dota": "imagesource:drone\ngsd:null\n"
        + " ".join(f"{x} {y}" for x, y in CORNERS)
        + " small-nut 0",
    }
    for n in range(6):
        put(source / f"images/p{n}.png", photo(n))
        if kind in texts:
            put(source / f"labelTxt/p{n}.{'xml' if kind == 'voc' else 'txt'}", texts[kind])
    if kind == "coco":
        box = {"category_id": 1, "bbox": [25, 25, 30, 10], "attributes": {"rotation": DEGREES}}
        body = {
            "images": [{"id": n, "file_name": f"p{n}.png"} for n in range(6)],
            "annotations": [{"image_id": n, **box} for n in range(6)],
            "categories": [{"id": 1, "name": "nut"}],
        }
        put(source / "instances.json", json.dumps(body))
    out, text = prepared.described(source)
    assert_boxes(out, UPRIGHT)
    assert "for detection" in text
    assert "the upright box around it" in text
    assert kind != "dota" or prepared.names(out) == ["background", "small-nut"]
