"""What can be shown of a TPU run without a TPU. Nothing here starts the `tpu` strategy."""

import json

import pytest
import tensorflow as tf
from official.common import distribute_utils
from support import commands, tiny

from official_revnet import registry_imports  # noqa: F401
from official_revnet.config import loading
from official_revnet.errors import InputError
from official_revnet.hardware import devices

TPU_FILE = commands.ROOT / "configs/revnet_imagenet_tpu.yaml"
TWO_UNITS = {f"{tiny.REVNET}.block_repeats": [2, 1, 1, 1]}
MODES = {f"{tiny.REVNET}.backprop": ["reverse", "recompute", "reverse", "store"]}
SHORT = {
    **tiny.TWO_STAGES,
    f"{tiny.REVNET}.block_repeats": [2, 1],
    f"{tiny.REVNET}.backprop": ["reverse", "recompute"],
}
SLICES = "trainer.accumulation_steps"
TILES = {
    **SHORT,
    f"{tiny.REVNET}.tile_size": 640,
    f"{tiny.REVNET}.bn_trainable": False,
    "task.model.input_size": 1000,
    "task.model.pooling": "max",
    SLICES: 2,
}
# On a TPU, Adam works out its rates anew for each weight. The segmenter keeps it.
SGD = {
    "trainer.optimizer_config.optimizer.type": "sgd",
    "trainer.optimizer_config.optimizer.sgd.momentum": 0.9,
}
EXACT_DEEPLAB = tiny.SHORT_SEGMENTER | SHORT | {f"{tiny.REVNET}.exact": True}
RETINANET = tiny.SHORT_DETECTOR | SHORT | SGD | {"task.model.head.num_convs": 1}
MASK_RCNN = tiny.SHORT_DETECTOR | SHORT | SGD | {"task.model.mask_head.num_convs": 1}
REWIRED = {
    f"{tiny.REVNET}.{name}": value
    for name, value in {
        "layout": "rewired",
        "model_id": 56,
        "stem": "imagenet",
        "block_repeats": [4, 1, 2, 1],
        "stem_filters": 8,
    }.items()
}


@pytest.mark.parametrize(
    ("experiment", "data", "changes", "drifting"),
    [
        ("revnet_imagenet", "photo_data", {"trainer.optimizer_config.ema": {}}, 2),
        ("revnet_imagenet", "photo_data", REWIRED | {SLICES: 2}, 1),
        ("revnet_imagenet", "photo_data", TILES, 1),
        ("retinanet_revnetfpn_coco", "box_data", RETINANET, 1),
        ("maskrcnn_revnetfpn_coco", "object_data", MASK_RCNN, 1),
        ("seg_revnet_pascal", "mask_data", EXACT_DEEPLAB, 0),
    ],
)
def test_whole_steps_trace_as_on_a_tpu(experiment, data, changes, drifting, request):
    changes = {
        **tiny.four_stages(),
        **TWO_UNITS,
        **MODES,
        **changes,
        "runtime.mixed_precision_dtype": "bfloat16",
        "task.model.norm_activation.use_sync_bn": True,
    }
    arguments = (experiment, request.getfixturevalue(data) / "experiment.yaml")
    program = commands.ROOT / "tests/support/tpu_trace.py"

    result = commands.revnet(*arguments, commands.nested(changes), program=program).succeeded()

    traced = json.loads(result.out.splitlines()[-1])
    assert traced["without_gradient"] == []
    assert traced["drift"] == drifting
    for op in ("TPUReplicateMetadata", "CrossReplicaSum", "XlaOptimizationBarrier"):
        assert traced["train"][op]
    assert traced["train"].keys() & {"ResourceApplyKerasMomentum", "ResourceApplyAdam"}
    assert traced["eval"]["TPUReplicateMetadata"]
    assert not traced["train"].keys() & {"CollectiveReduceV2", "PyFunc", "EagerPyFunc"}


@pytest.mark.parametrize(("flags", "name"), [(["--tpu="], ""), (["--tpu=a"], "a"), ([], None)])
def test_the_tpus_name_reaches_the_config(flags, name):
    setup = (
        "from official_revnet.training import running\n"
        "running.run = lambda request, display, _: display.say(repr(request.config.runtime.tpu))"
    )
    result = commands.revnet("train", "--experiment=revnet_digits", *flags, setup=setup)
    assert result.succeeded().out == f"{name!r}\n"


def test_a_tpu_that_cannot_start_names_the_package(monkeypatch):
    def fail(**_):
        raise tf.errors.NotFoundError(None, None, "No TPU devices")

    monkeypatch.setattr(distribute_utils, "get_distribution_strategy", fail)
    monkeypatch.setattr(devices, "_started", {})  # As in a new process.
    runtime = loading.load("revnet_imagenet", [str(TPU_FILE)]).runtime
    with pytest.raises(InputError, match=r"(?s)No TPU devices.*tensorflow-tpu"):
        devices.create_strategy(runtime)
