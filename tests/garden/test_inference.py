"""Validation and prediction give the same with the network compiled, and compile it once."""

import shutil

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
import yaml
from support import commands, jobs, kernels, tiny

import official_revnet
from official_revnet.garden import inference, quick_tracing
from official_revnet.garden.tasks import classifiers, small_images


def with_xla(run, folder):
    """Returns a copy of a run on the CPU, as if its user had turned XLA on."""
    copy = shutil.copytree(run, folder)
    params = yaml.safe_load((copy / "params.yaml").read_text())
    params["runtime"]["enable_xla"] = True
    (copy / "params.yaml").write_text(yaml.safe_dump(params))
    return copy


@pytest.mark.parametrize(
    ("name", "data", "score"),
    [
        ("photo_run", "photo_data", "accuracy"),
        ("retinanet_run", "box_data", "AP"),
        ("maskrcnn_run", "object_data", "mask_AP"),
        ("deeplab_run", "mask_data", "mean_iou"),
    ],
)
def test_the_scores_are_those_without_xla(name, data, score, request, tmp_path):
    run, data = map(request.getfixturevalue, (name, data))
    copy, plain = with_xla(run, tmp_path / "run"), commands.metrics(run)

    assert "with XLA" in jobs.train(copy, mode="eval")
    split = "train" if name == "deeplab_run" else "val"
    served = official_revnet.evaluate(copy, data, split=split, output_dir=tmp_path / "scores")

    assert plain[score] > 0
    assert commands.metrics(copy)[score] == pytest.approx(plain[score], abs=2e-3)
    assert commands.metrics(copy)["validation_loss"] == pytest.approx(
        plain["validation_loss"], rel=1e-3
    )
    assert served[score] == pytest.approx(plain[score], abs=0.02)


def tiny_classifier():
    inputs = tf_keras.Input([None, None, 3])
    return tf_keras.Model(inputs, tf_keras.layers.Conv2D(2, 3)(inputs))


def test_smaller_batches_are_padded_to_one_size_and_free_sizes_are_not_compiled():
    model, images = tiny_classifier(), tf.random.normal([3, 8, 8, 3])
    network = inference.CompiledNetwork(small_images.TaskConfig(), model, batch=4)

    def traced(*size):
        with network.in_use():
            function = tf.function(lambda x: model(x, training=False))
            return function.get_concrete_function(tf.TensorSpec([None, *size, 3]))

    fixed, free = traced(8, 8), traced(None, None)
    assert ("Conv2D", True) in kernels.op_types(fixed.graph)
    assert ("Conv2D", False) in kernels.op_types(free.graph)
    (call,) = (op for op in fixed.graph.get_operations() if "PartitionedCall" in op.type)
    for count in (1, 3):
        np.testing.assert_allclose(fixed(images[:count]), model(images[:count]), atol=1e-5)
    assert call.inputs[0].op.inputs[0].op.type == "Pad"
    assert "call" not in vars(model)


def test_code_that_needs_autograph_gets_it():
    function = quick_tracing.function(lambda x: x if x > 0 else -x)
    assert [int(function(tf.constant(each))) for each in (-2, 3)] == [2, 3]
    with pytest.raises(TypeError, match="unsupported operand"):
        quick_tracing.function(lambda x: {} + x.shape.rank)(tf.constant(1))


@pytest.mark.parametrize("xla", [False, True])
def test_a_train_step_that_branches_on_a_tensor_trains(xla, photo_data, tmp_path, monkeypatch):
    def build_losses(self, labels, model_outputs, aux_losses=None):
        loss = 0 * tf.reduce_sum(model_outputs)
        if tf.reduce_sum(labels) >= 0:
            loss += 7
        return loss

    monkeypatch.setattr(classifiers.ClassificationTask, "build_losses", build_losses)
    changes = {**jobs.SMALLEST, **tiny.steps(1), "runtime.enable_xla": xla}
    assert "step 1/1 | loss 7.0000" in jobs.train(photo_data, changes, model_dir=tmp_path)
