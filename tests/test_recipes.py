"""Runs everything in `tasks/`."""

import os
import shlex
import subprocess

import pytest
from support import commands, datasets, in_process, tiny

from tasks import own_training_loop, reversible_transformer


def test_own_training_loop():
    assert own_training_loop.main(epochs=5) > 0.9


def test_reversible_transformer():
    assert reversible_transformer.main(depth=1, steps=250) > 0.9


def revnet_calls(script, arguments, folder):
    """The arguments of each `revnet` command in a script, to be run by the quicker `in_process`."""
    (folder / "revnet").write_text("#!/bin/sh\nprintf '%s\\t' \"$@\"\necho\n")
    (folder / "revnet").chmod(0o755)
    path = {"PATH": f"{folder}:{os.environ['PATH']}"}
    text = subprocess.check_output([script, *arguments], env=path, text=True)
    return [line.rstrip("\t").split("\t") for line in text.splitlines()]


@pytest.mark.parametrize(
    ("name", "generate", "product"),
    [
        ("classification", datasets.class_folders, "model.tflite"),
        ("detection", datasets.voc, "predictions/new.predicted.jpg"),
        ("instance_segmentation", datasets.coco, "predictions/new.predicted.jpg"),
        ("semantic_segmentation", datasets.voc, "predictions/new.predicted.jpg"),
    ],
)
def test_from_images_to_predictions(name, generate, product, tmp_path):
    datasets.scene(9)[0].save(image := tmp_path / "new.png")
    networks = {"classification": tiny.TWO_STAGES, "semantic_segmentation": tiny.SHORT_SEGMENTER}
    changes = networks.get(name, tiny.SHORT_DETECTOR) | tiny.steps(1)
    if name == "instance_segmentation":
        changes |= {"task.model.detection_generator.max_num_detections": 4, **tiny.ONE_OP_NMS}
    shorter = f"--params_override={commands.nested(changes)}"
    arguments = [generate(tmp_path / "my images"), image, tmp_path / "my work", shorter]
    calls = revnet_calls(commands.ROOT / f"tasks/{name}.sh", arguments, tmp_path)

    results = [in_process.revnet(*call).succeeded() for call in calls]

    assert shlex.join(calls[1][:2]) in results[0].out  # The command that `prepare` prints.
    assert str(image) in results[-1].out
    assert (tmp_path / "my work" / product).stat().st_size
