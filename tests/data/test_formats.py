"""Folders as tools and tutorials leave them give their right records, or a clear error."""

import json

import numpy as np
import pytest
from PIL import Image, ImageFilter
from support import datasets
from support.datasets import put
from support.prepared import (
    classified,
    counts,
    described,
    detected,
    masked,
    names,
    objects_in,
    prepare,
    scene_objects,
)

from official_revnet.errors import InputError

KINDS = ["blue", "red"]


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


def split_of(index):
    return "train" if index < 4 else "val"


def photo(index):
    return datasets.noisy(datasets.COLOURS[KINDS[index % 2]], (40, 36), index)


def assert_classes_are_right(out, expected_counts):
    assert counts(out) == expected_counts
    for split in expected_counts:
        for image, name in classified(out, split):
            np.testing.assert_allclose(image.mean((0, 1)), datasets.COLOURS[name], atol=5)


def assert_boxes_are_right(out):
    assert (names(out), counts(out)) == (["background", *KINDS], {"train": 4, "val": 2})
    assert objects_in(out, "train") == scene_objects(4)
    assert objects_in(out, "train", "val") == scene_objects(6)


@pytest.mark.parametrize(
    ("train", "other", "split"),
    [
        ("training_set/{}", "test_set/{}", "test"),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}", "test"),
        ("data/TrainImages/{}", "data/Validation2020/{}", "val"),
        ("mytrain/{}", "myval/{}", "val"),
        ("{}/train", "{}/test", "test"),
    ],
)
def test_split_folders_are_no_classes(train, other, split, source):
    for index in range(6):
        folder = (train if index < 4 else other).format(KINDS[index % 2])
        put(source / folder / f"{index}.jpg", photo(index))
    held_out = {"train": 2, "val": 2} if split == "test" else {"train": 4}
    assert_classes_are_right(prepare(source), {**held_out, split: 2})


@pytest.mark.parametrize(
    "classes", [["bus", "car", "train"], ["mask", "no_mask"], ["a", "contest"]]
)
def test_classes_may_be_named_like_other_folders(classes, source):
    for index, name in enumerate(classes * 2):
        put(source / name / f"{index}.jpg", photo(index))
    assert names(prepare(source)) == classes


def test_folders_of_unsorted_splits_are_refused_unless_chosen(source):
    for index in range(4):
        put(source / ("train", "test")[index % 2] / f"{index}.jpg", photo(index))
    with pytest.raises(InputError, match="--format=class_folders for the classes test, train"):
        prepare(source)
    assert names(prepare(source, format="class_folders")) == ["test", "train"]


def yolo_lines(index, as_polygons=False):
    return datasets.yolo_text(datasets.scene(index)[2], KINDS, as_polygons)


def yolo(root, image="{split}/images", labels="{split}/labels", **options):
    for index in range(6):
        place = {"split": split_of(index)}
        put(root / image.format(**place) / f"p{index}.jpg", datasets.scene(index)[0])
        put(root / labels.format(**place) / f"p{index}.txt", yolo_lines(index, **options))
    return root


@pytest.mark.parametrize(
    ("image", "labels", "files"),
    [
        (
            "{split}/images",
            "{split}/labels",
            {"data.yaml": "train: ../train/images\nval: ../val/images\nnames: [blue, red]\n"},
        ),
        (
            "images/{split}",
            "labels/{split}",
            {"my.yaml": "path: /x\ntrain: images/train\nval: images/val\nnames: {1: red, 0: blue}"},
        ),
        (
            "obj",
            "obj",
            {
                "obj.names": "blue\nred\n",
                "obj.data": "classes = 2\ntrain = data/train.txt\nvalid = data/valid.txt\n",
                "train.txt": "".join(f"data/obj/p{index}.jpg\n" for index in range(4)),
                "valid.txt": "C:\\data\\obj\\p4.jpg\r\nC:\\data\\obj\\p5.jpg\r\n",
            },
        ),
        ("obj_{split}_data", "obj_{split}_data", {"obj.names": "blue\nred"}),
    ],
    ids=["roboflow", "ultralytics", "darknet", "cvat"],
)
def test_yolo_boxes(image, labels, files, source):
    yolo(source, image, labels)
    for name, text in files.items():
        put(source / name, text)
    assert_boxes_are_right(prepare(source))


