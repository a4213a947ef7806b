"""`prepare` says what is wrong with a data set, whatever its format, and nothing if it is clean."""

import re
import shutil

import cv2
import numpy as np
import pytest
import yaml
from PIL import Image, ImageFilter
from support import datasets
from support.datasets import put, scene
from support.prepared import counts, described, fates, names, written

from official_revnet.config import loading
from official_revnet.errors import InputError
from official_revnet.files import manifest
from official_revnet.images.pixel_scale import Pixels

KINDS = ["blue", "red"]


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


def photo(index):
    return datasets.noisy(datasets.COLOURS[KINDS[index % 2]], (96, 64), index)


def mask(index):
    return Image.fromarray(np.uint8(np.asarray(scene(index)[1]) > 0) * 255)


def photos(root, count=8, name="{kind}/p{index}.jpg", start=0):
    for index in range(start, start + count):
        put(root / name.format(kind=KINDS[index % 2], index=index), photo(index))
    return root


def yolo(root, count=6):
    for index in range(count):
        put(root / f"images/p{index}.jpg", scene(index)[0])
        put(root / f"labels/p{index}.txt", datasets.yolo_text(scene(index)[2]))
    put(root / "classes.txt", "blue\nred\n")
    return root


def warnings(text):
    return re.findall("^Warning: (.*)", text, re.MULTILINE)


@pytest.mark.parametrize(
    "generate", [datasets.class_folders, datasets.voc, datasets.coco, datasets.idx, yolo]
)
def test_clean_data_gets_no_warning(generate, source):
    put(generate(source) / "README.txt", "1 2 3 4 5")
    out, text = described(source)
    assert warnings(text) == []
    assert fates(out)["README.txt"] == ("document", "")


def test_every_file_has_a_fate_and_the_counts_add_up(source):
    for name in ("labels/notes.txt", "clip.mp4", ".git/HEAD", "images/._p0.jpg"):
        put(source / name, "to do")
    put(yolo(source) / "images/cut.jpg", (source / "images/p0.jpg").read_bytes()[:700])
    put(source / "labels/cut.txt", datasets.yolo_text(scene(0)[2]))
    put(source / "other/stray.jpg", photo(0))

    out, text = described(source)

    found = fates(out)
    assert set(found) == {str(x.relative_to(source)) for x in source.rglob("*") if x.is_file()}
    assert re.search("20 files.*: 6 written as images, 7 read for labels, 5 left out, 2 hid", text)
    assert found["images/cut.jpg"][1].startswith("cannot be read")
    assert found["labels/cut.txt"][1].startswith("its image is left out")
    assert found["other/stray.jpg"][1].startswith("no label")
    assert warnings(text) == []


def rename_a_yolo_label(root):
    (yolo(root) / "labels/p1.txt").rename(root / "labels/p1_old.txt")


def rename_a_folder_of_yolo_labels(root):
    put(yolo(root) / "val/images/q.jpg", photo(0))
    put(root / "val/labels/q_jpg.txt", datasets.yolo_text(scene(0)[2]))


def rename_a_voc_image(root):
    (datasets.voc(root) / "JPEGImages/1.jpg").rename(root / "JPEGImages/01.jpg")


def rename_a_coco_image(root):
    (datasets.coco(root) / "train2017/1.jpg").rename(root / "train2017/01.jpg")


def misspell_a_row(root):
    rows = "".join(f"p{index}.jpg,{KINDS[index % 2]}\n" for index in range(8))
    put(photos(root, name="p{index}.jpg") / "labels.csv", "image,label\n" + rows.replace("p1", "p"))


@pytest.mark.parametrize(
    "spoil",
    [
        rename_a_yolo_label,
        rename_a_folder_of_yolo_labels,
        rename_a_voc_image,
        rename_a_coco_image,
        misspell_a_row,
    ],
)
def test_labels_without_images_beside_images_without_labels(spoil, source):
    spoil(source)
    (line,) = warnings(described(source)[1])
    assert re.match(r"Some labels match no image \(1, .* some images have no label \(1, ", line)


