"""A classifier sees and scores the whole image."""

import numpy as np
import pytest
import yaml
from official.core import task_factory
from support import datasets, prepared, reference_resnet

from official_revnet.config import loading
from official_revnet.garden.tasks import inputs, kinds
from official_revnet.images import network_inputs


@pytest.mark.parametrize(
    ("size", "flags", "input_size", "crops"),
    [
        ((1600, 256), {}, [88, 560], False),
        ((256, 1600), {"image_size": 400}, [400, 64], False),
        ((1200, 900), {}, [192, 256], False),
        ((400, 300), {}, [192, 256], 25),
        ((96, 96), {}, [64, 64], 25),
        ((96, 96), {"pretrained": True}, [184, 184], 50),
        ((1200, 900), {"pretrained": True}, [192, 256], False),
        ((1600, 256), {"pretrained": True}, [88, 560], False),
        ((40, 20), {}, [20, 40], False),
    ],
)
def test_the_input_has_the_datas_proportions(size, flags, input_size, crops, tmp_path):
    if flags.get("pretrained"):
        flags = {"pretrained": str(reference_resnet.save(tmp_path / "weights"))}
    data, summary = prepared.described(
        datasets.class_folders(tmp_path / "photos", 2, size), **flags
    )

    task = yaml.safe_load((data / "experiment.yaml").read_text())["task"]
    assert task["model"]["input_size"] == [*input_size, 3]
    assert task["train_data"].get("aug_crop", True) == bool(crops)
    assert not task["validation_data"]["aug_crop"]
    assert (
        f"random crop of each image, with {crops}% to 100%" if crops else "each image whole"
    ) in summary


def test_the_ends_of_a_strip_reach_the_network_in_training_validation_and_prediction(tmp_path):
    for name, colour in datasets.COLOURS.items():
        for index in range(3):
            strip = datasets.noisy((120, 120, 120), (1600, 256), index)
            for left in (0, 1560):
                strip.paste(colour, (left, 0, left + 40, 256))
            datasets.put(tmp_path / f"strips/{name}/{index}.jpg", strip)
    data = prepared.prepare(tmp_path / "strips")
    config = loading.load("revnet_imagenet", [str(data / "experiment.yaml")])
    task = task_factory.get_task(config.task)

    batches = [
        next(iter(inputs.Pipeline(task, f"{x}_data").build()))[0] for x in ("train", "validation")
    ]
    batches.append(
        network_inputs.prepare(np.asarray(strip), kinds.interface_of(config.task))[0][None]
    )

    for batch in batches:
        assert np.max(batch.numpy()[:, :, [0, -1]], -1).min() > 1.5
