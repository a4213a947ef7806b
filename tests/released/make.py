"""Makes the stored files of one release, with that release's code.

    PYTHONPATH=CHECKOUT:CHECKOUT/tests python tests/released/make.py tests/released/format_N.tar.xz

All data is generated. Paths inside the files begin with `ORIGIN`, as a user's would with theirs.
"""

import json
import shutil
import sys
import tarfile
from pathlib import Path

import numpy as np

ORIGIN = Path("/tmp/revnet-released")
MODELS = ("classifier", "detector", "saved_model", "model.tflite")


def make_runs():
    from support import commands, datasets, tiny

    datasets.scene(9)[0].save(ORIGIN / "image.png")
    classifier = {
        f"{tiny.REVNET}.filters": [8, 16],
        f"{tiny.REVNET}.block_repeats": [2, 1],
        "task.model.input_size": [32, 32, 3],
    }
    detector = {
        **tiny.four_stages(),
        "task.model.decoder.fpn.num_filters": 8,
        "task.model.head": {"num_filters": 8, "num_convs": 1},
        "task.model.detection_generator.max_num_detections": 5,
    }
    for name, experiment, generate, task, changes in (
        ("classifier", "revnet_imagenet", datasets.class_folders, "classification", classifier),
        ("detector", "retinanet_revnetfpn_coco", datasets.coco, "detection", detector),
    ):
        source, data = generate(ORIGIN / "source"), ORIGIN / f"{name}_data"
        commands.revnet("prepare", source, data, f"--task={task}").succeeded()
        shutil.rmtree(source)
        changes = {**changes, **tiny.steps(60, rate=0.01), "trainer.max_to_keep": 1}
        config = f"--config_file={data}/experiment.yaml"
        commands.train(experiment, ORIGIN / name, changes, config).succeeded()
    for name in MODELS[2:]:
        commands.revnet("export", ORIGIN / "classifier", ORIGIN / name).succeeded()
    for name in MODELS:
        arguments = (ORIGIN / name, ORIGIN / "image.png", "--json", "--threshold=0")
        (result,) = json.loads(commands.revnet("predict", *arguments).succeeded().out)
        (ORIGIN / f"{name}.json").write_text(json.dumps(result["predictions"]))


def make_keras_files():
    import keras
    import tf_keras

    from official_revnet import RevBlock, RevNet, nn_blocks

    def around(library, layer):
        images = library.Input([8, 8, 4])
        return library.Model(images, layer(images))

    def block(library):
        return RevBlock(library.layers.Dense(2, "tanh"), library.layers.Dense(2, "tanh"), 2)

    specs = tf_keras.layers.InputSpec(shape=[None, 8, 8, 4])
    unit = nn_blocks.ReversibleLayer(nn_blocks.ResidualInner(4, 2), nn_blocks.ResidualInner(4, 1))
    models = {
        "revnet": RevNet(164, specs, layout="paper", filters=[4, 8], block_repeats=[2, 1]),
        "reversible_layer": around(tf_keras, unit),
        "rev_block_tf_keras": around(tf_keras, block(tf_keras)),
        "rev_block_keras3": around(keras, block(keras)),
    }
    random = np.random.default_rng(0)
    inputs = random.normal(size=[2, 8, 8, 4]).astype("f")
    for name, model in models.items():
        # No two weights are alike, so that one loaded into another's place shows.
        shifts = (random.uniform(0, 0.2, each.shape) for each in model.weights)
        model.set_weights([a + b for a, b in zip(model.get_weights(), shifts, strict=True)])
        model.save(ORIGIN / f"{name}.keras")
        np.savez(ORIGIN / f"{name}.npz", inputs, *keras.tree.flatten(model(inputs)))


def without_logs(entry):
    """Logs and summaries name the machine that wrote them."""
    entry.uname = entry.gname = ""
    return None if entry.name.endswith(".log") or "tfevents" in entry.name else entry


if __name__ == "__main__":
    ORIGIN.mkdir()
    make_runs()
    make_keras_files()
    with tarfile.open(sys.argv[1], "w:xz") as archive:
        archive.add(ORIGIN, ".", filter=without_logs)
    shutil.rmtree(ORIGIN)