def test_a_refusal_says_when_no_label_matches_an_image(source):
    for path in [*yolo(source).glob("labels/*")]:
        path.rename(path.with_name(f"label_{path.name}"))
    with pytest.raises(InputError, match=r"label_p0.txt match no image, .*p0.jpg have no label"):
        described(source)


def test_only_test_images_have_masks(source):
    for index in range(12):
        folder = ("train/good", "test/good", "test/dent", "test/scratch")[index // 3]
        put(source / f"{folder}/{index % 3:03}.png", photo(index))
        if "good" not in folder:
            put(source / f"ground_truth/{folder[5:]}/{index % 3:03}_mask.png", mask(index))
    with pytest.raises(InputError, match="Only the test images have labels or masks"):
        described(source)


def test_an_identical_file_in_a_given_split_is_not_trained_on(source):
    photos(photos(source, 8, "train/{kind}/p{index}.jpg"), 4, "test/{kind}/p{index}.jpg", 8)
    shutil.copy(source / "test/red/p9.jpg", source / "train/red/other.jpg")
    out, text = described(source)
    assert counts(out) == {"train": 6, "val": 2, "test": 4}
    assert warnings(text) == [
        "Training images that are identical to held-out ones are left out: 1."
    ]
    assert fates(out)["train/red/other.jpg"] == (
        "left out",
        f"is identical to {source}/test/red/p9.jpg",
    )


def test_with_too_few_images_to_hold_out_the_summary_says_that_test_does_both(source):
    photos(photos(source, 2, "train/{kind}/p{index}.jpg"), 4, "test/{kind}/p{index}.jpg", 8)
    assert "test will both choose the best checkpoint and score it" in described(source)[1]


def test_files_that_differ_in_one_byte_are_no_copies(source):
    photos(photos(source, 4, "train/{kind}/p{index}.bmp"), 4, "val/{kind}/p{index}.bmp")
    for path in source.glob("val/*/*"):
        path.write_bytes(path.read_bytes()[:-1] + b"\xff")
    out, text = described(source)
    assert (counts(out), warnings(text)) == ({"train": 4, "val": 4}, [])
    assert "best checkpoint" not in text


def test_a_val_folder_that_repeats_train_gives_way_to_a_fair_split(source):
    photos(photos(source, 10, "train/{kind}/p{index}.jpg"), 10, "val/{kind}/p{index}.jpg")
    out, text = described(source)
    assert counts(out) == {"train": 8, "val": 2}
    assert "that split is not used" in warnings(text)[0]


def test_one_file_in_two_classes(source):
    shutil.copy(photos(source) / "red/p1.jpg", source / "blue/again.jpg")
    (line,) = warnings(described(source)[1])
    assert re.search(r"in several classes.*blue/again.jpg and .*red/p1.jpg", line)


@pytest.mark.parametrize(
    ("copies", "are_identical"),
    [
        (["p{}_jpg.rf.0a1b", "p{}_jpg.rf.77fe", "p{}_jpg.rf.c3d4"], False),
        (["p{}", "p{} - Copy", "Copy of p{}"], False),
        (["p{}_aug0", "p{}_aug_1", "p{}_rot90_flipped"], False),
        (["p{}", *(f"all_original_p{{}}.jpg_{digit * 36}" for digit in "1f")], False),
        (["a{}", "b{}", "c{}"], True),
    ],
)
def test_copies_of_one_photo_stay_on_one_side(copies, are_identical, source):
    for index in range(10):
        for turn, name in enumerate(copies):
            image = scene(index)[0].rotate(0 if are_identical else turn)
            put(source / f"train/images/{name.format(index)}.jpg", image)
            put(source / f"train/labels/{name.format(index)}.txt", f"0 0.5 0.5 0.{index + 10} 0.5")
    out, _ = described(source)
    train, val = ({x.objects[0].box for x in written(out, split)} for split in ("train", "val"))
    assert (counts(out), len(train), len(val)) == ({"train": 24, "val": 6}, 8, 2)


def test_photos_that_are_named_for_their_class_are_no_copies(source):
    out, text = described(photos(source, 10, "{kind}/{kind}_rot_{index}.jpg"))
    assert (counts(out), warnings(text)) == ({"train": 8, "val": 2}, [])


def test_renamed_copies_across_a_given_split_are_reported(source):
    photos(source, 4, "train/{kind}/p{index}_jpg.rf.0a.jpg")
    put(photos(source, 2, "val/{kind}/p{index}.jpg", 4) / "val/red/p1_jpg.rf.0b.jpg", photo(7))
    (line,) = warnings(described(source)[1])
    assert re.search(r"named as copies of training images \(1, .*val/red/p1_jpg.rf.0b", line)


@pytest.mark.parametrize(
    ("image", "its_mask", "blur"),
    [
        ("p{index}.jpg", "p{index}.png", 0),
        ("p{index}.png", "p{index}.jpg", 0),
        ("p{index}.jpg", "p{index}_m.png", 0.7),
        ("p{index}.png", "p{index}_mask.png", 0),
        ("images/p{index}.png", "masks/p{index}.png", 0),
    ],
)
def test_masks_are_not_written_as_photos(image, its_mask, blur, source):
    photos(source, name="{kind}/" + image)
    for index in range(8):
        path = source / KINDS[index % 2] / its_mask.format(index=index)
        put(path, mask(index).filter(ImageFilter.GaussianBlur(blur)))
    out, _ = described(source, format="class_folders")
    assert counts(out) == {"train": 6, "val": 2}
    for each in written(out):
        colour = datasets.COLOURS[KINDS[each.label]]
        np.testing.assert_allclose(np.mean(each.image, (0, 1)), colour, atol=5)
    assert sum(why.startswith("is the mask of p") for _, why in fates(out).values()) == 8


def test_masks_under_other_names_are_reported(source):
    for index in range(4):
        put(photos(source) / f"red/outline{index}.png", mask(index))
    (line,) = warnings(described(source)[1])
    assert re.search(r"only a few colours.*\(4, .*If they are masks", line)


def test_an_image_with_two_masks_is_left_out_and_each_choice_is_right(source):
    for index in range(8):
        put(source / f"{KINDS[index % 2]}/p{index}_mask.png", mask(index))
    put(photos(source, name="{kind}/p{index}.png") / "blue/p0_mask_1.png", mask(9))
    with pytest.raises(InputError, match=r"(?s)--format=masks for.*--format=class_folders for"):
        described(source)
    out, _ = described(source, format="masks")
    assert sorted(each.name[-2:] for each in written(out)) == [f"p{n}" for n in range(1, 8)]
    assert "has 2 masks" in fates(out)["blue/p0.png"][1]
    assert len(written(described(source, "classes", format="class_folders")[0])) == 8


@pytest.mark.parametrize(("level", "word"), [(2, "black"), (253, "white")])
def test_images_that_show_nothing(level, word, source):
    put(photos(source) / "red/empty.jpg", Image.new("L", (96, 64), level))
    (line,) = warnings(described(source)[1])
    assert re.search(rf"nearly {word} in 8 bits \(1, such as .*empty.jpg", line)


@pytest.mark.parametrize("joined", ["blue red", "red|blue", "blue,red", "red and blue", "red;pink"])
def test_several_labels_in_one_cell(joined, source):
    rows = [f'p{index}.jpg,"{[*KINDS, joined][index % 3]}"' for index in range(9)]
    put(photos(source, 9, "p{index}.jpg") / "train.csv", "\n".join(["image,labels", *rows]))
    (line,) = warnings(described(source, task="classification")[1])
    assert f"named as other classes joined: {joined!r}" in line


def test_classes_that_are_missing_rare_or_spelt_twice(source):
    photos(photos(source, 20, "train/{kind}/p{index}.jpg"), 2, "val/{kind}/p{index}.jpg", 20)
    put(source / "train/Red/p.jpg", photo(31))
    spelling, missing, imbalance = warnings(described(source)[1])
    assert spelling.startswith("Red and red are separate classes")
    assert missing == "Nothing in val is of these classes, so they are not scored: Red."
    assert re.search("unbalanced: train has 10 of (blue|red) but 1 of Red", imbalance)


def test_a_class_that_only_val_has(source):
    put(yolo(source) / "classes.txt", "blue\nred\ngreen\n")
    put(source / "val/images/q.jpg", photo(0))
    put(source / "val/labels/q.txt", datasets.yolo_text(scene(0)[2]) + "2 0.5 0.5 0.2 0.2")
    (line,) = warnings(described(source)[1])
    assert line.endswith("cannot be learnt: green.")


def test_corners_that_were_taken_for_sizes(source):
    rows = [
        f"p{index}.jpg,{name},{','.join(map(str, corners))}"
        for index in range(6)
        for name, corners in scene(index)[2]
    ]
    header = "image,label,left,top,width,height"
    put(photos(source, 6, "p{index}.jpg") / "boxes.csv", "\n".join([header, *rows]))
    assert "far outside their image" in warnings(described(source)[1])[0]


@pytest.mark.parametrize(
    ("bits", "bands", "suffix"),
    [(10, (), "png"), (12, (3,), "png"), (14, (), "tif"), (16, (), "png")],
)
def test_one_scale_for_the_bits_that_a_sensor_uses(bits, bands, suffix, source):
    """One class is dark, so a scale for each image would make the two alike."""
    for index in range(6):
        shares = np.full((64, 96, *bands), 0.1)
        shares[16:48, 16:48] = (0.2, 0.9)[index % 2]
        values = np.uint16(shares * (2**bits - 1)) + index
        values[0, 0] = 2**16 - 1  # A dead pixel.
        put(
            source / f"{index % 2}/p{index}.{suffix}",
            cv2.imencode(f".{suffix}", values)[1].tobytes(),
        )
    out, text = described(source)
    assert manifest.read(out).pixels == Pixels((0, 2**bits - 1))
    assert (f"{2**bits - 1:,} is white" in text, warnings(text)) == (True, [])
    for each in written(out):
        found = [each.image.getpixel(place)[0] for place in ((70, 30), (32, 32))]
        np.testing.assert_allclose(found, [25, (51, 229)[each.label]], atol=3)


@pytest.mark.parametrize("is_infrared", [True, False])
def test_a_fourth_band_is_transparency_only_if_it_looks_like_it(is_infrared, source):
    band = Image.new("L", (96, 64), 90 if is_infrared else 255)
    band.paste(10 if is_infrared else 0, (0, 0, 48, 64))
    for index in range(6):
        put(
            source / f"{KINDS[index % 2]}/p{index}.tif",
            Image.merge("RGBA", [*photo(index).split(), band]),
        )
    out, text = described(source)
    assert ("no transparency" in text) == is_infrared == (manifest.read(out).pixels is not None)
    for each in written(out):
        colour = datasets.COLOURS[names(out)[each.label]] if is_infrared else 255
        np.testing.assert_allclose(np.asarray(each.image)[:, :40].mean((0, 1)), colour, atol=5)


@pytest.mark.parametrize("no_mirror", [False, True])
@pytest.mark.parametrize(
    ("generate", "task"),
    [
        (datasets.class_folders, "classification"),
        (datasets.coco, "detection"),
        (datasets.coco, "instance_segmentation"),
        (datasets.voc, "semantic_segmentation"),
    ],
)
def test_mirroring_is_announced_and_can_be_turned_off(generate, task, no_mirror, source):
    out, text = described(generate(source), task=task, no_mirror=no_mirror)
    config = loading.load(manifest.read(out).experiment, [str(out / "experiment.yaml")])
    data = config.task.train_data
    assert getattr(data, "parser", data).aug_rand_hflip != no_mirror
    assert ("does not mirror" if no_mirror else "prepare with --no_mirror") in text


def test_a_dense_scene_keeps_all_its_boxes(source):
    lines = [f"0 {(n % 12 + 0.5) / 12} {(n // 12 + 0.5) / 12} 0.06 0.06\n" for n in range(144)]
    put(yolo(source) / "labels/p0.txt", "".join(lines))
    task = yaml.safe_load((described(source)[0] / "experiment.yaml").read_text())["task"]
    assert task["model"]["detection_generator"]["max_num_detections"] == 144
    assert task["validation_data"]["parser"]["max_num_instances"] == 144
