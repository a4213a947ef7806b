"""Builds an experiment's whole train step, with its loss, weight decay, metrics and optimizer."""

import io
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from official.core import task_factory
from PIL import Image

from benchmarks import cases, networks
from official_revnet import registry_imports  # noqa: F401
from official_revnet.config import loading
from official_revnet.data import records
from official_revnet.files import manifest
from official_revnet.garden import garden_internals, optimizers
from official_revnet.garden.step import TrainStep
from official_revnet.garden.tasks import inputs

# By workload: our experiment, and the stock one for a rival.
EXPERIMENTS = {
    "trainer": ("revnet_imagenet", "revnet_imagenet"),
    "retinanet": ("retinanet_revnetfpn_coco", "retinanet_resnetfpn_coco"),
    "maskrcnn": ("maskrcnn_revnetfpn_coco", "maskrcnn_resnetfpn_coco"),
    "deeplab": ("seg_revnet_pascal", "seg_deeplabv3_pascal"),
}
_RECORDS, _PHOTO_SIZE = 64, (500, 375)


def build(case: cases.Case, scratch: Path) -> tuple[Callable[..., tf.Tensor], tf.data.Dataset]:
    """Returns the step, which takes a batch's tensors in a row, and the batches.

    This replaces a backbone's builder for the rest of the process.
    """
    is_rival = case.method in cases.GARDENS_OWN
    write_photos(scratch)
    changes = task_block(case.workload, case.batch, case.size, scratch)
    changes["train_data"]["dtype"] = case.precision
    experiment = EXPERIMENTS[case.workload][is_rival]
    config = loading.load(experiment, [], json.dumps({"task": changes}))
    model_config, options = config.task.model, {}
    if case.workload == "deeplab" and case.method == cases.GARDEN:
        # It cannot dilate, so the head gets a quarter of the pixels. That favours it.
        model_config.decoder.aspp.level = model_config.head.level = 5
    elif case.workload == "deeplab":
        options["output_stride"] = 16

    def backbone(l2_regularizer: Any, **_: Any) -> Any:
        return networks.build(case, kernel_regularizer=l2_regularizer, **options)

    garden_internals.BACKBONE_BUILDERS[model_config.backbone.type] = backbone
    task = task_factory.get_task(config.task)
    model, metrics = task.build_model(), task.build_metrics()
    optimizer = task.create_optimizer(config.trainer.optimizer_config)
    optimizers.create_state(optimizer, model)

    dataset = inputs.Pipeline(task, "train_data").build()

    def step(*tensors: tf.Tensor) -> tf.Tensor:
        batch = tf.nest.pack_sequence_as(dataset.element_spec, tensors)
        if is_rival:
            return task.train_step(batch, model, optimizer, metrics)[task.loss]
        return TrainStep(task, model, optimizer, metrics, case.slices)(batch)

    return step, dataset


def task_block(workload: str, batch: int, size: int, photos: Path) -> dict[str, Any]:
    """Returns the changes to `task:` that train on what `write_photos` wrote."""
    data = {
        "input_path": str(photos / manifest.records_pattern("train")),
        "global_batch_size": batch,
        "shuffle_buffer_size": _RECORDS,
    }
    if workload == "deeplab":
        data["output_size"] = [size, size]
    return {"init_checkpoint": None, "model": {"input_size": size}, "train_data": data}


def write_photos(folder: Path) -> None:
    """Writes records of ImageNet's usual size in pixels and in bytes, labelled for every task."""
    random = np.random.default_rng(0)
    box = {"xmin": 0.2, "ymin": 0.2, "xmax": 0.7, "ymax": 0.7}
    width, height = _PHOTO_SIZE
    Image.new("L", _PHOTO_SIZE, 1).save(mask := io.BytesIO(), "PNG")
    with records.writing(folder, "train", _RECORDS) as write:
        for _ in range(_RECORDS):
            noise = Image.fromarray(random.integers(0, 256, (188, 250, 3), np.uint8))
            noise.resize(_PHOTO_SIZE).save(jpeg := io.BytesIO(), "JPEG", quality=85)
            write(
                {
                    "image/encoded": [jpeg.getvalue()],
                    "image/height": [height],
                    "image/width": [width],
                    "image/source_id": [b"1"],
                    "image/class/label": [1],
                    "image/segmentation/class/encoded": [mask.getvalue()],
                    "image/object/class/label": [1],
                    "image/object/mask": [mask.getvalue()],
                    **{f"image/object/bbox/{name}": [value] for name, value in box.items()},
                }
            )
