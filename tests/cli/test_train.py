"""`train.py`, when all goes well."""

import json
import re

import numpy as np
import pytest
import tensorflow as tf
from support import commands, datasets, tiny


def summaries(folder):
    files = [str(path) for path in folder.glob("events.*")]
    events = (
        tf.compat.v1.Event.FromString(each.numpy()) for each in tf.data.TFRecordDataset(files)
    )
    return {
        value.tag: float(tf.make_ndarray(value.tensor))
        for event in events
        for value in event.summary.value
    }


def test_learns_digits_and_reports_in_a_few_lines(tmp_path):
    changes = {**tiny.digits(300, 100), f"{tiny.REVNET}.filters": [32]}
    changes[f"{tiny.SCHEDULE}.cosine.decay_steps"] = 300
    result = commands.revnet(
        "train",
        "--experiment=revnet_digits",
        f"--params_override={commands.nested(changes)}",
        cwd=tmp_path,
    ).succeeded()

    model_dir = tmp_path / "runs/revnet_digits"
    metrics = commands.metrics(model_dir)
    assert (metrics["step"], metrics["examples"]) == (300, 360)
    assert metrics["accuracy"] > 0.9
    assert not result.err
    lines = result.out.splitlines()
    assert len(lines) < 12
    assert re.search(r"step 300/300 \| loss [\d.]+ \| [\d.]+ images/s \| 00:00 left", result.out)
    assert re.fullmatch(rf".*accuracy {metrics['accuracy']:.4f}.*peak memory \d+ MiB", lines[-1])
    assert 0 < summaries(model_dir / "train")["reconstruction_error/revblock_group_0"] < 1e-5
    assert summaries(model_dir / "validation")["accuracy"] == metrics["accuracy"]


def test_eval_mode_scores_the_checkpoint_and_leaves_it_alone(digits_copy):
    expected = commands.metrics(digits_copy)
    (digits_copy / "metrics.json").unlink()
    before = commands.snapshot(digits_copy)
    changes = {**tiny.digits(), "task.validation_data.global_batch_size": 1000}

    commands.train("revnet_digits", digits_copy, changes, "--mode=eval").succeeded()

    assert commands.metrics(digits_copy) == pytest.approx(expected, rel=1e-5)
    assert before.items() <= commands.snapshot(digits_copy).items()


def test_continuous_eval_ends_at_the_last_step(digits_copy):
    (digits_copy / "metrics.json").unlink()
    changes = {**tiny.digits(), "trainer.continuous_eval_timeout": 1}
    commands.train("revnet_digits", digits_copy, changes, "--mode=continuous_eval").succeeded()
    assert commands.metrics(digits_copy)["step"] == 4


def test_float16_scales_the_loss_and_xla_runs_on_a_cpu(tmp_path):
    changes = {
        **tiny.digits(),
        "runtime.mixed_precision_dtype": "float16",
        "runtime.enable_xla": True,
    }
    result = commands.train("revnet_digits", tmp_path, changes).succeeded()
    assert "the CPU with XLA" in result.out
    assert any("current_loss_scale" in name for name, _ in tf.train.list_variables(str(tmp_path)))
    assert np.isfinite(commands.metrics(tmp_path)["validation_loss"])


@pytest.mark.parametrize("exact", [False, True])
def test_drift_in_half_precision_is_warned_of_unless_exact(exact, tmp_path):
    changes = {
        **tiny.digits(2),
        "runtime.mixed_precision_dtype": "bfloat16",
        f"{tiny.REVNET}.block_repeats": [3],
        f"{tiny.REVNET}.exact": exact,
    }
    result = commands.train("revnet_digits", tmp_path, changes, "--mode=train").succeeded()
    assert ("Set `exact: true`" in result.out) != exact


def test_freeze_backbone_trains_only_the_head(digits_run, tmp_path):
    changes = {**tiny.digits(), "task.freeze_backbone": True, "task.init_checkpoint": digits_run}
    commands.train("revnet_digits", tmp_path, changes, "--mode=train").succeeded()
    before, after = (tf.train.load_checkpoint(str(each)) for each in (digits_run, tmp_path))
    names = [name for name in after.get_variable_to_shape_map() if "OPTIMIZER" not in name]
    moved = {
        name.partition("/")[0]
        for name in names
        if name.startswith(("backbone", "model"))
        and not np.array_equal(before.get_tensor(name), after.get_tensor(name))
    }
    assert moved == {"model"}


def test_fashion_mnist_from_idx_files(tmp_path):
    folder = datasets.idx(tmp_path / "idx")
    paths = {f"task.{key}.input_path": folder for key in ("train_data", "validation_data")}
    commands.train(
        "revnet_fashion_mnist", tmp_path / "run", {**tiny.digits(2), **paths}
    ).succeeded()
    assert commands.metrics(tmp_path / "run")["examples"] == 13


def test_model_gardens_own_trainer_loads_the_plugin(tmp_path):
    changes = {**tiny.digits(), f"{tiny.REVNET}.exact": True}
    flags = ("--mode=train_and_eval", "--gin_params=import official_revnet.registry_imports")
    stock = {"program": "official.vision.train"}
    commands.train("revnet_digits", tmp_path, changes, *flags, **stock).succeeded()
    assert "accuracy" in summaries(tmp_path / "validation")

    result = commands.train("revnet_digits", tmp_path, changes, "--mode=eval").succeeded()
    assert "Finished at step 4" in result.out


def test_check_prints_the_angle_and_both_peaks(tmp_path):
    changes = {**tiny.digits(), f"{tiny.REVNET}.block_repeats": [8]}
    changes["task.train_data.global_batch_size"] = 512

    def check(**runtime):
        override = f"--params_override={commands.nested({**changes, 'runtime': runtime})}"
        result = commands.revnet("check", "--experiment=revnet_digits", override, cwd=tmp_path)
        numbers = re.findall(r": ([\d.]+) (?:degrees|MiB)", result.succeeded().out)
        return [float(each) for each in numbers], "exact: true" in result.out

    (angle, peak, store_peak), advises = check()
    assert angle < 1
    assert 0 < peak < store_peak / 2
    assert not advises
    (half_angle, *_), advises = check(mixed_precision_dtype="bfloat16")
    assert half_angle > angle
    assert advises == (half_angle > 1)
    assert not list(tmp_path.iterdir())


def test_the_description_names_the_experiment_and_classes(photo_run):
    assert json.loads((photo_run / "revnet.json").read_text()) == {
        "format": 1,
        "experiment": "revnet_imagenet",
        "class_names": ["blue", "green", "red"],
    }


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [(["train"], "--experiment is missing"), (["train", "--experimnet=x"], "experiment")],
)
def test_bad_flags(arguments, phrase):
    result = commands.revnet(*arguments)
    assert result.status == 2
    assert phrase in result.err
