"""`prepare`, `train`, `evaluate` and `export` from Python, one after another in one process."""

import json
import logging
import random
import signal

import gin
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
import tf_keras
from support import commands, datasets, jobs, tiny

import official_revnet
from official_revnet.hardware import devices

NETWORK = {**jobs.SMALLEST, f"{tiny.REVNET}.backprop": "reverse", **jobs.ONE_DEVICE}


def outputs(onnx_file):
    session = onnxruntime.InferenceSession(onnx_file)
    (images,) = session.get_inputs()
    pixels = np.random.default_rng(0).normal(size=[2, *images.shape[1:]]).astype(np.float32)
    return session.run(None, {images.name: pixels})


def process_state():
    return {
        "policy": tf_keras.mixed_precision.global_policy().name,
        "signals": [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)],
        "logging": (list(logging.getLogger().handlers), logging.getLogger().level),
        "gin": gin.config_str(),
        "random": random.getstate(),
        "numpy": np.random.get_state()[1].tolist(),
    }


def test_a_second_job_in_a_process_equals_that_of_a_new_process(tmp_path, capsys):
    source = datasets.class_folders(tmp_path / "photos")
    flags = {"epochs": 2, "batch_size": 8, "seed": 3}
    scores = {}
    for name in ("bfloat16", "float32"):
        data, run = tmp_path / f"{name}_data", tmp_path / name
        precision = {"runtime.mixed_precision_dtype": name} if name == "bfloat16" else {}
        official_revnet.prepare(str(source), data)
        scores[name] = official_revnet.train(
            data, model_dir=run, params_override={**NETWORK, **precision}, **flags
        )
        official_revnet.export(run, tmp_path / f"{name}.onnx")
        assert scores[name] == commands.metrics(run)
    assert "step 6/6 | loss" in capsys.readouterr().out  # Where a notebook shows it.

    data, run = tmp_path / "fresh_data", tmp_path / "fresh"
    options = [f"--{name}={value}" for name, value in flags.items()]
    options += [f"--model_dir={run}", f"--params_override={commands.nested(NETWORK)}"]
    commands.revnet("prepare", source, data).succeeded()
    # As many threads as here, since the order of a sum's terms depends on them.
    commands.revnet("train", data, *options, env={"TF_NUM_INTRAOP_THREADS": "0"}).succeeded()
    commands.revnet("export", run, tmp_path / "fresh.onnx").succeeded()

    assert scores["float32"] == commands.metrics(run) != scores["bfloat16"]
    np.testing.assert_equal(outputs(tmp_path / "float32.onnx"), outputs(tmp_path / "fresh.onnx"))
    printed = json.loads(
        commands.revnet("evaluate", run, source, "--json", f"--output_dir={tmp_path}")
        .succeeded()
        .out
    )
    assert official_revnet.evaluate(tmp_path / "float32", source, output_dir=tmp_path) == printed


def test_a_job_leaves_the_process_as_it_found_it(photo_data, tmp_path):
    tf_keras.mixed_precision.set_global_policy("mixed_float16")
    tf.random.set_seed(7)
    expected = tf.random.uniform([4])
    tf.random.set_seed(7)
    before = process_state()

    jobs.train(photo_data, jobs.SMALLEST, model_dir=tmp_path, epochs=1, seed=1, stop_at=1)

    assert process_state() == before
    np.testing.assert_array_equal(tf.random.uniform([4]), expected)
    assert "loss_scale" not in str(tf.train.list_variables(str(tmp_path)))
    tf.random.set_seed(None)
    tf.random.uniform([])  # With deterministic ops still on, this would need a seed.


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ({"epochs": 0}, "--epochs must be above 0"),
        ({"batch_size": 2.5}, "--batch_size must be at least 1, and a whole number"),
        ({"memory": "plenty"}, "or auto, or least"),
        ({"mode": "fit"}, "no mode fit"),
        ({"params_override": {"trainer.train_stpes": 1}}, "train_steps"),
        ({"params_override": {"runtime.num_gpus": 3}}, "TensorFlow sees 0"),
    ],
)
def test_a_mistake_raises_and_never_exits(flags, phrase, photo_data, tmp_path):
    before = process_state()
    with pytest.raises(official_revnet.InputError, match=phrase):
        official_revnet.train(photo_data, model_dir=tmp_path / "run", **flags)
    assert process_state() == before
    assert not (tmp_path / "run").exists()


def test_other_devices_than_those_of_an_earlier_run_are_refused(monkeypatch, photo_data, tmp_path):
    monkeypatch.setattr(devices, "_started", {"4 CPUs": object()})
    with pytest.raises(official_revnet.InputError, match=r"already trained.*Start a new process"):
        official_revnet.train(photo_data, model_dir=tmp_path / "run")
