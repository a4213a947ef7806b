"""Images are turned into 8-bit RGB by the rule of the model's training images."""

import json
import shutil

import cv2
import numpy as np
import pytest
from PIL import Image
from support import datasets, jobs, scenes
from support.datasets import in_12_bits

import official_revnet
from official_revnet.errors import InputError

RED = np.asarray(datasets.noisy(datasets.COLOURS["red"], (80, 76), 0))


def scores(model, image):
    return {each.name: each.score for each in model.predict([image])[0]}


@pytest.fixture(scope="module")
def sensor_models(once, photo_run):
    """A run as training describes it for 12 bits and a measured fourth band, and its export."""

    def make(folder):
        description = shutil.copytree(photo_run, folder / "run") / "revnet.json"
        pixels = {"pixels": {"bits": 12, "fourth_band": "ignored"}}
        description.write_text(json.dumps(json.loads(description.read_text()) | pixels))
        official_revnet.export(folder / "run", folder / "a.onnx")

    return once("sensor_models", make)


def test_a_run_keeps_the_rule_that_prepare_chose(tmp_path):
    for name, colour in datasets.COLOURS.items():
        (folder := tmp_path / "deep" / name).mkdir(parents=True)
        for seed in range(3):
            cv2.imwrite(f"{folder}/{seed}.png", in_12_bits(datasets.noisy(colour, (16, 16), seed)))
    data, run = official_revnet.prepare(tmp_path / "deep", tmp_path / "data"), tmp_path / "run"
    jobs.train(data, jobs.SMALLEST, model_dir=run, epochs=1, mode="train")
    assert json.loads((run / "revnet.json").read_text())["pixels"]["range"] == [0, 4095]


@pytest.mark.filterwarnings("error:.*is white")
@pytest.mark.parametrize("name", ["run", "a.onnx"])
def test_load_reads_every_form_by_the_stored_rule(name, sensor_models, tmp_path):
    model, grey = official_revnet.load(sensor_models / name), RED[..., 0]
    cv2.imwrite(str(tmp_path / "colour.png"), in_12_bits(RED)[..., ::-1])
    Image.fromarray(in_12_bits(grey)).save(tmp_path / "grey.tif")
    infrared = np.dstack([RED, np.full_like(grey, 10)])

    for image in (tmp_path / "colour.png", in_12_bits(RED), infrared, in_12_bits(infrared)):
        assert scores(model, image) == scores(model, RED)
    mode_i = Image.fromarray(in_12_bits(grey).astype(np.int32))
    for image in (tmp_path / "grey.tif", in_12_bits(grey), mode_i):
        assert scores(model, image) == scores(model, grey) != scores(model, grey // 16)


def test_evaluate_and_predict_read_by_the_stored_rule(sensor_models, photo_run, revnet, tmp_path):
    for name, colour in datasets.COLOURS.items():
        (tmp_path / "deep" / name).mkdir(parents=True)
        values = in_12_bits(datasets.noisy(colour, (80, 76), 0))
        cv2.imwrite(f"deep/{name}/0.png", values[..., ::-1])
    model = sensor_models / "a.onnx"

    evaluated = revnet("evaluate", model, "deep", "--json")
    predicted = revnet("predict", model, "deep/red/0.png", "--json", "--top_k=1")

    assert (json.loads(evaluated.out)["accuracy"], evaluated.err, predicted.err) == (1, "", "")
    (best,) = json.loads(predicted.out)[0]["predictions"]
    expected = scores(official_revnet.load(model), RED)["red"]
    assert (best["name"], best["score"]) == ("red", pytest.approx(expected, abs=1e-6))
    for command in ("evaluate", "predict"):
        assert "so it is read as very dark" in revnet(command, photo_run, "deep").succeeded().err


def test_a_model_without_a_rule_keeps_all_16_bits_and_warns_of_fewer(photo_export):
    model, grey = official_revnet.load(photo_export), RED[..., 0]
    assert scores(model, Image.fromarray(grey * np.uint16(257))) == scores(model, grey)
    for image in (Image.fromarray(in_12_bits(grey)), Image.fromarray(grey).convert("I")):
        with pytest.warns(UserWarning, match="image 0 has values only up to .* 65,535 is white"):
            model.predict(image)


def test_many_bands_as_an_array_and_as_a_file(photo_run, tmp_path):
    description = shutil.copytree(photo_run, tmp_path / "run") / "revnet.json"
    pixels = {"pixels": {"range": [-1000, 1040], "bands": [6, 2, 7], "band_count": 7}}
    description.write_text(json.dumps(json.loads(description.read_text()) | pixels))
    values = np.int16(RED[..., [2, 1, 1, 1, 1, 0, 2]]) * 8 - 1000
    path = scenes.put_tiff(
        tmp_path / "a.tif", values, photometric="minisblack", planarconfig="contig"
    )
    model, expected = (
        official_revnet.load(tmp_path / "run"),
        scores(official_revnet.load(photo_run), RED),
    )

    assert scores(model, path) == scores(model, values) == expected
    assert len(model.predict(values)) == 1
    for image, problem in ((np.moveaxis(values, 2, 0), "channels first"), (RED, "has no band 7")):
        with pytest.raises(InputError, match=problem):
            model.predict(image)
