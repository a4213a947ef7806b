"""After any sequence of runs, signals and changed flags, the folder says what really ran."""

import dataclasses
import json
import random

import numpy as np
import pytest
import tensorflow as tf
import yaml
from official.modeling import optimization
from support import jobs

from official_revnet.garden.storage import checkpoints
from official_revnet.training import trainer

IMAGES = 24  # In the training split of `photo_data`.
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
    losses: dict = dataclasses.field(default_factory=dict)
    kernels: dict = dataclasses.field(default_factory=dict)


def in_order(tensors):
    return np.sort(np.concatenate([np.ravel(each) for each in tensors]))


@pytest.fixture
def witness(monkeypatch):
    seen = Witness()
    train, evaluate = trainer.Trainer.train, trainer.Trainer.evaluate

    def watched_train(self, num_steps):
        assert self.step == seen.step, "Steps were lost or trained twice."
        logs = train(self, num_steps)
        seen.batch = self.config.task.train_data.global_batch_size
        seen.images += (self.step - seen.step) * seen.batch
        seen.step, seen.rate = self.step, float(logs["learning_rate"])
        seen.planned_steps = self.config.trainer.train_steps
        seen.patience = self.config.trainer.get("patience")
        return logs

    def watched_evaluate(self, num_steps):
        logs = evaluate(self, num_steps)
        if self.step not in seen.losses:
            seen.losses[self.step] = float(logs["validation_loss"])
            kernels = (each for each in self.model.weights if "kernel" in each.name)
            seen.kernels[self.step] = in_order(kernels)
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
    if not seen.losses:
        assert not (run / "best/info.json").exists()
        return
    info = json.loads((run / "best/info.json").read_text())
    step = info["best_ckpt_global_step"]
    lowest = pytest.approx(min(seen.losses.values()), rel=1e-5)
    assert (info["validation_loss"], seen.losses[step]) == (lowest, lowest)
    saved = tf.train.load_checkpoint(str(run / "best"))
    keys = [key for key in saved.get_variable_to_shape_map() if "kernel/.ATTR" in key]
    np.testing.assert_array_equal(in_order(map(saved.get_tensor, keys)), seen.kernels[step])


def check_length(text, epochs, seen):
    """For a run that was not interrupted."""
    if "Stopping early" in text:
        best = min(seen.losses, key=seen.losses.get)
        assert sum(step > best for step in seen.losses) >= int(seen.patience or 1)
    elif "already finished" not in text:
        assert 0 <= seen.images - epochs * IMAGES < 2 * max(CHOICES["batch_size"])


@pytest.mark.parametrize("seed", range(3))
def test_the_folder_describes_what_ran(seed, witness, photo_data, tmp_path):
    draw = random.Random(seed)
    epochs = draw.choice(CHOICES["epochs"])
    flags = {"epochs": epochs, "batch_size": draw.choice(CHOICES["batch_size"]), "seed": seed}
    folder, changes = photo_data, {**jobs.SMALLEST, **BY_LOSS}
    for _ in range(5):
        before = witness.step
        stop_at = before + draw.randint(1, 5) if draw.random() < 0.5 else None
        print(f"{folder.name}: {flags}, stopping at {stop_at}")

        text = jobs.train(folder, changes, model_dir=tmp_path, stop_at=stop_at, **flags)

        print(text)
        if witness.step > before:
            epochs = flags.get("epochs", epochs)
        check_settings(tmp_path, witness)
        check_best(tmp_path, witness)
        if "Finished at" in text:
            check_length(text, epochs, witness)
        names = draw.sample(sorted(CHOICES), draw.randint(0, 2))
        flags = {name: draw.choice(CHOICES[name]) for name in names}
        folder, changes = draw.choice([photo_data, tmp_path]), {}
