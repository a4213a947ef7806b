"""`train.py`, when all goes well."""

import json
import os
import re
import shutil

import numpy as np
import pytest
import tensorflow as tf
from support import commands, datasets, in_process, tiny

from official_revnet.files import manifest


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
    changes[f"{tiny.REVNET}.block_repeats"] = [2]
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
    assert summaries(model_dir / "validation")["accuracy"] == np.float32(metrics["accuracy"])


def test_eval_mode_scores_the_checkpoint_and_leaves_it_alone(digits_copy):
    expected = commands.metrics(digits_copy)
    (digits_copy / "metrics.json").unlink()
    before = commands.snapshot(digits_copy)
    changes = {**tiny.digits(), "task.validation_data.global_batch_size": 1000}

    # Forked as the run was: in other rounding, two close scores can swap places.
    commands.train("revnet_digits", digits_copy, changes, "--mode=eval").succeeded()

    assert commands.metrics(digits_copy) == pytest.approx(expected, rel=1e-5)
    assert before.items() <= commands.snapshot(digits_copy).items()


def test_continuous_eval_ends_at_the_last_step(digits_copy):
    (digits_copy / "metrics.json").unlink()
    changes = {**tiny.digits(), "trainer.continuous_eval_timeout": 1}
    in_process.train("revnet_digits", digits_copy, changes, "--mode=continuous_eval").succeeded()
    assert commands.metrics(digits_copy)["step"] == 4


def test_float16_scales_the_loss_and_xla_runs_on_a_cpu(tmp_path):
    changes = {
        **tiny.digits(),
        "task.train_data.global_batch_size": 8,  # A CPU is slow in float16.
        "runtime.mixed_precision_dtype": "float16",
        "runtime.enable_xla": True,
    }
    env = {"XLA_FLAGS": f"{os.environ['XLA_FLAGS']} --xla_dump_to={tmp_path}/compiled"}
    commands.train("revnet_digits", tmp_path, changes, env=env).succeeded()
    programs = [path.read_text() for path in tmp_path.glob("compiled/*before_optimizations.txt")]
    assert any(re.search(r"= f16\S* convolution", text) and "barrier" in text for text in programs)
    assert any("current_loss_scale" in name for name, _ in tf.train.list_variables(str(tmp_path)))
    assert np.isfinite(commands.metrics(tmp_path)["validation_loss"])


def in_bfloat16(units, exact=False):
    return {
        **tiny.digits(1, 1),
        "runtime.mixed_precision_dtype": "bfloat16",
        f"{tiny.REVNET}.block_repeats": [units],
        f"{tiny.REVNET}.exact": exact,
        "trainer.seed": 0,  # Rounding errors depend on the batch.
    }


@pytest.mark.parametrize(
    ("units", "exact", "warns"), [(3, False, False), (30, False, True), (30, True, False)]
)
def test_drift_is_warned_of_only_where_it_adds_much(units, exact, warns, eagerly, tmp_path):
    changes = in_bfloat16(units, exact)
    result = in_process.train("revnet_digits", tmp_path, changes, "--mode=train")
    assert ("Set `exact: true`" in result.succeeded().out) == warns


def test_freeze_backbone_trains_only_the_head(digits_run, tmp_path):
    changes = {**tiny.digits(), "task.freeze_backbone": True, "task.init_checkpoint": digits_run}
    in_process.train("revnet_digits", tmp_path, changes, "--mode=train").succeeded()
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
    in_process.train(
        "revnet_fashion_mnist", tmp_path / "run", {**tiny.digits(2), **paths}
    ).succeeded()
    assert commands.metrics(tmp_path / "run")["examples"] == 13


def test_model_gardens_own_trainer_loads_the_plugin(tmp_path):
    changes = {**tiny.digits(), f"{tiny.REVNET}.exact": True}
    flags = ("--mode=train_and_eval", "--gin_params=import official_revnet.registry_imports")
    stock = {"program": "official.vision.train"}
    commands.train("revnet_digits", tmp_path, changes, *flags, **stock).succeeded()
    assert "accuracy" in summaries(tmp_path / "validation")

    result = in_process.train("revnet_digits", tmp_path, changes, "--mode=eval").succeeded()
    assert "Finished at step 4" in result.out


def test_the_description_names_the_experiment_and_classes(photo_run, photo_data):
    description = json.loads((photo_run / "revnet.json").read_text())
    assert description.pop("held_out")["seed"] == 0
    assert description == {
        "format": 1,
        "experiment": "revnet_imagenet",
        "class_names": ["blue", "green", "red"],
        "trained_in": str(photo_run),
        "data_checksum": manifest.read(photo_data).checksum,
        "size_limit": {"height": 111, "width": 111, "covers": True},
        "mean_image": None,
        "pixels": None,
    }


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [(["train"], "Give a folder or an --experiment"), (["train", "--experimnet=x"], "experiment")],
)
def test_bad_flags(arguments, phrase):
    result = in_process.revnet(*arguments)
    assert result.status == 2
    assert phrase in result.err


def test_mixup_and_per_class_metrics_need_no_other_setting(photo_data, tmp_path):
    changes = {
        **tiny.photos(photo_data),
        "task.train_data.mixup_and_cutmix.prob": 1.0,
        "task.evaluation.report_per_class_precision_and_recall": True,
    }
    in_process.train("revnet_imagenet", tmp_path, changes).succeeded()
    metrics = commands.metrics(tmp_path)
    recalls = [metrics[f"recall_at_threshold_0.0/{label}"] for label in range(3)]
    assert np.mean(recalls) == pytest.approx(metrics["accuracy"])  # The classes are equally large.
    assert "precision_at_threshold_0.0/2" in metrics


@pytest.mark.parametrize(
    ("experiment", "run", "prefixes"),
    [
        ("retinanet_revnetfpn_coco", "retinanet_run", {"": ""}),
        ("maskrcnn_revnetfpn_coco", "maskrcnn_run", {"": "", "mask ": "mask_"}),
    ],
)
def test_per_category_metrics_average_to_the_overall_ones(
    experiment, run, prefixes, request, tmp_path
):
    run = shutil.copytree(request.getfixturevalue(run), tmp_path / "run")
    flags = (f"--config_file={run}/params.yaml", "--mode=eval")
    in_process.train(experiment, run, {"task.per_category_metrics": True}, *flags).succeeded()
    metrics = commands.metrics(run)
    for prefix, overall in prefixes.items():
        for name, figure in (
            ("Precision mAP ByCategory", "AP"),
            ("Precision mAP ByCategory@75IoU", "AP75"),
            ("Precision mAP ByCategory (small)", "APs"),
            ("Recall AR@1 ByCategory", "ARmax1"),
        ):
            values = [value for key, value in metrics.items() if key.startswith(f"{prefix}{name}/")]
            assert len(values) == 2
            assert np.mean(values) == pytest.approx(metrics[overall + figure], abs=1e-6)
