"""Fixtures: a run in tiles for each task, on images of 12 bits. Each is made once."""

import functools
from pathlib import Path
from typing import NamedTuple

import pytest

import official_revnet
from support import datasets, jobs, reference_resnet, runs, tiny

TILE, CLASSIFIERS_TILE = 64, 330
STORE = {f"{tiny.REVNET}.backprop": "store", "task.recompute_heads": False}
# A batch of tiles then spans two validation images.
_TEN_TILES = {"task.validation_data.global_batch_size": 10}
_crowds = functools.partial(datasets.crowds, put_image=datasets.put_in_12_bits)


class Trained(NamedTuple):
    source: Path
    data: Path
    run: Path


def _trained(once, name, source, changes, tile_size=TILE, **flags):
    def prepare(out):
        official_revnet.prepare(source, out, tile_size=tile_size, **flags)

    data = once(f"{name}_data", prepare)
    run = once(name, lambda out: jobs.train(data, changes, model_dir=out, seed=0))
    return Trained(source, data, run)


@pytest.fixture(scope="session")
def short_resnet(once):
    tensors = reference_resnet.generate((1, 1, 1, 1))
    return once("short_resnet", lambda folder: reference_resnet.save(folder, tensors))


@pytest.fixture(scope="session")
def tiled_classifier(once, short_resnet):
    source, changes = once("marks", datasets.marks), tiny.steps(4, rate=0.001)
    name = "tiled_classifier"
    return _trained(once, name, source, changes, CLASSIFIERS_TILE, pretrained=short_resnet)


@pytest.fixture(scope="session")
def tiled_retinanet(once):
    changes = runs.SMALL_RETINANET | tiny.steps(260, rate=0.003) | STORE | _TEN_TILES
    return _trained(once, "tiled_retinanet", once("crowds", _crowds), changes, task="detection")


@pytest.fixture(scope="session")
def tiled_maskrcnn(once):
    changes = runs.SMALL_MASK_RCNN | tiny.ONE_OP_NMS | tiny.steps(160, rate=0.005) | STORE
    return _trained(once, "tiled_maskrcnn", once("crowds", _crowds), changes | _TEN_TILES)


@pytest.fixture(scope="session")
def tiled_deeplab(once):
    source = once("crowd_masks", lambda folder: _crowds(folder, as_masks=True))
    changes = runs.SMALL_DEEPLAB | STORE
    changes["runtime.distribution_strategy"] = "mirrored"  # Two replicas share the tiles.
    return _trained(
        once, "tiled_deeplab", source, changes | tiny.steps(100, rate=0.01) | _TEN_TILES
    )
