"""Every way to score or to run a model gives the same, for each task, whole and in tiles.

The runs in tiles are on images of 12 bits.
"""

import json
import re
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import tensorflow as tf
from PIL import ExifTags, Image
from pycocotools import mask as coco_masks
from support import commands, datasets, serving, tiled_runs

import official_revnet
from official_revnet.labels import label_kinds
from official_revnet.serving import opening
from tasks import run_onnx

# By run: its main score, and the formats that it can be exported in.
RUNS = {
    "photo_run": ("accuracy", "saved", "a.onnx", "a.tflite"),
    "retinanet_run": ("AP", "saved", "a.onnx", "a.tflite"),
    "maskrcnn_run": ("mask_AP", "saved"),
    "deeplab_run": ("mean_iou", "saved", "a.onnx"),
    "tiled_classifier": ("accuracy", "saved", "a.onnx"),
    "tiled_retinanet": ("AP", "saved", "a.onnx", "a.tflite"),
    "tiled_maskrcnn": ("mask_AP", "saved"),
    "tiled_deeplab": ("mean_iou", "saved", "a.onnx"),
}
# By run on whole images: its source and its prepared data.
DATA = {
    "photo_run": (datasets.class_folders, "photo_data"),
    "retinanet_run": (datasets.coco, "box_data"),
    "maskrcnn_run": (datasets.coco, "object_data"),
    "deeplab_run": (datasets.voc, "mask_data"),
}
THRESHOLD = 0.4


@pytest.fixture
def trained(name, request, once):
    if name not in DATA:
        return request.getfixturevalue(name)
    generate, data = DATA[name]
    folders = (request.getfixturevalue(each) for each in (data, name))
    return tiled_runs.Trained(once(generate.__name__, generate), *folders)


def write_images(name, source, folder):
    """A validation image, and one that is larger or has an odd size, and is stored on its side."""
    files = sorted(
        x for x in source.rglob("1.*") if x.suffix != ".xml" and "mask" not in x.parent.name
    )
    first = next(x for x in reversed(files) if "Segmentation" not in x.parent.name)
    if name in DATA:
        other = serving.read(first).resize((500, 290), Image.Resampling.BICUBIC)
    elif name == "tiled_classifier":
        other = datasets.marked(50, (300, 200), (386, 314))
    else:
        other = datasets.crowd(50)[0].crop((0, 0, 150, 60))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    other.transpose(Image.Transpose.ROTATE_90).save(folder / "turned.jpg", exif=exif, quality=95)
    return [first, folder / "turned.jpg"]


def as_plain(findings):
    """Each class's probability, or the boxes, or the label of each pixel, as the script gives."""
    if findings and findings[0].regions is not None:
        return sum(each.label * each.mask for each in findings)
    if findings and not findings[0].box:
        return {each.name: each.score for each in findings}
    return [(each.name, each.score, each.box) for each in findings]


def from_json(predictions):
    if "mask" in predictions[0] and "box" not in predictions[0]:
        return sum(each["label"] * coco_masks.decode(each["mask"]) for each in predictions)
    if "box" not in predictions[0]:
        return {each["name"]: each["score"] for each in predictions}
    return [(each["name"], each["score"], each["box"]) for each in predictions]


def assert_same(actual, expected, route, slack=1):
    if isinstance(expected, dict):
        assert actual == pytest.approx(expected, abs=1e-4 * slack), route
    elif isinstance(expected, np.ndarray):
        assert len(np.unique(expected)) == 3
        assert np.mean(actual != expected) < (1e-3 if slack == 1 else 1e-2), route
    else:
        assert len(actual) == len(expected) > 0, route
        for name, score, box in expected:
            close = pytest.approx(box, abs=0.06 if slack == 1 else 1)
            found = [x[1] for x in actual if x[0] == name and list(x[2]) == close]
            assert found == [pytest.approx(score, abs=1e-4 * slack)], route


def open_tflite(path):
    runner = tf.lite.Interpreter(str(path)).get_signature_runner()
    return lambda inputs: runner(inputs=inputs), json.loads(
        zipfile.ZipFile(path).read("revnet.json")
    )


