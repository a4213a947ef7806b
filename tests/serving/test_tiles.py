"""Detectors and segmenters train on crops, and are scored and used in tiles."""

import dataclasses
import json

import numpy as np
import pytest
from pycocotools import mask as coco_masks
from support import commands, datasets, jobs, runs, tiny

import official_revnet
from official_revnet.errors import InputError
from official_revnet.garden.config import loading
from official_revnet.garden.scoring.coco_scores import corner_and_size

TILE = 64
STORE = {f"{tiny.REVNET}.backprop": "store", "task.recompute_heads": False}


def trained(once, name, source, changes, **flags):
    """Returns the data and the run. Its batches of tiles span the validation images."""

    def make(folder):
        official_revnet.prepare(source, folder / "data", tile_size=TILE, **flags)
        batches = {"task.validation_data.global_batch_size": 10}
        jobs.train(folder / "data", changes | batches, model_dir=folder / "run", seed=0)

    folder = once(name, make)
    return folder / "data", folder / "run"


@pytest.fixture(scope="module")
def crowds(once):
    return once("crowds", datasets.crowds)


@pytest.fixture(scope="module")
def detector(once, crowds):
    changes = runs.SMALL_RETINANET | tiny.steps(260, rate=0.003)
    return trained(once, "tiled_retinanet", crowds, changes | STORE, task="detection")


def assert_evaluate_agrees(run, source, score, out):
    scores = official_revnet.evaluate(run, source, output_dir=out)
    assert scores[score] == pytest.approx(commands.metrics(run)[score], abs=1e-3)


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


def test_training_and_evaluate_give_the_same_ap_in_tiles(detector, crowds, tmp_path):
    data, run = detector
    reported = commands.metrics(run)
    assert reported["examples"] == 2
    assert reported["AP50"] > 0.9
    for source in (data, crowds):
        assert_evaluate_agrees(run, source, "AP", tmp_path)
    with pytest.raises(InputError, match="only as overlapping pieces"):
        official_revnet.evaluate(run, data, split="train", output_dir=tmp_path)


def test_a_run_and_its_export_find_each_object_once_in_any_image(detector, tmp_path):
    run, (image, _, objects) = detector[1], datasets.crowd(50)
    export = official_revnet.export(run, tmp_path / "model.onnx")
    exported = official_revnet.load(export)
    assert len(exported.predict(image, threshold=0.4)[0]) == len(objects)
    for model in (exported, official_revnet.load(run, tile_size=128)):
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


def test_instance_masks_are_scored_in_tiles_and_held_as_patches(once, crowds, tmp_path):
    changes = runs.SMALL_MASK_RCNN | tiny.ONE_OP_NMS | tiny.steps(160, rate=0.005) | STORE
    run = trained(once, "tiled_maskrcnn", crowds, changes)[1]
    reported = commands.metrics(run)
    assert reported["mask_AP50"] > 0.5
    assert_evaluate_agrees(run, crowds, "mask_AP", tmp_path)
    image, labels, _ = datasets.crowd(50)
    best = official_revnet.load(run).predict(image, threshold=0.1)[0][0]
    assert best.mask.shape == (192, 288)
    assert np.mean(np.asarray(labels)[best.mask] == best.label) > 0.7
    assert vars(best)["mask"].pixels.size < 64 * 64
    assert np.array_equal(dataclasses.asdict(best)["mask"], best.mask)


def test_a_segmenter_labels_every_pixel_of_the_image(once, tmp_path):
    source = once("crowd_masks", lambda folder: datasets.crowds(folder, as_masks=True))
    changes = {**tiny.four_stages(16), "task.model.decoder.aspp.num_filters": 16, **STORE}
    changes["runtime.distribution_strategy"] = "mirrored"  # Two replicas share the tiles.
    run = trained(once, "tiled_deeplab", source, changes | tiny.steps(100, rate=0.01))[1]
    reported = commands.metrics(run)
    assert reported["mean_iou"] > 0.7
    assert_evaluate_agrees(run, source, "mean_iou", tmp_path)
    image, labels, _ = datasets.crowd(50)
    (found,) = official_revnet.load(run, tile_size=96).predict(image)
    assert np.mean(sum(each.label * each.mask for each in found) == labels) > 0.85


def test_a_crop_size_needs_no_input_size(mask_data, tmp_path):
    changes = {
        **tiny.four_stages(),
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
