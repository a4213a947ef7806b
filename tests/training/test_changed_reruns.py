"""A run is what its folder says, whatever flags a rerun adds or leaves out."""

import json
import re
import shutil

import pytest
import yaml
from support import commands, datasets, jobs, tiny

import official_revnet
from official_revnet.runs import checkpoints

IMAGES = 24  # In the training split of `photo_data`.
# With a rate near zero too, nothing is learned, and no later score improves on the first.
NO_GAIN = {
    "trainer.best_checkpoint_eval_metric": "accuracy",
    "task.model.norm_activation.norm_momentum": 1.0,
}


def stored(run):
    return yaml.safe_load((run / "params.yaml").read_text())


def peak_rate(run):
    schedule = stored(run)["trainer"]["optimizer_config"]["learning_rate"]
    return schedule[schedule["type"]]["initial_learning_rate"]


def last_step(run):
    return checkpoints.steps_in(str(run))[-1]


def description(run):
    """The files that say what the run is, without its logs and summaries."""
    names = ("params.yaml", "revnet.json", "history.json", "best/info.json")
    return {name: (run / name).read_text() for name in names}


@pytest.fixture(scope="module")
def originals(once, photo_data):
    """Five epochs in batches of 4: one run that has finished, and one stopped after two."""

    def make(folder):
        flags = {"epochs": 5, "batch_size": 4, "learning_rate": 0.011, "seed": 0}
        jobs.train(photo_data, jobs.SMALLEST, model_dir=folder / "stopped", stop_at=12, **flags)
        shutil.copytree(folder / "stopped", folder / "finished")
        jobs.train(photo_data, model_dir=folder / "finished")

    return once("changed_reruns", make)


@pytest.fixture
def stopped(originals, tmp_path):
    return shutil.copytree(originals / "stopped", tmp_path / "run")


@pytest.fixture
def finished(originals, tmp_path):
    return shutil.copytree(originals / "finished", tmp_path / "run")


def test_a_bare_rerun_goes_on_with_the_stored_settings(originals):
    before, after = originals / "stopped", originals / "finished"
    assert (last_step(before), last_step(after)) == (12, 30)
    assert stored(after) == stored(before)
    assert peak_rate(after) == pytest.approx(0.011)


def test_a_finished_run_keeps_its_settings(finished, photo_data):
    before = description(finished)

    assert "already finished, at step 30" in jobs.train(photo_data, model_dir=finished)
    assert description(finished) == before

    text = jobs.train(finished, learning_rate=0.5)
    assert re.search(r"Not taken over:\n.*initial_learning_rate: 0.011 -> 0.5", text)
    assert description(finished) == before


@pytest.mark.parametrize("flags", [{}, {"epochs": 5}], ids=["alone", "with_the_same_epochs"])
def test_a_new_batch_size_keeps_the_epochs(flags, stopped, photo_data):
    text = jobs.train(photo_data, model_dir=stopped, batch_size=8, **flags)

    assert 12 * 4 + (last_step(stopped) - 12) * 8 == 5 * IMAGES
    assert "global_batch_size: 4 -> 8" in text
    (change,) = json.loads((stopped / "history.json").read_text())["changes"]
    assert change["step"] == 12
    assert change["settings"]["task.train_data.global_batch_size"] == [4, 8]
    if not flags:
        assert "learning rate" not in text  # The schedule goes on from where it was.


def test_extending_says_that_the_rate_rises_again(finished):
    text = jobs.train(finished, epochs=10)

    assert "Extending the run from step 30" in text
    assert float(re.search(r"rises again at step 30, from 0 to ([\d.]+)\.\n", text)[1]) > 0.004
    assert last_step(finished) == stored(finished)["trainer"]["train_steps"] == 60
    assert peak_rate(finished) == pytest.approx(0.011)


def test_a_config_file_counts_only_where_it_says_something_new(stopped, photo_data, tmp_path):
    data = shutil.copytree(photo_data, tmp_path / "data")
    settings = yaml.safe_load((data / "experiment.yaml").read_text())
    settings["task"].setdefault("losses", {})["label_smoothing"] = 0.25
    (data / "experiment.yaml").write_text(yaml.safe_dump(settings))

    text = jobs.train(data, model_dir=stopped)

    assert re.findall(r"^  (\S+): .* -> ", text, re.M) == ["task.losses.label_smoothing"]
    assert stored(stopped)["task"]["losses"]["label_smoothing"] == 0.25
    assert (last_step(stopped), peak_rate(stopped)) == (30, pytest.approx(0.011))


def test_a_rerun_that_fails_before_it_saves_changes_nothing(stopped):
    before = description(stopped)
    with pytest.raises(official_revnet.InputError, match="diverged"):
        jobs.train(stopped, {"task.losses.loss_weight": 100.0}, learning_rate=3e38, mode="train")
    assert description(stopped) == before


def test_a_signal_at_an_evaluation_costs_no_patience(photo_data, tmp_path):
    """The first of the scores is never bettered, so the run has three evaluations."""
    flags = {"epochs": 20, "batch_size": 4, "patience": 2, "learning_rate": 1e-12}
    changes = {**jobs.SMALLEST, **NO_GAIN}

    first = jobs.train(photo_data, changes, model_dir=tmp_path, stop_at=12, **flags)
    second = jobs.train(tmp_path)

    scored = re.findall(r"evaluation of 6 examples at step (\d+)", first + second)
    assert "Saved step 12" in first
    assert scored == ["6", "12", "18"]
    assert "Stopping early: no better score since step 6" in second


def test_an_empty_best_folder_is_not_trusted(finished, caplog):
    info = json.loads((finished / "best/info.json").read_text())
    (finished / "best/info.json").write_text(json.dumps(info | {"accuracy": 2.0}))
    for file in (finished / "best").glob("best_ckpt*"):
        file.unlink()
    official_revnet.load(finished)
    assert "no best checkpoint. Using the last" in caplog.text

    assert "has lost its checkpoint" in jobs.train(finished, epochs=6)

    info = json.loads((finished / "best/info.json").read_text())
    assert info["accuracy"] <= 1
    assert checkpoints.is_whole(f"{finished}/best/best_ckpt-{info['best_ckpt_global_step']}")


def test_the_best_of_an_earlier_run_in_the_folder_is_set_aside(finished, photo_data):
    info = json.loads((finished / "best/info.json").read_text())
    (finished / "best/info.json").write_text(json.dumps(info | {"accuracy": 2.0}))
    earlier = {path.name: data for path, data in commands.snapshot(finished / "best").items()}
    for file in [*finished.glob("ckpt-*"), finished / "checkpoint"]:
        file.unlink()

    changes = {**jobs.SMALLEST, f"{tiny.REVNET}.filters": [16]}
    text = jobs.train(photo_data, changes, model_dir=finished, epochs=1, batch_size=12)

    assert f"now in {finished}/earlier-1" in text
    assert json.loads((finished / "best/info.json").read_text())["best_ckpt_global_step"] <= 2
    kept = commands.snapshot(finished / "earlier-1/best")
    assert {path.name: data for path, data in kept.items()} == earlier


def test_a_test_split_that_chose_the_best_checkpoint_is_called_flattering(tmp_path):
    for split, count in (("train", 1), ("test", 2)):
        datasets.class_folders(tmp_path / "source" / split, count, size=(20 + count, 20))
    official_revnet.prepare(tmp_path / "source", tmp_path / "data")

    text = jobs.train(tmp_path / "data", jobs.SMALLEST, model_dir=tmp_path / "run", epochs=1)

    assert "The test split both chose the best checkpoint and scored it" in text
