"""No command deletes a best checkpoint, unless for one that is as good by the same measure."""

import json
import shutil

import pytest
from support import commands, datasets, jobs

import official_revnet
from official_revnet.errors import InputError


@pytest.fixture
def trained(once, tmp_path):
    """Returns prepared data, and a finished run on it."""

    def make(folder):
        datasets.class_folders(folder / "photos")
        data = official_revnet.prepare(folder / "photos", folder / "my data")
        jobs.train(data, jobs.SMALLEST, model_dir=folder / "run", epochs=2)

    original = once("best_is_kept", make)
    shutil.copytree(original, tmp_path, dirs_exist_ok=True)
    for path in [
        *tmp_path.rglob("*.yaml"),
        *tmp_path.rglob("*.json"),
        *tmp_path.rglob("checkpoint"),
    ]:
        path.write_text(path.read_text().replace(str(original), str(tmp_path)))
    return tmp_path / "my data", tmp_path / "run"


def prepare_again(data):
    shutil.rmtree(data)
    official_revnet.prepare(data.parent / "photos", data, seed=1)


def best_of(run):
    return {path.name: path.read_bytes() for path in (run / "best").glob("best_ckpt*")}


def scores_of(run, photo):
    return {each.name: each.score for each in official_revnet.load(run).predict(photo)[0]}


def test_naming_a_run_whose_data_was_prepared_again_is_refused(trained):
    data, run = trained
    prepare_again(data)
    before = commands.snapshot(run)
    by_experiment = {"experiment": "revnet_imagenet", "model_dir": run}
    for folder, flags in (run, {}), (run, {"epochs": 4}), (None, by_experiment):
        with pytest.raises(InputError, match=f"prepared again.*`revnet train '{data}'`"):
            jobs.train(folder, **flags)
    assert commands.snapshot(run) == before


def test_going_on_with_new_data_keeps_the_old_best_as_a_model_of_its_own(trained):
    data, run = trained
    photo, best = next(data.parent.glob("photos/*/*")), best_of(run)
    expected = scores_of(run, photo)
    prepare_again(data)

    assert "already finished" in jobs.train(data, model_dir=run)
    assert best_of(run) == best
    text = jobs.train(data, model_dir=run, epochs=4)

    assert "data_checksum" in text
    assert f"now in {run}/earlier-1" in text
    assert best_of(run / "earlier-1") == best != best_of(run)
    assert scores_of(run / "earlier-1", photo) == expected
    assert [path.name for path in run.glob("earlier-*")] == ["earlier-1"]


@pytest.mark.parametrize(
    "changes",
    [
        {"task.model.input_size": [24, 24, 3]},
        {"trainer.best_checkpoint_eval_metric": "top_2_accuracy", "task.evaluation.top_k": 2},
        None,
    ],
    ids=["another size", "another score", "a lost score"],
)
def test_a_best_that_cannot_be_compared_is_set_aside(changes, trained):
    _, run = trained
    best = best_of(run)
    if changes is None:
        (run / "best/info.json").write_text("{}")
    jobs.train(run, changes, epochs=3)
    assert best_of(run / "earlier-1") == best
    assert best_of(run)


def test_scoring_on_other_records_leaves_the_best_alone(trained):
    """Without a manifest, nothing but the path says that the records are others."""
    data, run = trained
    (data / "prepared.json").unlink()
    description = json.loads((run / "revnet.json").read_text())
    (run / "revnet.json").write_text(json.dumps(description | {"data_checksum": None}))
    info = json.loads((run / "best/info.json").read_text())
    del info["data_checksum"]
    (run / "best/info.json").write_text(json.dumps(info | {"balanced_skill": -9.0}))
    before = commands.snapshot(run / "best")

    jobs.train(run, {"task.validation_data.input_path": f"{data}/train-*"}, mode="eval")

    assert commands.metrics(run)["examples"] == 24
    assert commands.snapshot(run / "best") == before
