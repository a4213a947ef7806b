"""Builds the trainer's whole step for a published ResNet with frozen norms, in tiles or not."""

import functools
import json
from collections.abc import Callable, Iterator
from itertools import repeat
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from benchmarks import cases
from official_revnet import registry_imports  # noqa: F401
from official_revnet.config import loading
from official_revnet.garden import pretrained
from official_revnet.garden.step import TrainStep
from official_revnet.images.image_sources import Decoded
from official_revnet.scanning.reading import View
from official_revnet.training import scan_inputs, scan_step

# For a case that names no ResNet: ResNet-18 at a quarter of its width.
_NARROW = {"stem_filters": 16, "filters": [16, 32, 64, 128], "block_repeats": [2, 2, 2, 2]}


def build(case: cases.Case, only_traced: bool) -> tuple[Callable[..., Any], Iterator[tuple]]:
    """Returns the step, and an endless source of its images and labels."""
    step = _train_step(case)
    specs = (
        tf.TensorSpec([case.batch, case.size, case.size, 3], tf.uint8),
        tf.TensorSpec([case.batch], tf.int32),
    )
    return lambda *batch: step(batch), repeat(specs if only_traced else _batch(case))


def build_scan(case: cases.Case, level: int) -> Callable[[], None]:
    """Returns the step of `prepare`'s recipe, on one image of noise. It has been traced."""
    fields = {"pad_to_input_size": False, "scans": True, "pooling": "best", "level": level}
    step = _train_step(case, **fields)
    scans = scan_step.ScanStep(step, scan_step.settings_for(_config(case, **fields), step.model))

    def run(image: Image.Image) -> None:
        scans.add([scan_inputs.Example(View(Decoded(image)), np.zeros([], np.int32))], 1)
        scans.apply()

    whole = Image.fromarray(cases.noise_images(case)[0])
    run(whole.crop((0, 0, 512, 512)))
    return functools.partial(run, whole)


def gradient_error(case: cases.Case) -> float:
    """Returns the backbone's gradients' relative error, against `store` on the whole image."""
    step, batch, results = _train_step(case), _batch(case), []
    kernels = {id(each) for each in step.model.backbone.trainable_variables}
    for _ in range(2):
        traced = tf.function(lambda x: [g for g, v in step.gradients(x)[1] if id(v) in kernels])
        results.append([grad.numpy() for grad in traced(batch)])
        step.model.backbone.set_tile_size(None)
        step.model.backbone.set_backprop("store")
    return cases.relative_error(*results)


def _batch(case: cases.Case) -> tuple[tf.Tensor, tf.Tensor]:
    return tf.constant(cases.noise_images(case)), tf.zeros([case.batch], tf.int32)


def _train_step(case: cases.Case, **fields: Any) -> TrainStep:
    config, published = pretrained.fetch(_config(case, **fields))
    step = TrainStep.build(config)
    pretrained.load_into(step.model, config, published)
    return step


def _config(case: cases.Case, **fields: Any) -> Any:
    """`fields` are further ones of `task.model`."""
    revnet = {
        **({"pretrained": cases.WEIGHTS[case.resnet]} if case.resnet else _NARROW),
        "layout": "resnet",
        "backprop": case.method,
        "bn_trainable": False,
        "tile_size": case.tile or 0,
    }
    model = {
        "backbone": {"revnet": revnet},
        "input_size": case.size,
        "num_classes": cases.CLASSES,
        "pad_to_input_size": True,
        **fields,
    }
    changes = {
        "task": {"model": model, "losses": {"l2_weight_decay": 0.0}, "evaluation": {"top_k": 1}},
        "runtime": {"mixed_precision_dtype": case.precision},
        "trainer": {"optimizer_config": {"optimizer": {"type": "adam"}}},
    }
    return loading.load("revnet_imagenet", [], json.dumps(changes))
