"""Fixtures: prepared data and trained runs, made once and shared among the test processes."""

import fcntl
import os
import shutil

import pytest

from official_revnet.data import preparation
from support import commands, datasets, graph_passes, tiny


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """`once(name, make)` calls `make(folder)` unless another test or process has."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def get(name, make):
        folder, done = base / f"shared-{name}", base / f"shared-{name}.done"
        with (base / f"shared-{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)
                with graph_passes.switched(True):
                    make(folder)
                done.touch()
        return folder

    return get


def _prepared(once, name, generate, task=None):
    source = once(generate.__name__, generate)
    return once(name, lambda out: preparation.prepare(source, out, preparation.Request(task=task)))


def _trained(once, name, experiment, changes, *flags):
    return once(name, lambda out: commands.train(experiment, out, changes, *flags).succeeded())


@pytest.fixture(scope="session")
def photo_data(once):
    """24 training and 6 validation images in three classes."""
    return _prepared(once, "photo_data", datasets.class_folders)


@pytest.fixture(scope="session")
def object_data(once):
    return _prepared(once, "object_data", datasets.coco)


@pytest.fixture(scope="session")
def box_data(once):
    return _prepared(once, "box_data", datasets.coco, "detection")


@pytest.fixture(scope="session")
def mask_data(once):
    return _prepared(once, "mask_data", datasets.voc, "semantic_segmentation")


@pytest.fixture(scope="session")
def digits_run(once):
    """Has the checkpoints of steps 2 and 4."""
    return _trained(once, "digits_run", "revnet_digits", tiny.digits())


@pytest.fixture
def digits_copy(digits_run, tmp_path):
    return shutil.copytree(digits_run, tmp_path / "run")


@pytest.fixture(scope="session")
def photo_run(once, photo_data):
    changes = {**tiny.four_stages(16), **tiny.steps(80)}
    config = f"--config_file={photo_data}/experiment.yaml"
    return _trained(once, "photo_run", "revnet_imagenet", changes, config)


@pytest.fixture(scope="session")
def photo_export(once, photo_run):
    return once("photo_export", lambda out: commands.revnet("export", photo_run, out).succeeded())


_SMALL_FPN = {**tiny.OWN_NORMS, "task.model.decoder.fpn.num_filters": 16}
SMALL_RETINANET = {
    **_SMALL_FPN,
    **tiny.stages(3, 16),
    "task.model.max_level": 4,
    "task.model.head.num_convs": 1,
}
SMALL_DEEPLAB = {**tiny.four_stages(16), "task.model.decoder.aspp.num_filters": 16}
SMALL_MASK_RCNN = {
    **_SMALL_FPN,
    **tiny.stages(2, 16),
    "task.model.max_level": 3,
    "task.model.rpn_head.num_filters": 16,
    "task.model.roi_generator": {"num_proposals": 32, "test_num_proposals": 32},
    "task.model.roi_sampler.num_sampled_rois": 24,
    "task.model.mask_sampler.num_sampled_masks": 4,
    "task.model.mask_head": {"num_filters": 8, "num_convs": 1},
    "task.model.detection_generator.max_num_detections": 8,
}


@pytest.fixture(scope="session")
def retinanet_run(once, box_data):
    changes = SMALL_RETINANET | tiny.steps(260, rate=0.003)
    config = f"--config_file={box_data}/experiment.yaml"
    return _trained(once, "retinanet_run", "retinanet_revnetfpn_coco", changes, config)


@pytest.fixture(scope="session")
def maskrcnn_run(once, object_data):
    changes = SMALL_MASK_RCNN | tiny.steps(160, rate=0.005)
    config = f"--config_file={object_data}/experiment.yaml"
    return _trained(once, "maskrcnn_run", "maskrcnn_revnetfpn_coco", changes, config)


@pytest.fixture(scope="session")
def deeplab_run(once, mask_data):
    changes = {
        **SMALL_DEEPLAB,
        **tiny.OWN_NORMS,
        **tiny.steps(150, rate=0.01),
        "task.validation_data.input_path": f"{mask_data}/train-*",
    }
    config = f"--config_file={mask_data}/experiment.yaml"
    return _trained(once, "deeplab_run", "seg_revnet_pascal", changes, config)
