"""What `revnet prepare` writes, read back with Model Garden's own decoders."""

import collections
import json
import shutil
import signal
import time
import tracemalloc

import numpy as np
import pytest
import yaml
from PIL import ExifTags, Image
from pycocotools import mask as coco_masks
from support import commands, datasets
from support.prepared import classified, detected, masked, names, objects_in, prepare, scene_objects

from official_revnet.data import preparation
from official_revnet.data.formats import voc
from official_revnet.errors import InputError


def test_class_folders_get_a_seeded_stratified_shuffled_split(tmp_path):
    source = datasets.class_folders(tmp_path / "source")
    out = prepare(source)

    train, val = (classified(out, split) for split in ("train", "val"))
    assert collections.Counter(name for _, name in val) == dict.fromkeys(datasets.COLOURS, 2)
    assert len(train) == 24
    assert [name for _, name in train] != sorted(name for _, name in train)
    for image, name in train + val:
        np.testing.assert_allclose(image.mean((0, 1)), datasets.COLOURS[name], atol=4)
    moved = source.rename(tmp_path / "moved")
    same, other = (prepare(moved, f"seed{seed}", seed=seed) for seed in (0, 1))
    held_out = [(each / "val-00000.tfrecord").read_bytes() for each in (out, same, other)]
    assert held_out[0] == held_out[1] != held_out[2]


def test_split_folders_odd_names_and_stray_files(tmp_path):
    source = tmp_path / "source"
    for split, name in (("Training", "cre\u0300me bru\u0302le\u0301e"), ("valid", "crème brûlée")):
        datasets.class_folders(source / "unzipped" / split, per_class=2)
        (source / "unzipped" / split / "red").rename(source / "unzipped" / split / name)
    for path in source.glob("unzipped/valid/*/*"):
        path.write_bytes(path.read_bytes() + b"\0")  # No longer a copy of a training image.
    blue = source / "unzipped/Training/blue"
    (blue / "0.jpg").rename(blue / "É t é.JPEG")
    for stray in (".DS_Store", "._1.jpg", "Thumbs.db", "notes.txt", "empty.png"):
        (blue / stray).touch()
    (blue / "cut.jpg").write_bytes((blue / "1.jpg").read_bytes()[:900])

    out = prepare(source)

    assert names(out) == ["blue", "crème brûlée", "green"]
    assert [len(classified(out, split)) for split in ("train", "val")] == [6, 6]
    skipped = {line.partition(": ")[0] for line in (out / "skipped.txt").read_text().splitlines()}
    assert skipped == {str(blue / name) for name in ("notes.txt", "empty.png", "cut.jpg")}


def test_imagenet_with_an_unsorted_val_folder(tmp_path):
    source = tmp_path / "source"
    images = source / "ILSVRC/Data/CLS-LOC"
    datasets.class_folders(images / "train", per_class=1)
    (images / "val").mkdir()
    datasets.noisy(datasets.COLOURS["red"], (80, 76), 1).save(images / "val/v1.JPEG")
    (source / "LOC_val_solution.csv").write_text("ImageId,PredictionString\nv1,red 1 2 3 4\n")
    (source / "LOC_synset_mapping.txt").write_text("red tomato, love apple\n")
    assert [name for _, name in classified(prepare(source), "val")] == ["tomato"]


def test_idx_files(tmp_path):
    out = prepare(datasets.idx(tmp_path / "source", counts=(1200, 13)))
    assert len(list(out.glob("train-*"))) == 2
    assert len(classified(out, "test")) == 13
    for image, name in classified(out, "test"):
        np.testing.assert_allclose(image, 25 * int(name), atol=1)
    task = yaml.safe_load((out / "experiment.yaml").read_text())["task"]
    assert (task["model"]["num_classes"], task["model"]["input_size"]) == (10, [28, 28, 3])