def test_yolo_polygons_and_an_image_without_objects(source):
    put(yolo(source, as_polygons=True) / "classes.txt", "blue\nred\n")
    put(source / "val/images/empty.jpg", photo(0))
    out = prepare(source)
    assert counts(out) == {"train": 4, "val": 3}
    assert objects_in(out, "train") == scene_objects(4)
    for each in detected(out, "train", include_mask=True):
        sides = np.diff(np.reshape(each["groundtruth_boxes"] * ([64, 96] * 2), (-1, 2, 2)), axis=1)
        areas = np.sum(each["groundtruth_instance_masks"], (1, 2))
        np.testing.assert_allclose(areas, sides.prod(-1)[:, 0], atol=0.1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 48 32 20 20", "not pixels"),
        ("2 0.5 0.5 0.2 0.2", "has the class 2, but 2 classes are named"),
        ("0 0.5 0.5 0.2 0.2 0.9", "and nothing else"),
        ("0 0,5 0,5 0,2 0,2", "is '0,5'"),
    ],
)
def test_bad_yolo_lines(line, message, source):
    put(yolo(source) / "classes.txt", "blue\nred\n")
    put(source / "val/labels/p5.txt", line)
    with pytest.raises(InputError, match=message):
        prepare(source)


def test_two_kinds_of_labels_need_a_choice(source):
    put(yolo(source, "{split}", "{split}") / "classes.txt", "blue\nred\n")
    for index in range(6):
        put(source / f"{split_of(index)}/p{index}.xml", datasets.voc_xml(datasets.scene(index)[2]))
    with pytest.raises(InputError, match=r"(?s)--format=voc for.*--format=yolo for"):
        prepare(source)
    for name in ("voc", "yolo"):
        assert_boxes_are_right(prepare(source, name, format=name))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("filename,class,xmin,ymin,xmax,ymax,split", "{file},{name},{l},{t},{r},{b},{split}"),
        ("Set;Label;Image ID;left;top;width;height", "{split};{name};{stem};{l},0;{t};{w};{h}"),
        ("path\tcx\tcy\tw\th\tlabel\tsubset", "/x/{file}\t{x}\t{y}\t{ws}\t{hs}\t{name}\t{split}"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_csv_boxes(header, row, encoding, source):
    lines = [header]
    for index in range(6):
        image, _, objects = datasets.scene(index)
        put(source / f"images/p{index}.jpg", image)
        for name, (left, top, right, bottom) in objects:
            w, h = right - left, bottom - top
            cells = {"l": left, "t": top, "r": right, "b": bottom, "w": w, "h": h, "name": name}
            cells |= {"x": (left + w / 2) / 96, "y": (top + h / 2) / 64, "ws": w / 96, "hs": h / 64}
            cells |= {"file": f"p{index}.jpg", "stem": f"p{index}", "split": split_of(index)}
            lines.append(row.format(**cells))
    (source / "boxes.csv").write_bytes("\r\n".join([*lines, "", ""]).encode(encoding))
    assert_boxes_are_right(prepare(source))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("filename, blue, red\n", "p{index}.jpg, {blue}, {red}"),
        (",id,breed\n", "{index},p{index},{name}"),
        ("", '"p{index}.jpg","{name}"'),
    ],
)
def test_csv_classes(header, row, source):
    for split, indices in (("train", range(4)), ("valid", (4, 5))):
        rows = [row.format(index=i, name=KINDS[i % 2], blue=1 - i % 2, red=i % 2) for i in indices]
        put(source / f"{split}/_classes.csv", header + "\n".join(rows))
        for index in indices:
            put(source / f"{split}/p{index}.jpg", photo(index))
    assert_classes_are_right(prepare(source), {"train": 4, "val": 2})


@pytest.mark.parametrize(
    ("header", "cells", "message"),
    [
        ("image,colour,shape", "{name},round", "could be in colour, shape"),
        ("image,a,colour", "1,1", "marks the classes a, colour"),
        ("image,x,y,w,h,colour", "1,2,3,4,{name}", "no four that plainly give a box"),
    ],
)
def test_a_table_that_leaves_doubt_needs_its_column_named(header, cells, message, source):
    rows = [f"p{index}.jpg,{cells.format(name=KINDS[index % 2])}" for index in range(6)]
    put(source / "labels.csv", "\n".join([header, *rows]))
    for index in range(6):
        put(source / f"p{index}.jpg", photo(index))
    with pytest.raises(InputError, match=message):
        prepare(source, task="classification" if "marks" in message else None)
    if "{name}" in cells:
        assert_classes_are_right(prepare(source, label_column="colour"), {"train": 4, "val": 2})


def test_an_image_that_is_listed_twice_is_written_once(source):
    for index in range(6):
        put(source / f"images/p{index}.jpg", photo(index))
    for split, indices in (("train", [0, *range(6)]), ("val", (4, 5))):
        rows = "".join(f"p{index}.jpg,{KINDS[index % 2]}\n" for index in indices)
        put(source / f"{split}.csv", f"image,label\n{rows}")
    assert_classes_are_right(prepare(source), {"train": 4, "val": 2})
    put(source / "val.csv", "image,label\np4.jpg,red\n")
    with pytest.raises(InputError, match=r"p4.jpg is labelled more than once, and differently"):
        prepare(source, "again")


