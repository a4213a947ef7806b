"""`prepare --tile_size` cuts a detector's or segmenter's training images, and says what shrinks."""

import numpy as np
import pytest
import yaml
from official.core import task_factory
from PIL import Image
from support import datasets, prepared

from official_revnet.config import loading
from official_revnet.errors import InputError
from official_revnet.files import manifest
from official_revnet.garden.tasks import counting

SIZE, TILE = (250, 150), 64


def config_of(out):
    return loading.load(manifest.experiment_of(out), [str(out / "experiment.yaml")])


@pytest.fixture(scope="module")
def gradient_data(tmp_path_factory):
    """Red tells a pixel's column, and green its row. Class 1 is the left half."""
    root = tmp_path_factory.mktemp("gradient") / "source"
    rows, columns = np.indices(SIZE[::-1], np.uint8)
    for blue, split in ((255, "train"), (254, "val")):
        image = np.stack([columns, rows, np.full_like(rows, blue)], -1)
        datasets.put(root / split / "images/a.png", Image.fromarray(image))
        datasets.put(root / split / "masks/a.png", Image.fromarray(np.uint8(columns < 125)))
    return prepared.prepare(root, tile_size=TILE)


def test_each_epoch_of_crops_covers_the_image_at_its_own_resolution_and_differs(gradient_data):
    config = config_of(gradient_data)
    count, data = counting.training_examples(config), config.task.train_data
    once_through = data.replace(global_batch_size=count, shuffle_buffer_size=1)
    corners = []
    for images, labels in task_factory.get_task(config.task).build_inputs(once_through).take(3):
        pixels = images.numpy() * data.image_feature.stddev + data.image_feature.mean
        covered, own = np.zeros(SIZE[::-1], bool), set()
        for crop, mask in zip(pixels, labels["masks"].numpy()[..., 0], strict=True):
            inside = crop[..., 2] > 254.9
            columns, rows = crop[inside][:, 0], crop[inside][:, 1]
            left, top, right, bottom = columns.min(), rows.min(), columns.max(), rows.max()
            # The image's outermost pixel is blended with the padding.
            covered[
                max(int(top) - 1, 0) : int(bottom) + 3, max(int(left) - 1, 0) : int(right) + 3
            ] = 1
            own.add((round(left), round(top)))
            assert (inside.any(0).sum() - 1) / (right - left) == pytest.approx(1, abs=0.11)
            assert np.mean(mask[inside] == (columns < 124.5)) > 0.93
            assert (mask[crop[..., 2] < 105] == 255).all()
        assert covered.all()
        corners.append(own)
    assert corners[0] != corners[1] != corners[2]


def test_validation_images_stay_whole_and_no_piece_is_much_larger_than_a_tile(gradient_data):
    assert [each.image.size for each in prepared.written(gradient_data, "val")] == [SIZE]
    assert {each.image.size for each in prepared.written(gradient_data, "train")} == {(72, 72)}


def test_every_visible_part_of_an_object_is_labelled_and_some_pieces_hold_none(tmp_path):
    out = prepared.prepare(datasets.crowds(tmp_path / "source", rows=1), tile_size=TILE)
    pieces = prepared.written(out, "train")
    assert any(not each.objects for each in pieces)
    for piece in pieces:
        is_coloured = np.ptp(np.asarray(piece.image), axis=-1) > 120
        masks, boxes = np.zeros([2, 72, 72], bool)
        for each in piece.objects:
            left, top, right, bottom = np.round(each.box).astype(int)
            boxes[top:bottom, left:right] = True
            masks |= each.mask.to_whole()
        assert np.array_equal(masks, is_coloured)
        assert np.array_equal(boxes, is_coloured)


def test_the_split_is_by_image_and_anchors_suit_the_objects_real_size(tmp_path):
    for index in range(6):
        datasets.put(
            tmp_path / f"source/JPEGImages/{index}.jpg", datasets.noisy(99, (900, 600), index)
        )
        xml = datasets.voc_xml([("dot", (300, 200, 340, 240))], (900, 600))
        datasets.put(tmp_path / f"source/Annotations/{index}.xml", xml)
    out, text = prepared.described(tmp_path / "source", tile_size=500)
    names = [{each.name for each in prepared.written(out, split)} for split in ("train", "val")]
    assert not names[0] & names[1]
    task = config_of(out).task
    assert task.model.anchor.anchor_size * 2**task.model.min_level == 40
    assert (task.tile_size, task.model.input_size) == (512, [512, 512, 3])
    assert "in tiles of 512" in text
    assert "shrinks" not in text
    with pytest.raises(InputError, match="at least 64"):
        prepared.prepare(tmp_path / "source", "tiny", tile_size=16)


@pytest.mark.parametrize("task", ["detection", "semantic_segmentation"])
def test_prepare_says_what_shrinking_does_to_the_objects(task, tmp_path):
    source = datasets.crowds(tmp_path / "source", task == "semantic_segmentation")
    text = prepared.described(source, task=task, image_size=96)[1]
    assert "shrinks the median image, of 288x192, 3.0 times" in text
    assert "The median object goes from 27 to 9 pixels" in text
    assert "add --tile_size" in text
    assert "--tile_size" not in prepared.described(source, "whole", task=task, image_size=288)[1]


@pytest.mark.parametrize(("side", "batch"), [(1024, 4), (2048, 2), (3200, 1)])
def test_the_batch_suits_the_image_size(side, batch, tmp_path):
    out = prepared.prepare(datasets.coco(tmp_path / "source"), task="detection", image_size=side)
    task = yaml.safe_load((out / "experiment.yaml").read_text())["task"]
    assert task["train_data"]["global_batch_size"] == batch
