"""Scores are scikit-learn's, and every route uses the threshold that validation has fitted."""

import csv
import io
import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
import yaml
from official.core import task_factory
from sklearn import metrics
from support import commands, datasets, jobs, prepared, tiny
from support.datasets import put

import official_revnet
from official_revnet import batches
from official_revnet.config import loading, plain_flags
from official_revnet.files import manifest
from official_revnet.training import progress
from tasks import run_onnx

SIZE = (24, 24)


def rare_marks(root):
    """One image in eight is redder, but the two classes overlap."""
    rows, random = ["patient,image,label"], np.random.default_rng(0)
    for n in range(160):
        red = round(110 + 25 * (n % 8 == 0) + 12 * random.normal())
        put(root / f"{n}.png", datasets.noisy((red, 110, 110), SIZE, n))
        rows.append(f"p{n // 2},{n}.png,{'=marked' if n % 8 == 0 else '=clean'}")
    put(root / "labels.csv", "\n".join(rows))


def colour_mixes(root):
    rows = ["image,labels"]
    for n in range(64):
        has = n % 2, n // 2 % 2, n % 9 == 0
        put(root / f"{n}.png", datasets.noisy(tuple(60 + 120 * x for x in has), SIZE, n))
        rows.append(f"{n}.png," + "|".join(np.compress(has, ["red", "green", "blue"])))
    put(root / "labels.csv", "\n".join(rows))


@pytest.fixture(params=[rare_marks, colour_mixes])
def trained(request, once):
    name, source = request.param.__name__, once(request.param.__name__, request.param)
    data = once(f"{name}_data", lambda out: official_revnet.prepare(source, out, folds=3, fold=1))
    changes = jobs.SMALLEST | tiny.steps(60, rate=0.05)
    return (
        source,
        data,
        once(f"{name}_run", lambda out: jobs.train(data, changes, model_dir=out, seed=0)),
    )


def read_table(folder, names):
    with (folder / "scores.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    true, guessed = (
        np.array([[x in row[key].lstrip("'").split("|") for x in names] for row in rows])
        for key in ("truth", "predicted")
    )
    assert not any(cell.startswith("=") for row in rows for cell in row.values())
    return (
        rows,
        true,
        guessed,
        np.array([[float(row[f"score {x}"]) for x in names] for row in rows]),
    )