def test_voc_in_split_folders_with_swapped_corners(source):
    for index in range(6):
        image, _, objects = datasets.scene(index)
        swapped = [(name, (c, d, a, b)) for name, (a, b, c, d) in objects]
        put(source / f"{split_of(index)}/p{index}.JPG", image)
        put(source / f"{split_of(index)}/p{index}.xml", datasets.voc_xml(swapped))
    assert_boxes_are_right(prepare(source))


def test_voc_lists_per_class_and_difficult_boxes(source):
    datasets.voc(source, count=6)
    for split, indices in (("train", range(4)), ("val", (4, 5))):
        for name, flag in zip(KINDS, (" 1", "-1"), strict=True):
            lines = "".join(f"{index} {flag}\n" for index in indices)
            put(source / f"ImageSets/Main/{name}_{split}.txt", lines)
    for path in source.glob("Annotations/*"):
        put(path, path.read_text().replace("red</name>", "red</name><difficult>1</difficult>"))
    assert_boxes_are_right(out := prepare(source))
    for each in detected(out, "train", "val"):
        assert not np.any(each["groundtruth_is_crowd"])
        assert list(each["groundtruth_area"] < 0) == list(each["groundtruth_classes"] == 2)


def test_an_image_whose_boxes_are_all_unusable_is_left_out(source):
    put(datasets.voc(source) / "Annotations/4.xml", datasets.voc_xml([("red", (99, 1, 120, 9))]))
    out = prepare(source)
    assert sum(counts(out).values()) == 4
    assert "4.jpg: the box (99, 1, 120, 9) has no area" in (out / "skipped.txt").read_text()


def test_coco_with_a_parent_category_brush_crowds_and_its_own_areas(source):
    data = datasets.coco_dict(4)
    children = [{**each, "supercategory": "things"} for each in data["categories"]]
    data["categories"] = [{"id": 0, "name": "things", "supercategory": "none"}, *children]
    data["annotations"] = [{**each, "iscrowd": 1, "area": 77.0} for each in data["annotations"]]
    for path in datasets.coco(source).glob("annotations/*"):
        put(path, json.dumps(data))

    out, text = described(source)

    assert names(out) == ["background", *KINDS]
    for each in detected(out, "train", "val"):
        assert not np.any(each["groundtruth_is_crowd"])
        assert list(each["groundtruth_area"]) == [77, 77]
    for phrase in ("2 classes; 4 train, 4 val", "8 objects  blue", "as brush tools", "things"):
        assert phrase in text


def with_values(index, values):
    return Image.fromarray(np.uint8(values)[np.asarray(datasets.scene(index)[1])])


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([0, 1, 2], [0, 1, 2]),
        ([0, 255, 255], [0, 1, 1]),
        ([0, 128, 0], [0, 1, 0]),
        ([0, 127, 255], [0, 1, 2]),
        ([0, 1, 255], [0, 1, 255]),
        ([[0] * 3, [1] * 3, [2] * 3], [0, 1, 2]),
        ([[0, 0, 0], [0, 0, 250], [250, 9, 9]], [0, 1, 2]),
    ],
)
@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{}.jpg", "masks/{}.png"),
        ("JPEGImages/{}.jpg", "SegmentationClass/{}.png"),
        ("{}.jpg", "{}_mask.png"),
    ],
)
def test_mask_values_become_classes(values, labels, image, mask, source):
    for index in range(5):
        put(source / image.format(index), datasets.scene(index)[0])
        put(source / mask.format(index), with_values(index, values))
    out = prepare(source)
    assert len(names(out)) == len(set(labels) - {255})
    actual = sorted(each.tobytes() for _, each in masked(out, "train", "val"))
    assert actual == sorted(with_values(index, labels).tobytes() for index in range(5))


@pytest.mark.parametrize("values", [[0, 255, 255], [0, 100, 200]])
def test_smoothed_edges_are_mended_or_refused(values, source):
    for index in range(5):
        put(source / f"images/{index}.jpg", datasets.scene(index)[0])
        smooth = with_values(index, values).filter(ImageFilter.GaussianBlur(0.7))
        put(source / f"masks/{index}.png", smooth)
    if len(set(values)) > 2:
        with pytest.raises(InputError, match="smoothed edges"):
            prepare(source)
    else:
        actual = sum(each for _, each in masked(prepare(source), "train", "val"))
        expected = sum(np.asarray(with_values(index, [0, 1, 1])) for index in range(5))
        assert np.mean(actual == expected) > 0.99


def test_the_preview_shows_the_written_labels(box_data, photo_data):
    """The scenes are grey, blue and red, so any green in their picture was drawn."""
    red, green, blue = np.asarray(Image.open(box_data / "preview.jpg"), int).transpose(2, 0, 1)
    assert np.mean((green > 200) & (np.minimum(red, blue) < 150)) > 0.005
    assert Image.open(photo_data / "preview.jpg").height > 3 * 240
