"""Every large op of every step has a kernel on a GPU, so no image or map goes to the host."""

import pytest
import tensorflow as tf
from support import cards, commands, jobs, kernels, pairwise, runs, scans, tiled, tiny

from official_revnet import registry_imports  # noqa: F401
from official_revnet.config import loading
from official_revnet.garden.step import TrainStep
from official_revnet.garden.tasks import inputs
from official_revnet.serving import opening
from official_revnet.training import trainer

# A map of 8 by 8 places and four channels.
LARGE = 256
IN_TILES = {
    **{f"{tiny.REVNET}.{name}": value for name, value in tiled.TWO_STAGES.items()},
    f"{tiny.REVNET}.tile_size": 128,
    "task.model.input_size": [150, 200, 3],
}
# These decode a given batch, or take it apart, while it is still on the host.
ON_ARRIVAL = {
    "DecodeImage of string on GPU",
    "TensorListFromTensor of uint8 on GPU",
    "TensorListGetItem of variant on GPU",
}
SYNCHRONIZED = {"task.model.norm_activation.use_sync_bn": True}
TASKS = {
    "classifier": ("revnet_imagenet", "photo_data", tiny.TWO_STAGES),
    "tiles": ("revnet_imagenet", "photo_data", IN_TILES | {"task.model.pad_to_input_size": True}),
    "retinanet": (
        "retinanet_revnetfpn_coco",
        "box_data",
        runs.SMALL_RETINANET | tiny.SHORT_DETECTOR,
    ),
    "maskrcnn": (
        "maskrcnn_revnetfpn_coco",
        "object_data",
        runs.SMALL_MASK_RCNN | tiny.SHORT_DETECTOR,
    ),
    "deeplab": ("seg_revnet_pascal", "mask_data", tiny.SHORT_SEGMENTER | SYNCHRONIZED),
}


def compiled_convolutions(graph):
    return {compiled for kind, compiled in kernels.op_types(graph) if kind == "Conv2D"}


def test_an_op_without_a_kernel_is_found_inside_a_loop_and_under_xla():
    @tf.function
    def step(images):
        total = tf.zeros([1, 16, 16, 3])
        for index in tf.range(2):
            total += tf.cast(tf.slice(images, [0, index, 0, 0], [1, 16, 16, 3]), tf.float32)
        return tf.function(tf.image.adjust_jpeg_quality, jit_compile=True)(total[0], 5)

    graph = step.get_concrete_function(tf.TensorSpec([1, 32, 32, 3], tf.uint8)).graph
    found = kernels.missing(graph, LARGE)
    assert {"Slice of uint8 on GPU", "DecodeJpeg of string on XLA_GPU_JIT"} <= found
    assert "Slice of uint8 on GPU" not in kernels.missing(graph, 32 * 32 * 3 + 1)


@pytest.mark.parametrize(
    ("task", "precision", "xla"),
    pairwise.every_pair([*TASKS], ["float32", "bfloat16", "float16"], [True, False]),
)
def test_training_and_validation_stay_on_the_gpu_and_are_traced_once(
    task, precision, xla, request, tmp_path, monkeypatch
):
    experiment, data, changes = TASKS[task]
    runtime = {"runtime.mixed_precision_dtype": precision, "runtime.enable_xla": xla}
    file = f"{request.getfixturevalue(data)}/experiment.yaml"
    config = loading.load(experiment, [file], commands.nested(changes | runtime))
    monkeypatch.setattr(inputs.Pipeline, "check_first_records", lambda self: None)  # None is read.
    # Without a strategy, which would pin every op to the CPU.
    own = trainer.Trainer(config, TrainStep.build(config, str(tmp_path)), train=True, evaluate=True)
    for step, dataset in (own.train_step, own.train_dataset), (own.eval_step, own.eval_dataset):
        function = tf.function(step)
        graph = function.get_concrete_function(tf.data.IteratorSpec(dataset.element_spec)).graph

        assert not any(op.device for op in graph.get_operations() if op.type == "Conv2D")
        assert not kernels.missing(graph, LARGE)
        assert compiled_convolutions(graph) == {xla}
        assert not function._created_variables  # Or else its first call would trace it again.


@pytest.mark.parametrize(("precision", "xla"), [("float16", False), ("bfloat16", True)])
def test_a_scans_windows_and_crops_stay_on_the_gpu(precision, xla):
    runtime = {"runtime.mixed_precision_dtype": precision, "runtime.enable_xla": xla}
    _, scan = scans.step_of(scans.config(runtime))
    pixels, upstream = tf.TensorSpec([1, 128, 128, 3], tf.uint8), tf.TensorSpec([1, 16, 16, 3])
    for function, specs in (
        (lambda x: scan._scores(x, False), [pixels]),
        (scan._add_piece, [pixels, upstream]),
    ):
        graph = (
            tf.function(tf.function(function, jit_compile=xla)).get_concrete_function(*specs).graph
        )
        assert not kernels.missing(graph, LARGE)
        assert compiled_convolutions(graph) == {xla}


@pytest.fixture(scope="session")
def tiled_run(once, photo_data):
    changes = IN_TILES | tiny.steps(1)
    return once("tiled_photo_run", lambda out: jobs.train(photo_data, changes, model_dir=out))


@pytest.mark.parametrize(
    ("run", "xla"),
    [
        *((run, False) for run in ("photo_run", "tiled_run", "retinanet_run", "deeplab_run")),
        *((run, True) for run in ("photo_run", "tiled_run", "maskrcnn_run")),
    ],
)
def test_prediction_stays_on_the_gpu(run, xla, request, monkeypatch):
    """Without XLA, this is also the graph of an exported SavedModel."""
    folder, graphs = str(request.getfixturevalue(run)), []
    if xla:
        cards.pretend(monkeypatch, cards.AMPERE)
    from_signatures = opening._from_signatures

    def noting_the_graph(facts, signature_named, backbone):
        def noted(name):
            graphs.append(signature_named(name).graph)
            return signature_named(name)

        return from_signatures(facts, noted, backbone)

    monkeypatch.setattr(opening, "_from_signatures", noting_the_graph)
    opening.open_model(folder, print)

    assert kernels.missing(graphs[0], LARGE) <= ON_ARRIVAL
    assert compiled_convolutions(graphs[0]) == {xla}