def assert_scikit_learn_agrees(scores, folder, has_several=False):
    names = [each["name"] for each in scores["classes"]]
    rows, true, guessed, probabilities = read_table(folder, names)
    columns = (
        [*zip(true.T, guessed.T, strict=True)]
        if has_several
        else [(true.argmax(1), guessed.argmax(1))]
    )
    expected = {
        "examples": len(rows),
        "accuracy": metrics.accuracy_score(true, guessed),
        "balanced_accuracy": np.mean([metrics.balanced_accuracy_score(*x) for x in columns]),
        "auc": metrics.roc_auc_score(true, probabilities),
        "f1": metrics.f1_score(true, guessed, average="macro"),
        "average_precision": metrics.average_precision_score(true, probabilities),
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    by_class = {
        "f1": metrics.f1_score(true, guessed, average=None),
        "recall": metrics.recall_score(true, guessed, average=None),
        "precision": metrics.precision_score(true, guessed, average=None, zero_division=0),
        "auc": metrics.roc_auc_score(true, probabilities, average=None),
        "average_precision": metrics.average_precision_score(true, probabilities, average=None),
    }
    for name, values in by_class.items():
        assert [each[name] for each in scores["classes"]] == pytest.approx(values)
    assert (folder / "curves.png").is_file()


def assert_training_agrees(scores, run):
    reported = commands.metrics(run)
    by_class = {
        f"{x}/{row['label']}": row[x]
        for row in scores["classes"]
        for x in ("f1", "average_precision")
    }
    names = [x for x in scores if x.startswith(("acc", "bal", "auc", "f1", "threshold"))]
    assert len(names) >= 11
    expected = by_class | {name: scores[name] for name in names}
    assert {name: reported[name] for name in expected} == pytest.approx(expected, abs=1e-4)


def test_scores_are_scikit_learns_and_trainings(trained, tmp_path):
    source, data, run = trained
    for images in (data, source):
        scores = official_revnet.evaluate(run, images, output_dir=tmp_path)
        assert_scikit_learn_agrees(scores, tmp_path, has_several="mixes" in source.name)
        assert_training_agrees(scores, run)
    assert scores["auc_low"] < scores["auc"] <= scores["auc_high"]
    assert min(scores["auc"], scores["balanced_accuracy"]) > 0.8


def test_three_classes_too(photo_run, photo_data, tmp_path):
    scores = official_revnet.evaluate(photo_run, photo_data, output_dir=tmp_path)
    assert_scikit_learn_agrees(scores, tmp_path)
    assert_training_agrees(scores, photo_run)
    assert "threshold" not in scores


def test_every_route_uses_the_stored_threshold_unless_one_is_given(trained, tmp_path, revnet):
    source, _, run = trained
    run = shutil.copytree(run, tmp_path / "run")
    scores = official_revnet.evaluate(run, source, output_dir=tmp_path)
    names, has_several = [each["name"] for each in scores["classes"]], "mixes" in source.name
    paths = [source / row["image"] for row in read_table(tmp_path, names)[0]]
    found = official_revnet.load(run).predict(paths, threshold=0)
    probabilities = np.array(
        [[x.score for x in sorted(each, key=lambda x: x.label)] for each in found]
    )
    # One that decides otherwise than 0.5 does.
    threshold = float(np.mean(np.sort(probabilities[:, 1])[2:4]))
    info = json.loads((run / "best/info.json").read_text())
    (run / "best/info.json").write_text(json.dumps(info | {"threshold": threshold}))
    official_revnet.export(run, export := tmp_path / "a.onnx")

    def expected(least, probabilities=probabilities):
        if has_several:
            return [set(np.compress(each >= least, names)) for each in probabilities]
        return [{names[int(each[1] >= least)]} for each in probabilities]

    assert expected(threshold) != expected(0.5)
    model = official_revnet.load(export)
    for given, least in ((None, threshold), (0.5, 0.5)):
        assert [{x.name for x in each} for each in model.predict(paths, 1, given)] == expected(
            least
        )
    printed = json.loads(revnet("predict", run, *paths, "--json", "--top_k=1").succeeded().out)
    assert [{x["name"] for x in each["predictions"]} for each in printed] == expected(threshold)
    assert official_revnet.evaluate(export, source, output_dir=tmp_path)["threshold"] == threshold
    _, _, guessed, tabled = read_table(tmp_path, names)
    assert [set(np.compress(x, names)) for x in guessed] == expected(threshold, tabled)
    network, facts = run_onnx.open_onnx(str(export))
    assert facts["threshold"] == model.threshold == threshold
    by_script = run_onnx.predict(network, facts, str(paths[0]))
    assert [by_script[x] for x in names] == pytest.approx(probabilities[0], abs=1e-4)
    assert official_revnet.load(run, "last").threshold == scores["threshold"]


def test_a_rare_class_counts_as_much_in_the_loss(trained):
    source, data, _ = trained
    config = loading.load(
        "revnet_imagenet", [str(data / "experiment.yaml")], "task.losses.label_smoothing=0"
    )
    task, count = task_factory.get_task(config.task), config.task.model.num_classes
    labels = [
        x.labels if "mixes" in source.name else [x.label] for x in prepared.written(data, "train")
    ]
    truth = tf.cast(np.array([np.isin(range(count), x) for x in labels]), tf.float32)
    # With balanced classes, an even guess is the best that ignores the image.
    bias = tf.Variable(tf.zeros(count))
    with tf.GradientTape() as tape:
        loss = task.build_losses(truth, bias + 0 * truth)
    assert np.abs(tape.gradient(loss, bias)).max() < 0.04


def test_several_labels_in_tiles(short_resnet, once, tmp_path):
    source = once("colour_mixes", colour_mixes)
    data = official_revnet.prepare(
        source, tmp_path / "data", tile_size=330, pretrained=short_resnet
    )
    jobs.train(data, tiny.steps(30, rate=0.01), model_dir=tmp_path / "run", seed=0)
    scores = official_revnet.evaluate(tmp_path / "run", source, output_dir=tmp_path)
    assert_training_agrees(scores, tmp_path / "run")
    assert scores["auc"] > 0.7


def test_a_detectors_threshold_gives_the_best_f1(tiled_retinanet, exported, tmp_path):
    _, data, run = tiled_retinanet
    export = exported(run, "a.onnx")
    fitted = official_revnet.evaluate(export, data, output_dir=tmp_path)
    with (tmp_path / "scores.csv").open() as file:
        found, missed, false = np.sum(
            [[int(x[key]) for key in ("found", "missed", "false")] for x in csv.DictReader(file)], 0
        )
    assert fitted["f1"] == pytest.approx(2 * found / (2 * found + missed + false))
    assert fitted["threshold"] == commands.metrics(run)["threshold"]
    others = [
        official_revnet.evaluate(export, data, threshold=x, output_dir=tmp_path)["f1"]
        for x in (0.1, 0.5, 0.9)
    ]
    assert min(others) < max(others) <= fitted["f1"]


def test_validation_does_not_swamp_a_short_run(tiled_retinanet):
    data = tiled_retinanet.data
    steps = yaml.safe_load((data / "experiment.yaml").read_text())["trainer"]
    assert steps["train_steps"] // steps["validation_interval"] == 5
    assert manifest.read(data).validation_inputs == 2 * 24
    for epochs, evaluations in ((0.5, 1), (2, 2), (6, 5)):
        config = loading.load("retinanet_revnetfpn_coco", [str(data / "experiment.yaml")])
        plain_flags.apply(config, plain_flags.PlainFlags(epochs=epochs), ())
        own = config.trainer
        assert np.ceil(own.train_steps / own.validation_interval) == evaluations
        assert evaluations == 1 or own.validation_interval >= 4 * batches.steps_for_validation(
            48, 8
        )


def test_the_time_left_counts_the_validations(monkeypatch):
    clock, out = [0.0], io.StringIO()
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])
    display = progress.Progress(out)
    display.start(0, 100, 8)
    display.expect_validations(50, cost_in_steps=10)

    def left_at(step):
        clock[0] += 40
        display.update(step, 1.0)
        return out.getvalue().split(" | ")[-1].strip()

    left_at(1)
    assert left_at(41) == "01:19 left"  # 59 steps of a second, and two of ten.
    display.validating(0)
    clock[0] += 60
    display.validated()
    assert left_at(51) == "01:49 left"
    display.stop()


def test_scoring_other_records_fits_no_threshold_on_them(trained, tmp_path):
    _, data, run = trained
    stored, run = commands.metrics(run)["threshold"], shutil.copytree(run, tmp_path / "run")
    other = {"task.validation_data.input_path": str(data / "train-*.tfrecord")}
    scores = official_revnet.train(run, mode="eval", params_override=other | jobs.ONE_DEVICE)
    assert scores["examples"] == manifest.read(data).images["train"]
    assert scores["threshold"] == official_revnet.load(run, "last").threshold == stored
