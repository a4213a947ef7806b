"""Makes the kinds of stored file that the third release added, with that release's code.

    PYTHONPATH=CHECKOUT:CHECKOUT/tests python tests/released/make_a2e0f75.py OUT.tar.xz

All data and weights are generated. Paths inside the files begin with `ORIGIN`.
"""

import json
import os
import shutil
import sys
import tarfile
import tempfile

import cv2
import numpy as np
from released.make import ORIGIN, without_logs

EXPORTS = {"tiled_export": "tiled", "pieces.onnx": "pieces", "deep.tflite": "deep"}
# By model, the image of its stored predictions. Each of the first two takes several tiles.
IMAGES = {"tiled": "strip.png", "pieces": "crowd.png", "deep": "deep.png"}
IMAGES |= {name: IMAGES[run] for name, run in EXPORTS.items()}


def write_in_12_bits(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), np.round(np.asarray(image)[..., ::-1] * (4095 / 255)).astype(np.uint16))


def make_data():
    from PIL import Image
    from support import commands, datasets, reference_resnet

    def prepare(name, *flags):
        commands.revnet("prepare", source, ORIGIN / f"{name}_data", *flags).succeeded()
        shutil.rmtree(source)

    def strip(index, is_marked):
        image = Image.new("RGB", (520 - index, 60), (110, 110, 110 + index))
        if is_marked:
            image.paste((255, 0, 0), (20 + 90 * index, 20, 44 + 90 * index, 44))
        return image

    source = ORIGIN / "source"
    for index in range(5):
        datasets.put(source / f"clean/{index}.png", strip(index, False))
        datasets.put(source / f"marked/{index}.png", strip(index, True))
    weights = reference_resnet.save(ORIGIN / "weights", reference_resnet.generate((1, 1, 1, 1)))
    prepare("tiled", f"--pretrained={weights}", "--tile_size=330")
    datasets.crowds(source, rows=1)
    prepare("pieces", "--task=detection", "--tile_size=64")
    for name, colour in datasets.COLOURS.items():
        for seed in range(5):
            write_in_12_bits(source / f"{name}/{seed}.png", datasets.noisy(colour, (16, 16), seed))
    prepare("deep")
    strip(5, True).save(ORIGIN / IMAGES["tiled"])
    datasets.crowd(50, rows=1)[0].crop((0, 0, 160, 64)).save(ORIGIN / IMAGES["pieces"])
    write_in_12_bits(ORIGIN / IMAGES["deep"], datasets.noisy((150, 90, 60), (16, 16), 9))


def make_runs():
    from support import commands, tiny

    def train(name, changes, *flags):
        override = f"--params_override={commands.nested({**changes, 'trainer.max_to_keep': 1})}"
        flags = (f"--model_dir={ORIGIN / name}", "--seed=0", *flags)
        commands.revnet("train", ORIGIN / f"{name}_data", override, *flags).succeeded()

    train("tiled", tiny.steps(40, rate=0.01))
    detector = {
        **tiny.four_stages(),
        "task.model.decoder.fpn.num_filters": 8,
        "task.model.head": {"num_filters": 8, "num_convs": 1},
        "task.model.detection_generator.max_num_detections": 5,
    }
    train("pieces", detector | tiny.steps(200, rate=0.01))
    network = {f"{tiny.REVNET}.filters": [8], f"{tiny.REVNET}.block_repeats": [2]}
    train("deep", network, "--epochs=10", "--batch_size=12")
    train("deep", {}, "--epochs=20", "--batch_size=8")  # This gives its history a change.
    shutil.rmtree(ORIGIN / "weights")  # A run must not need them again.
    for name, run in EXPORTS.items():
        commands.revnet("export", ORIGIN / run, ORIGIN / name).succeeded()
    for name, image in IMAGES.items():
        arguments = (ORIGIN / name, ORIGIN / image, "--json", "--threshold=0")
        (result,) = json.loads(commands.revnet("predict", *arguments).succeeded().out)
        (ORIGIN / f"{name}.json").write_text(json.dumps(result["predictions"]))


if __name__ == "__main__":
    os.environ["REVNET_TESTS_AUTOGRAPH_CACHE"] = tempfile.mkdtemp()
    ORIGIN.mkdir()
    make_data()
    make_runs()
    with tarfile.open(sys.argv[1], "w:xz") as archive:
        archive.add(ORIGIN, ".", filter=without_logs)
    shutil.rmtree(ORIGIN)
