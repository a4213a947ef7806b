"""After any sequence of runs, signals, changed flags and new data, the folder says what ran."""

import collections
import dataclasses
import json
import random
import shutil

import numpy as np
import pytest
import tensorflow as tf
import yaml
from official.modeling import optimization
from support import datasets, jobs

import official_revnet
from official_revnet.files import manifest
from official_revnet.runs import checkpoints
from official_revnet.training import trainer

IMAGES = 24  # In the training split.
SEED = 0
EVENTS = ("Saved step", "Extending", "already finished", "refused", "is now in")
BY_LOSS = {
    "trainer.best_checkpoint_eval_metric": "validation_loss",
    "trainer.best_checkpoint_metric_comp": "lower",
}
CHOICES = {
    "epochs": [2, 3, 5, 6],
    "batch_size": [4, 6, 8],
    "learning_rate": [0.003, 0.03, 0.3],
    "patience": [1, 2],
}


@dataclasses.dataclass
class Witness:
    """What the trainers did, as seen from inside them. It never reads the model directory."""

    step: int = 0
    images: int = 0
    batch: int = 0
    rate: float = 0.0
    planned_steps: int = 0
    patience: int | None = None
    # By the data's checksum, and then by step: the loss and the kernels of each evaluation.
    scored: dict = dataclasses.field(default_factory=lambda: collections.defaultdict(dict))
    checksum: int | None = None


def in_order(tensors):
    return np.sort(np.concatenate([np.ravel(each) for each in tensors]))


@pytest.fixture
def witness(monkeypatch):
    seen = Witness()
    train, evaluate = trainer.Trainer.train, trainer.Trainer.evaluate

    def watched_train(self, num_steps):
        assert self.step == seen.step, "Steps were lost or trained twice."
        logs = train(self, num_steps)
        seen.checksum = manifest.beside(self.config.task.train_data.input_path).checksum
        seen.batch = self.config.task.train_data.global_batch_size
        seen.images += (self.step - seen.step) * seen.batch
        seen.step, seen.rate = self.step, float(logs["learning_rate"])
        seen.planned_steps = self.config.trainer.train_steps
        seen.patience = self.config.trainer.get("patience")
        return logs

    def watched_evaluate(self, num_steps):
        logs = evaluate(self, num_steps)
        if manifest.beside(self.config.task.train_data.input_path).checksum == seen.checksum:
            kernels = in_order(each for each in self.model.weights if "kernel" in each.name)
            result = float(logs["validation_loss"]), kernels
            seen.scored[seen.checksum].setdefault(self.step, result)
        return logs

    monkeypatch.setattr(trainer.Trainer, "train", watched_train)
    monkeypatch.setattr(trainer.Trainer, "evaluate", watched_evaluate)
    return seen


def check_settings(run, seen):
    params = yaml.safe_load((run / "params.yaml").read_text())
    settings = optimization.OptimizationConfig(params["trainer"]["optimizer_config"])
    schedule = optimization.OptimizerFactory(settings).build_learning_rate()
    assert checkpoints.steps_in(str(run))[-1] == seen.step
    assert params["task"]["train_data"]["global_batch_size"] == seen.batch
    assert params["trainer"]["train_steps"] == seen.planned_steps
    assert params["trainer"].get("patience") == seen.patience
    assert float(schedule(tf.constant(seen.step))) == pytest.approx(seen.rate, rel=1e-5, abs=1e-9)


def check_best(run, seen):
    """The best checkpoint on each data set is still there, and no other is."""
    infos = {path.parent: json.loads(path.read_text()) for path in run.glob("**/best/info.json")}
    assert sorted(each["data_checksum"] for each in infos.values()) == sorted(seen.scored)
    for folder, info in infos.items():
        scored = seen.scored[info["data_checksum"]]
        loss, kernels = scored[info["best_ckpt_global_step"]]
        lowest = pytest.approx(min(each for each, _ in scored.values()), rel=1e-5)
        assert (info["validation_loss"], loss) == (lowest, lowest)
        assert (folder == run / "best") == (info["data_checksum"] == seen.checksum)
        saved = tf.train.load_checkpoint(str(folder))
        keys = [key for key in saved.get_variable_to_shape_map() if "kernel/.ATTR" in key]
        np.testing.assert_array_equal(in_order(map(saved.get_tensor, keys)), kernels)


def check_length(text, epochs, seen):
    """For a run that was not interrupted."""
    if "Stopping early" in text:
        scored = seen.scored[seen.checksum]
        best = min(scored, key=lambda step: scored[step][0])
        assert sum(step > best for step in scored) >= int(seen.patience or 1)
    elif "already finished" not in text:
        assert 0 <= seen.images - epochs * IMAGES < 2 * max(CHOICES["batch_size"])


def test_the_folder_describes_what_ran(witness, tmp_path):
    draw, run, data = random.Random(SEED), tmp_path / "run", tmp_path / "data"
    official_revnet.prepare(source := datasets.class_folders(tmp_path / "photos"), data)
    epochs, happened = min(CHOICES["epochs"]), set()
    flags = {"epochs": epochs, "batch_size": draw.choice(CHOICES["batch_size"]), "seed": 0}
    folder, changes = data, {**jobs.SMALLEST, **BY_LOSS}
    for turn in range(12):
        before = witness.step
        stop_at = before + draw.randint(1, 5) if draw.random() < 0.4 or not turn else None
        print(f"{folder.name}: {flags}, stopping at {stop_at}")
        if folder == run and manifest.read(data).checksum != witness.checksum:
            with pytest.raises(official_revnet.InputError, match="prepared again"):
                jobs.train(run, **flags)
            text = "refused"
        else:
            print(text := jobs.train(folder, changes, model_dir=run, stop_at=stop_at, **flags))

        if witness.step > before:
            epochs = flags.get("epochs", epochs)
        check_settings(run, witness)
        check_best(run, witness)
        if "Finished at" in text:
            check_length(text, epochs, witness)
        happened.update(each for each in EVENTS if each in text)

        if draw.random() < 0.25:
            shutil.rmtree(data)
            official_revnet.prepare(source, data, seed=turn + 1)
        names = draw.sample(sorted(CHOICES), draw.randint(0, 2))
        flags = {name: draw.choice(CHOICES[name]) for name in names}
        flags |= {"epochs": epochs + flags["epochs"]} if "epochs" in flags else {}
        folder, changes = draw.choice([data, run]), {}
    assert happened == {*EVENTS}, "The seed no longer draws every kind of rerun."
