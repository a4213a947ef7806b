"""An ONNX file gives its run's results, through `load` and through the manual's own script."""

import re

import numpy as np
import pytest
from PIL import Image
from support import commands, datasets

import official_revnet
from official_revnet.errors import InputError
from official_revnet.serving import predictors


@pytest.mark.parametrize("run", ["photo_run", "deeplab_run"])
def test_each_image_of_a_batch_gets_the_logits_of_the_run(run, request, exported):
    run = request.getfixturevalue(run)
    images = [datasets.scene(index)[0] for index in range(3)]
    images += [datasets.noisy(colour, (96, 64), 0) for colour in datasets.COLOURS.values()]
    models = (predictors.load(str(each), print) for each in (run, exported(run, "a.onnx")))
    expected, actual = ([x["logits"] for _, x in m.on_each(enumerate(images))] for m in models)
    # No image's logits would pass for another's, so a file that ignored its input would fail.
    gaps = [np.abs(a - b).max() for index, a in enumerate(expected) for b in expected[:index]]
    assert min(gaps) > 100 * 1e-4
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_a_file_has_its_class_names_and_must_be_whole(photo_run, exported, tmp_path):
    file = exported(photo_run, "a.onnx")
    assert official_revnet.load(file).class_names == list(datasets.COLOURS)
    (tmp_path / "cut.onnx").write_bytes(file.read_bytes()[:999])
    with pytest.raises(InputError, match="not a whole ONNX file"):
        official_revnet.load(tmp_path / "cut.onnx")


@pytest.fixture
def run_example(monkeypatch, tmp_path):
    """Runs the script of the manual on a model and an image. Returns its variable `result`."""
    page = (commands.ROOT / "docs/after_training.md").read_text()
    (script,) = (x for x in re.findall(r"```python\n(.*?)```", page, re.S) if "onnxruntime" in x)
    assert not re.search("official_revnet|tensorflow", script)

    def run(model, image):
        image.save(path := tmp_path / "photo.png")
        monkeypatch.setattr("sys.argv", ["run_onnx.py", str(model), str(path)])
        exec(script, names := {"__name__": "__main__"})
        return names["result"]

    return run


# The network's input is 96 by 64, so the first is padded on the right and the second below.
@pytest.mark.parametrize("size", [(170, 128), (150, 87)])
class TestTheManualsScript:
    @pytest.fixture
    def image(self, size):
        return datasets.scene(1)[0].resize(size, Image.Resampling.BICUBIC)

    def test_classifies(self, image, photo_run, exported, run_example):
        (expected,) = official_revnet.load(photo_run).predict(image)
        actual = run_example(exported(photo_run, "a.onnx"), image)
        assert actual == pytest.approx({each.name: each.score for each in expected}, abs=1e-4)

    def test_detects(self, image, retinanet_run, exported, run_example):
        (expected,) = official_revnet.load(retinanet_run).predict(image)
        actual = run_example(exported(retinanet_run, "a.onnx"), image)
        assert {name for name, *_ in actual} == {"blue", "red"}
        for (name, score, box), each in zip(actual, expected, strict=True):
            assert (name, score) == (each.name, pytest.approx(each.score, abs=1e-4))
            assert box == pytest.approx(each.box, abs=0.02)

    def test_segments(self, image, deeplab_run, exported, run_example):
        (expected,) = official_revnet.load(deeplab_run).predict(image)
        actual = run_example(exported(deeplab_run, "a.onnx"), image)
        assert len(expected) == 3
        assert np.mean(actual == sum(each.label * each.mask for each in expected)) > 0.999