def test_voc_boxes_and_lists(tmp_path):
    source = datasets.voc(tmp_path / "source")
    (source / "ImageSets/Main").mkdir(parents=True)
    for name, text in (
        ("trainval", "0\r\n1\r\n2.jpg\r\n3\r\n"),
        ("val", "3\n\n"),
        ("test", "4\ngone"),
    ):
        (source / f"ImageSets/Main/{name}.txt").write_text(text)
    flat = ("red", (5, 5, 5, 9))
    (source / "Annotations/0.xml").write_text(datasets.voc_xml([*datasets.scene(0)[2], flat]))

    out = prepare(source)

    assert [len(detected(out, split)) for split in ("train", "val", "test")] == [3, 1, 1]
    assert objects_in(out, "train") == scene_objects(3)
    skipped = (out / "skipped.txt").read_text()
    assert "0.jpg: the box (5, 5, 5, 9) has no area" in skipped
    assert "gone: is listed in" in skipped


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.encode("utf-16"),
        lambda text: ("\n<?xml version='1.0' encoding='UTF-16'?>" + text).encode("utf-8-sig"),
        lambda text: ("<?xml version='1.0' encoding='latin-1'?><!--é-->" + text).encode("latin-1"),
        lambda text: (
            text.replace("<name>", "<name>\r\n ").replace("</xmin>", ".0 </xmin>").encode()
        ),
        lambda text: text.replace("xmin", "XMin").replace("on>", 'on xmlns="x">', 1).encode(),
        lambda text: text.replace("</name>", "</name><part><name>ear</name></part>").encode(),
    ],
)
def test_voc_as_saved_by_other_tools(resave, tmp_path):
    source = datasets.voc(tmp_path / "source")
    for path in source.glob("Annotations/*"):
        path.write_bytes(resave(path.read_text()))
    assert objects_in(prepare(source), "train", "val") == scene_objects(5)


@pytest.mark.parametrize(("stated", "shape"), [((64, 96), (96, 64)), ((96, 64), (64, 96))])
def test_a_rotated_photo_is_kept_as_it_was_labelled(stated, shape, tmp_path):
    source, exif = datasets.voc(tmp_path / "source", count=2), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for index in range(2):
        datasets.scene(index)[0].save(source / f"JPEGImages/{index}.jpg", exif=exif)
        xml = datasets.voc_xml([("red", (2, 2, 30, 30))], stated)
        (source / f"Annotations/{index}.xml").write_text(xml)
    assert detected(prepare(source), "train")[0]["image"].shape[:2] == shape


@pytest.mark.parametrize("painted", [False, True])
def test_voc_masks(painted, tmp_path):
    source = datasets.voc(tmp_path / "source")
    if painted:
        colours = [f"{name}:{i},{255 - i},7::" for i, name in enumerate(["none", "blue", "red"])]
        (source / "labelmap.txt").write_text("\n".join(["# label:color", *colours]))
        for path in source.glob("SegmentationClass/*"):
            Image.open(path).convert("RGB").save(path)

    out = prepare(source, task="semantic_segmentation")

    assert names(out) == (["none", "blue", "red"] if painted else ["0", "1", "2"])
    ((image, mask),) = masked(out, "val")
    for label, name in ((1, "blue"), (2, "red")):
        np.testing.assert_allclose(image[mask == label].mean(0), datasets.COLOURS[name], atol=15)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_coco_polygons_runs_and_ids_as_text(encoding, tmp_path):
    source, data = datasets.coco(tmp_path / "source"), datasets.coco_dict(4)
    first = data["annotations"][0]
    runs = coco_masks.frPyObjects(first["segmentation"], 64, 96)[0]
    first |= {"segmentation": {**runs, "counts": runs["counts"].decode()}, "iscrowd": 1}
    data["annotations"][1] |= {
        "image_id": "0",
        "category_id": float(data["annotations"][1]["category_id"]),
    }
    (source / "annotations/instances_val2017.json").write_text(json.dumps(data), encoding)
    (source / "annotations/captions_val2017.json").write_text(json.dumps(data))

    out = prepare(source)

    assert names(out) == ["background", "blue", "red"]
    assert objects_in(out, "val") == objects_in(out, "train") == scene_objects(4)
    examples = detected(out, "val", include_mask=True)
    assert sum(np.sum(each["groundtruth_is_crowd"]) for each in examples) == 1
    for each in examples:
        for box, mask in zip(
            each["groundtruth_boxes"], each["groundtruth_instance_masks"], strict=True
        ):
            top, left, bottom, right = np.round(box * ([64, 96] * 2)).astype(int)
            assert (
                np.sum(mask)
                == np.sum(mask[top:bottom, left:right])
                == (bottom - top) * (right - left)
            )


