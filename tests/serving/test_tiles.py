"""Detectors and segmenters train on crops, and are scored and used in tiles."""

import json

import numpy as np
import pytest
from pycocotools import mask as coco_masks
from support import commands, datasets, jobs, tiny
from support.tiled_runs import STORE

import official_revnet
from official_revnet.config import loading
from official_revnet.errors import InputError
from official_revnet.scoring.coco_scores import corner_and_size


def best_overlaps(found, objects):
    """For each true object, its IoU with the best box of its class."""
    return [
        max(
            coco_masks.iou([corner_and_size(x.box)], [corner_and_size(box)], [0]).item()
            for x in found
            if x.name == name
        )
        for name, box in objects
    ]


def test_a_detector_learns_from_pieces_which_cannot_be_scored(tiled_retinanet, tmp_path):
    _, data, run = tiled_retinanet
    reported = commands.metrics(run)
    assert reported["examples"] == 2
    assert reported["AP50"] > 0.9
    with pytest.raises(InputError, match="only as overlapping pieces"):
        official_revnet.evaluate(run, data, split="train", output_dir=tmp_path)


def test_a_run_and_its_export_find_each_object_once_in_any_image(tiled_retinanet, exported):
    run, (image, _, objects) = tiled_retinanet.run, datasets.crowd(50)
    export = exported(run, "a.onnx")
    in_onnx = official_revnet.load(export)
    assert len(in_onnx.predict(image, threshold=0.4)[0]) == len(objects)
    for model in (in_onnx, official_revnet.load(run, tile_size=128)):
        (found,) = model.predict(image, threshold=0.4)
        assert min(best_overlaps(found, objects)) > 0.6
        # An image that is smaller than a tile is padded, not enlarged.
        (found,) = model.predict(image.crop((0, 0, 48, 60)), threshold=0.4)
        assert best_overlaps(found, objects[:1])[0] > 0.6
    assert model.embed([image, image.crop((0, 0, 48, 60))]).shape == (2, 16)
    (shrunken,) = official_revnet.load(export, tile_size=0).predict(image, threshold=0.4)
    assert len(shrunken) < len(objects) / 2
    with pytest.raises(InputError, match="at least 32, or 0"):
        official_revnet.load(export, tile_size=3)


def test_an_ordinary_detector_takes_tiles_too(retinanet_run, revnet, tmp_path):
    image, _, objects = datasets.scene(0)
    image.save(tmp_path / "a.png")
    outputs = [
        json.loads(revnet("predict", retinanet_run, "a.png", "--json", *flags).succeeded().out)
        for flags in ([], ["--tile_size=96"])
    ]
    assert outputs[0] == outputs[1]
    assert len(outputs[0][0]["predictions"]) == len(objects)


def test_instance_masks_are_scored_in_tiles_and_held_as_patches(tiled_maskrcnn):
    run = tiled_maskrcnn.run
    assert commands.metrics(run)["mask_AP50"] > 0.5

    image, labels, _ = datasets.crowd(50)
    best = official_revnet.load(run).predict(image, threshold=0.1)[0][0]
    assert best.mask.shape == (192, 288)
    assert np.mean(np.asarray(labels)[best.mask] == best.label) > 0.7
    assert best.patch.pixels.size < 64 * 64


def test_a_segmenter_labels_every_pixel_of_the_image(tiled_deeplab):
    run = tiled_deeplab.run
    assert commands.metrics(run)["mean_iou"] > 0.7

    image, labels, _ = datasets.crowd(50)
    (found,) = official_revnet.load(run, tile_size=96).predict(image)
    assert np.mean(sum(each.label * each.mask for each in found) == labels) > 0.85


def test_a_crop_size_needs_no_input_size(mask_data, tmp_path):
    changes = {
        **tiny.SHORT_SEGMENTER,
        **tiny.steps(1),
        **STORE,
        "task.train_data.crop_size": [32, 32],
    }
    jobs.train(mask_data, changes, model_dir=tmp_path)
    (found,) = official_revnet.load(tmp_path).predict(datasets.crowd(0)[0])
    assert sum(each.score for each in found) == pytest.approx(1)


@pytest.mark.parametrize(
    ("experiment", "task", "message"),
    [
        ("seg_revnet_pascal", {"train_data": {"crop_size": [600, 600]}}, "first scaled to"),
        ("seg_revnet_pascal", {"model": {"input_size": [64, 64, 3]}}, "Set output_size"),
        ("seg_resnetfpn_pascal", {"train_data": {"crop_size": [64, 64]}}, r"\[null, null, 3\]"),
        ("retinanet_revnetfpn_coco", {"tile_size": 512}, "annotation_file cannot be used"),
        ("seg_revnet_pascal", {"tile_size": 0}, "at least 32"),
    ],
)
def test_sizes_and_tiles_that_cannot_work_are_refused(experiment, task, message):
    with pytest.raises(InputError, match=message):
        loading.load(experiment, [], json.dumps({"task": task}))
