"""Images are stored no larger than training can use, and the experiment fits the size asked for."""

import json

import numpy as np
import pytest
import yaml
from support import commands, datasets, in_process, tiny
from support.prepared import classified, detected, masked, objects_in, prepare, scene_objects

from official_revnet.data.recipes import recipe
from official_revnet.files import manifest
from official_revnet.images.size_limit import SizeLimit

ZOOM = 12


def task_of(out):
    return yaml.safe_load((out / "experiment.yaml").read_text())["task"]


def large_scenes(root):
    """COCO, on the usual scenes at `ZOOM` times their size."""
    root.mkdir()
    data = datasets.coco_dict(4)
    for each in data["images"]:
        each |= {"width": 96 * ZOOM, "height": 64 * ZOOM}
        datasets.scene(each["id"])[0].resize((96 * ZOOM, 64 * ZOOM)).save(root / each["file_name"])
    for each in data["annotations"]:
        each |= {key: np.multiply(each[key], ZOOM).tolist() for key in ("bbox", "segmentation")}
        each["area"] = each["bbox"][2] * each["bbox"][3]
    (root / "all.json").write_text(json.dumps(data))
    return root


def test_large_photos_are_scaled_down_unless_kept(tmp_path, monkeypatch):
    source = datasets.class_folders(tmp_path / "source", per_class=3, size=(600, 400))
    monkeypatch.setattr(recipe, "_MOST_SHUFFLED_BYTES", 100_000)
    small, whole = (prepare(source, str(x), image_size=64, keep_size=x) for x in (False, True))
    assert {image.shape for image, _ in classified(small, "train")} == {(43, 64, 3)}
    assert {image.shape for image, _ in classified(whole, "train")} == {(400, 600, 3)}
    assert task_of(small)["model"]["input_size"] == [43, 64, 3]
    buffers = [task_of(out)["train_data"]["shuffle_buffer_size"] for out in (small, whole)]
    assert buffers[0] == 6 > buffers[1]
    limits = [
        manifest.read(out).limit or manifest.read(out).serving_limit for out in (small, whole)
    ]
    assert limits == [SizeLimit(43, 64, covers=True), SizeLimit(400, 600)]


def test_boxes_and_outlines_shrink_with_their_image_but_areas_stay(tmp_path):
    out = prepare(large_scenes(tmp_path / "source"), image_size=96)
    assert objects_in(out, "train", "val") == scene_objects(4)
    for each in detected(out, "train", include_mask=True):
        masks = each["groundtruth_instance_masks"].numpy()
        assert masks.shape[1:] == each["image"].shape[:2] == (80, 120)
        areas = masks.sum((1, 2)) * (64 * ZOOM / 80) ** 2
        np.testing.assert_allclose(areas, each["groundtruth_area"], rtol=0.06)
        for mask, label in zip(masks, each["groundtruth_classes"], strict=True):
            colour = datasets.COLOURS["blue" if label == 1 else "red"]
            np.testing.assert_allclose(each["image"].numpy()[mask > 0].mean(0), colour, atol=15)


def test_masks_shrink_with_their_image(tmp_path):
    for index in range(3):
        for kind, picture in zip(("images", "masks"), datasets.scene(index), strict=False):
            (tmp_path / "source" / kind).mkdir(parents=True, exist_ok=True)
            picture.resize((960, 640)).save(tmp_path / f"source/{kind}/{index}.png")
    for image, mask in masked(prepare(tmp_path / "source", image_size=96), "train"):
        assert mask.shape == image.shape[:2] == (96, 144)
        np.testing.assert_allclose(image[mask == 2].mean(0), datasets.COLOURS["red"], atol=15)


@pytest.mark.parametrize("is_fitted", [True, False])
def test_training_warns_of_a_size_that_the_data_was_not_prepared_for(is_fitted, tmp_path):
    source = large_scenes(tmp_path / "source")
    out = prepare(source, task="detection", image_size=512 if is_fitted else 96)
    changes = {**tiny.four_stages(), **tiny.steps(1), "trainer.train_steps": 0}
    changes["task.model.input_size"] = task_of(out)["model"]["input_size"] if is_fitted else 1024
    override = f"--params_override={commands.nested(changes)}"
    text = in_process.revnet("train", out, "--mode=train", override).succeeded().out
    assert ("have an anchor of their size" in text) != is_fitted
    assert ("Prepare them again with --image_size=1024" in text) != is_fitted