def replace_in(name, old, new):
    return lambda root: (root / name).write_text((root / name).read_text().replace(old, new, 1))


XML, JSON = "Annotations/1.xml", "annotations/instances_val2017.json"


@pytest.mark.parametrize(
    ("generate", "spoil", "message"),
    [
        (datasets.voc, replace_in(XML, "</annotation>", ""), "1.xml is not valid XML"),
        (datasets.voc, replace_in(XML, "<xmin>", "<xmin>1,"), "object 1, <xmin> is '1,"),
        (datasets.voc, replace_in(XML, "<a", '<!DOCTYPE a [<!ENTITY b "c">]><a'), "entities"),
        (datasets.voc, replace_in(XML, "\n", " " * voc.MAX_XML_BYTES), "limit of 4 MiB"),
        (datasets.coco, replace_in(JSON, '"categories"', ""), "val2017.json is not valid JSON"),
        (datasets.coco, replace_in(JSON, '"id": 17', '"id": 18'), "category_id 17"),
        (datasets.coco, replace_in(JSON, '"id": 1,', '"id": 0,'), "image 0 is listed twice"),
        (datasets.coco, replace_in(JSON, '"bbox"', '"box"'), "has no 'bbox'"),
        (datasets.coco, lambda root: shutil.rmtree(root / "train2017"), "was not found"),
        (datasets.idx, lambda root: (root / "t10k-labels-idx1-ubyte").write_text("x" * 9), "IDX"),
        (
            datasets.class_folders,
            lambda root: [p.unlink() for p in root.rglob("*.jpg")],
            "no layout",
        ),
    ],
)
def test_bad_data_is_refused_and_leaves_nothing(generate, spoil, message, tmp_path):
    spoil(source := generate(tmp_path / "source"))
    with pytest.raises(InputError, match=message):
        prepare(source)
    assert list(tmp_path.iterdir()) == [source]


def test_does_not_overwrite(tmp_path):
    source = datasets.class_folders(tmp_path / "source", per_class=2)
    before = commands.snapshot(prepare(source))
    with pytest.raises(InputError, match="exists already"):
        prepare(source)
    assert commands.snapshot(tmp_path / "out") == before


def test_memory_does_not_grow_with_the_data(tmp_path):
    def peak(count):
        source = datasets.coco(tmp_path / f"source{count}", count=1)
        data = datasets.coco_dict(1)
        data["images"] = [{"id": index, "file_name": f"{index}.jpg"} for index in range(count)]
        for index in range(1, count):
            (source / f"train2017/{index}.jpg").hardlink_to(source / "train2017/0.jpg")
        data["annotations"] = [{**data["annotations"][0], "image_id": i} for i in range(count)]
        (source / "annotations/instances_train2017.json").write_text(json.dumps(data))
        tracemalloc.start()
        try:
            preparation.prepare(
                source, tmp_path / f"out{count}", preparation.Request(task="detection")
            )
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(2)  # Imports what it needs.
    assert peak(4000) < 1.2 * peak(1000)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_leaves_nothing_that_looks_finished(number, tmp_path):
    source = datasets.idx(tmp_path / "source", counts=(15_000, 1))
    command = commands.Command("prepare", source, tmp_path / "out")
    while command.process.is_alive() and not list(tmp_path.rglob("*.tfrecord")):
        time.sleep(0.02)
    assert command.signal(number).finish().status in (128 + number, -number)
    assert not (tmp_path / "out").exists()
    assert not list(tmp_path.rglob("experiment.yaml"))
