"""A second run in a model directory keeps what the first one made, or is refused."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
import yaml
from support import commands, datasets, in_process, tiny

EMA = "trainer.optimizer_config.ema"
VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"


def saved(run, part):
    """The tensors of the newest checkpoint whose key holds `part`, in the order of their keys."""
    reader = tf.train.load_checkpoint(str(run))
    keys = sorted(key for key in reader.get_variable_to_shape_map() if part in key)
    assert keys
    return [reader.get_tensor(key) for key in keys]


def scores(run, tmp_path):
    datasets.scene(0)[0].save(tmp_path / "image.png")
    result = in_process.revnet("predict", run, tmp_path / "image.png", "--json").succeeded()
    return [each["score"] for each in json.loads(result.out)[0]["predictions"]]


def test_a_moving_average_may_be_turned_on_and_off(digits_copy, tmp_path):
    """With a rate of zero and a momentum of one, a step changes no state of the optimizer."""
    expected, momentum = scores(digits_copy, tmp_path), saved(digits_copy, f"/momentum{VALUE}")
    (first_kernel,) = saved(digits_copy, f"_dense/kernel{VALUE}")
    slots = [each for each in momentum if each.ndim]
    in_process.train("revnet_digits", digits_copy, {**tiny.digits(), EMA: {}}).succeeded()
    assert scores(digits_copy, tmp_path) == pytest.approx(expected, abs=1e-5)

    for count, ema in ((5, {"dynamic_decay": False}), (6, None)):
        changes = {
            **tiny.digits(count),
            EMA: ema,
            "trainer.optimizer_config.optimizer.sgd.momentum": 1,
        }
        changes[f"{tiny.SCHEDULE}.cosine.initial_learning_rate"] = 0
        in_process.train("revnet_digits", digits_copy, changes, "--mode=train").succeeded()

        assert saved(digits_copy, f"/iter{VALUE}") == [count]
        now = [each for each in saved(digits_copy, f"/momentum{VALUE}") if each.ndim]
        np.testing.assert_equal(now, slots)
        if ema:
            (kernel,) = saved(digits_copy, f"_dense/kernel{VALUE}")
            (average,) = saved(digits_copy, "_dense/kernel/.OPTIMIZER_SLOT/optimizer/average")
            np.testing.assert_allclose(average, 0.99 * first_kernel + 0.01 * kernel, atol=1e-6)


@pytest.mark.parametrize("mode", ["eval", "continuous_eval"])
def test_evaluating_with_an_average_that_was_never_kept(mode, digits_run, digits_copy):
    changes = {**tiny.digits(), EMA: {}, "trainer.continuous_eval_timeout": 1}
    # Forked as the run was: in other rounding, two close scores can swap places.
    commands.train("revnet_digits", digits_copy, changes, f"--mode={mode}").succeeded()
    assert commands.metrics(digits_copy) == pytest.approx(commands.metrics(digits_run), rel=1e-4)


@pytest.mark.parametrize("enable_xla", [False, True])
def test_a_moving_average_in_float16(enable_xla, tmp_path):
    """With a decay of one, the average keeps the first weights, and so does evaluation."""
    changes = {
        **tiny.digits(),
        "task.train_data.global_batch_size": 8,  # A CPU is slow in float16.
        EMA: {"average_decay": 1.0, "dynamic_decay": False},
        "runtime": {"mixed_precision_dtype": "float16", "enable_xla": enable_xla},
    }
    run = tmp_path / "run"
    in_process.train("revnet_digits", run, changes, "--mode=train").succeeded()
    first = saved(run, "_dense/kernel/.OPTIMIZER_SLOT/optimizer/average")
    in_process.train("revnet_digits", run, {**changes, "trainer.train_steps": 20}).succeeded()

    assert saved(run, f"/iter{VALUE}") == [20]
    assert saved(run, "current_loss_scale")[0] > 1
    np.testing.assert_allclose(
        saved(run, "_dense/kernel/.OPTIMIZER_SLOT/optimizer/average"), first, atol=1e-6
    )
    assert np.abs(saved(run, f"_dense/kernel{VALUE}")[0] - first[0]).max() > 1e-3
    assert len(set(scores(run, tmp_path))) > 1


@pytest.fixture
def renamed_data(photo_data, tmp_path):
    data = shutil.copytree(photo_data, tmp_path / "other")
    (data / "classes.txt").write_text("blue\nred\ngreen\n")
    return data


@pytest.mark.parametrize(
    ("mode", "splits"),
    [
        ("train", ["train"]),
        ("train_and_eval", ["train", "val"]),
        ("train_and_eval", ["val"]),
        ("eval", ["val"]),
    ],
)
def test_data_with_other_classes_is_refused(mode, splits, photo_run, renamed_data, tmp_path):
    run = shutil.copytree(photo_run, tmp_path / "run")
    before = commands.snapshot(run)
    keys = {"train": "task.train_data.input_path", "val": "task.validation_data.input_path"}
    changes = {keys[split]: f"{renamed_data}/{split}-*" for split in splits}
    flags = (f"--config_file={run}/params.yaml", f"--mode={mode}")

    result = in_process.train("revnet_imagenet", run, changes, *flags)

    result.refused(f"label 1 is 'green' in {run}/revnet.json, but 'red' in {renamed_data}")
    assert commands.snapshot(run) == before


@pytest.mark.parametrize("mode", ["train_and_eval", "eval"])
def test_other_classes_are_refused_in_a_new_directory_too(mode, photo_run, renamed_data, tmp_path):
    changes = {
        "task.validation_data.input_path": f"{renamed_data}/val-*",
        "task.init_checkpoint": photo_run,
    }
    flags = (f"--config_file={photo_run}/params.yaml", f"--mode={mode}")
    in_process.train("revnet_imagenet", tmp_path / "run", changes, *flags).refused("classes differ")
    assert not (tmp_path / "run").exists()


def test_data_without_names_leaves_the_runs_names(photo_run, renamed_data, tmp_path):
    run = shutil.copytree(photo_run, tmp_path / "run")
    (renamed_data / "classes.txt").unlink()
    changes = {"task.train_data.input_path": f"{renamed_data}/train-*", "trainer.train_steps": 81}
    flags = (f"--config_file={run}/params.yaml", "--mode=train")
    in_process.train("revnet_imagenet", run, changes, *flags).succeeded()
    before, after = (json.loads((each / "revnet.json").read_text()) for each in (photo_run, run))
    assert after == before | {"trained_in": str(run)}


def test_a_run_from_gpus_resumes_on_the_devices_at_hand(digits_copy):
    path = digits_copy / "params.yaml"
    params = yaml.safe_load(path.read_text())
    params["runtime"] |= {"num_gpus": 8, "enable_xla": True}
    path.write_text(yaml.safe_dump(params))
    changes = {"trainer.train_steps": 6}
    result = in_process.train("revnet_digits", digits_copy, changes, f"--config_file={path}")
    assert "on the CPU, in" in result.succeeded().out
