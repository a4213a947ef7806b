"""`revnet predict`."""

import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_masks
from support import commands, datasets


def test_predict_prints_json_and_goes_on_past_a_bad_file(photo_export, tmp_path):
    datasets.class_folders(tmp_path / "new", per_class=1)
    (tmp_path / "new/bad.png").touch()
    result = commands.revnet("predict", photo_export, "new", "--json", "--top_k=2", cwd=tmp_path)
    result.refused("bad.png", "1 of 4")
    best = {each["image"]: each["predictions"][0]["name"] for each in json.loads(result.out)}
    assert best == {f"new/{name}/0.jpg": name for name in datasets.COLOURS}


def test_predict_prints_a_table_and_draws(maskrcnn_run, revnet, tmp_path):
    image = datasets.scene(1)[0]
    for name in ("a.png", "a.bmp"):
        image.save(tmp_path / name)
    result = revnet("predict", maskrcnn_run, "a.png", "a.bmp").succeeded()
    assert "a.bmp -> predictions/a-2.predicted.jpg" in result.out
    assert result.out.count(" blue ") >= 2
    drawn = np.asarray(Image.open(tmp_path / "predictions/a.predicted.jpg"), int)
    assert 0.1 < np.mean(np.abs(drawn - np.asarray(image)).max(-1) > 30) < 0.7


def test_no_picture_replaces_that_of_another_image(retinanet_run, revnet, tmp_path):
    """Not in a later command either, which draws the same image into the same file."""
    widths = {"t0.jpg": 90, "t0.png": 80, "t0-2.png": 70, "other/t0.jpg": 60}
    (tmp_path / "other").mkdir()
    pictures = {}
    for name, width in widths.items():
        datasets.scene(0)[0].resize((width, 64)).save(name)
    for names in (["t0.jpg"], ["t0.png", "t0-2.png"], ["other/t0.jpg"], [*reversed(widths)]):
        for each in json.loads(revnet("predict", retinanet_run, *names, "--json").out):
            assert pictures.setdefault(each["image"], each["picture"]) == each["picture"]
    assert {name: Image.open(path).width for name, path in pictures.items()} == widths
    assert pictures["t0.jpg"] == "predictions/t0.predicted.jpg"


def test_predict_gives_masks_as_runs(deeplab_run, revnet, tmp_path):
    image, mask, _ = datasets.scene(1)
    image.save(tmp_path / "a.png")
    (result,) = json.loads(revnet("predict", deeplab_run, tmp_path / "a.png", "--json").out)
    labels = sum(x["label"] * coco_masks.decode(x["mask"]) for x in result["predictions"])
    assert np.mean(labels == np.asarray(mask)) > 0.85


@pytest.mark.parametrize(
    ("model", "fitting"), [("photo_run", 3), ("photo_export", 3), ("retinanet_run", 2)]
)
def test_predict_takes_the_smallest_images(model, fitting, request, revnet, tmp_path):
    """A detector keeps proportions, so the last image would be less than a pixel wide."""
    paths = [tmp_path / f"{index}.png" for index in range(3)]
    for path, size in zip(paths, [(1, 1), (40, 1), (1, 900)], strict=True):
        Image.new("RGB", size, datasets.COLOURS["red"]).save(path)
    result = revnet("predict", request.getfixturevalue(model), *paths, "--json")
    results = json.loads(result.out)
    assert len(results) == fitting
    if fitting == 3:
        assert [each["predictions"][0]["name"] for each in results] == ["red"] * 3
    else:
        result.refused("2.png: is 1x900", "1 of 3")


def test_predict_refuses_what_is_no_model(revnet, tmp_path):
    datasets.scene(0)[0].save(tmp_path / "a.png")
    revnet("predict", tmp_path, tmp_path / "a.png").refused("not a model directory")