def by_each_signature(saved, interface, path):
    """Yields each signature's findings. A record is never turned, and a tensor has 8 bits."""
    kind, image = label_kinds.of_model(interface), serving.read(path, interface.pixels)
    upright = (
        tf.io.encode_png(np.asarray(image)).numpy() if path.stem == "turned" else path.read_bytes()
    )
    batches = {
        "image_bytes": [path.read_bytes()],
        "tf_example": [serving.record_of(upright)],
        "serving_default": np.asarray(image)[None],
    }
    for route, batch in batches.items():
        outputs = {
            key: x[0].numpy() for key, x in saved.signatures[route](tf.constant(batch)).items()
        }
        guess = kind.read_outputs(outputs, interface, image.size)
        yield route, kind.list_findings(guess, interface.class_names, image.size, 3, THRESHOLD)


@pytest.mark.parametrize("name", RUNS)
def test_every_route_gives_the_same(name, trained, exported, revnet, tmp_path):
    (score, *formats), (source, data, run) = RUNS[name], trained
    exports = [exported(run, each) for each in formats]

    flags = {"split": "train"} if name == "deeplab_run" else {}  # It is validated on those.
    # Unless in tiles, a segmenter's true labels are resized by another library than in training.
    reported = pytest.approx(commands.metrics(run)[score], abs=0.005 if flags else 1e-3)
    for model, images in ((run, data), *((each, source) for each in (run, *exports))):
        scores = official_revnet.evaluate(model, images, output_dir=tmp_path, **flags)
        assert (scores[score], scores["examples"]) == (reported, commands.metrics(run)["examples"])

    paths = write_images(name, source, tmp_path)
    expected = [*map(as_plain, official_revnet.load(run).predict(paths, threshold=THRESHOLD))]
    printed = revnet("predict", run, *paths, "--json", f"--threshold={THRESHOLD}").succeeded().out
    routes = {"predict": [from_json(each["predictions"]) for each in json.loads(printed)]}
    for export in exports:
        found = official_revnet.load(export).predict(paths, threshold=THRESHOLD)
        routes[f"load {export.name}"] = [*map(as_plain, found)]
        if export.suffix:
            opened = (run_onnx.open_onnx if export.suffix == ".onnx" else open_tflite)(str(export))
            found = [run_onnx.predict(*opened, str(path), THRESHOLD) for path in paths]
            routes[f"the script on {export.name}"] = found
    for route, results in routes.items():
        for actual, wanted in zip(results, expected, strict=True):
            assert_same(actual, wanted, route)

    saved = tf.saved_model.load(str(exports[0]))
    interface = opening.open_model(str(run), print).interface
    if interface.cuts_tiles:
        with pytest.raises(tf.errors.InvalidArgumentError, match="takes one tile, 64 pixels high"):
            saved.signatures["image_bytes"](tf.constant([paths[0].read_bytes()]))
        tile = datasets.scene(1)[0].crop((16, 0, 80, 64) if "deeplab" in name else (0, 0, 64, 64))
        paths = [datasets.put_in_12_bits(tmp_path / "tile.png", tile)]
        expected = [as_plain(official_revnet.load(run).predict(paths, threshold=THRESHOLD)[0])]
    for path, wanted in zip(paths, expected, strict=True):
        # TensorFlow's smoothing of a large photo rounds in another way than Pillow's.
        slack = 100 if path.stem == "turned" and interface.size_limit else 1
        for route, findings in by_each_signature(saved, interface, path):
            assert_same(as_plain(findings), wanted, route, slack)


def test_the_script_needs_neither_this_package_nor_tensorflow(photo_run, exported, tmp_path):
    script = commands.ROOT / "tasks/run_onnx.py"
    assert not re.search(r"(import|from) (official|tensorflow)", script.read_text())
    image = datasets.put(tmp_path / "a.png", datasets.noisy(datasets.COLOURS["red"], (80, 76), 0))

    command = [sys.executable, script, exported(photo_run, "a.onnx"), image]
    printed = subprocess.check_output(command, text=True)

    assert json.loads(printed.replace("'", '"'))["red"] > 0.5


@pytest.mark.parametrize("method", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(50, 37), (17, 13)])
def test_the_script_resizes_as_tensorflow_does(method, size):
    values = np.random.default_rng(0).uniform(size=[16, 20, 3])
    expected = tf.image.resize(values, size[::-1], method)
    np.testing.assert_allclose(run_onnx.resize(values, size, method), expected, atol=2e-3)
