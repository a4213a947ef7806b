"""Makes the kinds of stored file that the second release added, with that release's code.

    PYTHONPATH=CHECKOUT:CHECKOUT/tests python tests/released/make_4797ca4.py OUT.tar.xz

All data and weights are generated. Paths inside the files begin with `ORIGIN`.
"""

import json
import os
import shutil
import sys
import tarfile
import tempfile

import numpy as np
from released.make import ORIGIN, without_logs

MODELS = ("fine_tuned", "sliced", "model.onnx")


def make_runs():
    from support import commands, datasets, reference_resnet, tiny

    datasets.scene(9)[0].save(ORIGIN / "image.png")
    weights = reference_resnet.save(ORIGIN / "weights")
    # Images this small get frozen norms, and the larger ones are stored scaled down.
    for name, size, flags in (
        ("fine_tuning_data", (24, 24), [f"--pretrained={weights}", "--image_size=32"]),
        ("data", (80, 76), ["--image_size=32"]),
    ):
        source = datasets.class_folders(ORIGIN / "source", size=size)
        commands.revnet("prepare", source, ORIGIN / name, *flags).succeeded()
        shutil.rmtree(source)

    def train(data, name, changes, *flags):
        override = f"--params_override={commands.nested({**changes, 'trainer.max_to_keep': 1})}"
        flags = (f"--model_dir={ORIGIN / name}", "--seed=0", *flags)
        commands.revnet("train", ORIGIN / data, override, *flags).succeeded()

    train("fine_tuning_data", "fine_tuned", {}, "--epochs=20", "--learning_rate=0.01")
    network = {f"{tiny.REVNET}.filters": [16], f"{tiny.REVNET}.block_repeats": [2]}
    train("data", "sliced", network, "--epochs=80", "--batch_size=96", "--memory=24MiB")
    assert "accumulation_steps" in (ORIGIN / "sliced/params.yaml").read_text()
    shutil.rmtree(ORIGIN / "weights")  # A run must not need them again.
    commands.revnet("export", ORIGIN / "fine_tuned", ORIGIN / "model.onnx").succeeded()
    for name in MODELS:
        arguments = (ORIGIN / name, ORIGIN / "image.png", "--json", "--threshold=0")
        (result,) = json.loads(commands.revnet("predict", *arguments).succeeded().out)
        (ORIGIN / f"{name}.json").write_text(json.dumps(result["predictions"]))


def make_keras_files():
    import keras

    from official_revnet import keras3

    random = np.random.default_rng(0)
    inputs = random.normal(size=[2, 8, 8, 3]).astype("f")
    for name, bn_trainable in (("keras3", True), ("keras3_frozen", False)):
        backbone = keras3.RevNet(
            38, stem="cifar", filters=[4, 8], block_repeats=[2, 1], bn_trainable=bn_trainable
        )
        images = keras.Input([8, 8, 3])
        model = keras.Model(images, backbone(images))
        # No two weights are alike, so that one loaded into another's place shows.
        shifts = (random.uniform(0, 0.2, each.shape) for each in model.weights)
        model.set_weights([a + b for a, b in zip(model.get_weights(), shifts, strict=True)])
        model.save(ORIGIN / f"{name}.keras")
        np.savez(ORIGIN / f"{name}.npz", inputs, *keras.tree.flatten(model(inputs)))


if __name__ == "__main__":
    os.environ["REVNET_TESTS_AUTOGRAPH_CACHE"] = tempfile.mkdtemp()
    ORIGIN.mkdir()
    make_runs()
    make_keras_files()
    with tarfile.open(sys.argv[1], "w:xz") as archive:
        archive.add(ORIGIN, ".", filter=without_logs)
    shutil.rmtree(ORIGIN)
