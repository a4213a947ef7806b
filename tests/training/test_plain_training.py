"""`revnet train DIR`: seeds, patience, the best checkpoint, moved folders and `prepare --init`."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from PIL import Image
from support import commands, datasets, in_process, tiny

import official_revnet
from official_revnet.errors import InputError
from official_revnet.runs import checkpoints

TINY = {
    f"{tiny.REVNET}.filters": [8],
    f"{tiny.REVNET}.block_repeats": [1],
    f"{tiny.REVNET}.stochastic_depth_drop_rate": 0.2,
}
RED = datasets.noisy(datasets.COLOURS["red"], (80, 76), 99)


def train(folder, *flags, changes=None, **options):
    override = f"--params_override={commands.nested({**TINY, **(changes or {})})}"
    return in_process.revnet("train", folder, *flags, override, **options)


def kernels(checkpoint, part=""):
    reader = tf.train.load_checkpoint(str(checkpoint))
    names = sorted(x for x in reader.get_variable_to_shape_map() if "kernel/.ATTR" in x)
    return np.concatenate([reader.get_tensor(x).ravel() for x in names if x.startswith(part)])


def test_one_seed_gives_equal_runs(photo_data, tmp_path):
    for index, seed in enumerate((5, 5, 6)):
        tf_keras.utils.set_random_seed(index)  # Each run starts from a state of its own.
        flags = ("--epochs=3", "--mode=train", f"--seed={seed}", f"--model_dir={tmp_path}/{index}")
        train(photo_data, *flags).succeeded()
    first, same, other = (kernels(tmp_path / str(index)) for index in range(3))
    assert np.array_equal(first, same)
    assert not np.allclose(first, other)


def test_a_project_moves_and_its_copy_leaves_the_original_alone(photo_data, tmp_path):
    home = tmp_path / "home"
    shutil.copytree(photo_data, home / "data")
    text = train("data", "--epochs=10", "--batch_size=8", cwd=home).succeeded().out
    assert "warning" not in text
    assert checkpoints.steps_in(f"{home}/runs/data") == [6, 12, 18, 24, 30]
    assert all(f"6 examples at step {step} " in text for step in (6, 12, 18, 24, 30))
    assert np.ptp(Image.open(home / "runs/data/curves.png").convert("L")) > 200

    moved = home.rename(tmp_path / "moved")
    before = commands.snapshot(moved)
    copy = shutil.copytree(moved, tmp_path / "copy")
    text = in_process.revnet("train", copy / "runs/data", "--epochs=20").succeeded().out
    assert "Restored" in text
    assert commands.metrics(copy / "runs/data")["step"] == 60
    assert f"{copy}/data/train-" in (copy / "runs/data/params.yaml").read_text()
    assert commands.snapshot(moved) == before

    in_process.revnet("prepare", datasets.class_folders(tmp_path / "new", 4), home / "data")
    train(home / "data", cwd=moved).refused("runs/data holds a run on other data")


def test_patience_stops_a_run_which_then_serves_its_best(photo_data, tmp_path):
    """Here the highest loss counts as the best, so that the best is an early one."""
    run = tmp_path / "run"
    changes = {
        "trainer.best_checkpoint_eval_metric": "validation_loss",
        "trainer.best_checkpoint_metric_comp": "higher",
        "trainer.optimizer_config.ema": {"average_decay": 0.5},
    }
    flags = ("--epochs=100", "--batch_size=4", "--patience=2", "--seed=0", f"--model_dir={run}")
    text = train(photo_data, *flags, changes=changes).succeeded().out
    info = json.loads((run / "best/info.json").read_text())
    best, last = info["best_ckpt_global_step"], commands.metrics(run)["step"]
    assert last == best + 2 * 6 < 600
    assert f"no better score since step {best}" in text

    def score(which):
        return official_revnet.load(run, which).predict([RED], top_k=1)[0][0].score

    # The step's own checkpoint holds the averages beside the weights, and the best in their place.
    assert score(None) == score("best") == pytest.approx(score(best), abs=1e-6)
    assert score("last") != pytest.approx(score("best"), abs=1e-4)
    with pytest.raises(InputError, match=f"no checkpoint 7. Choose from: best, last, .*{last}"):
        score(7)
    assert "Stopping early" in in_process.revnet("train", run).succeeded().out
    assert commands.metrics(run)["step"] == last
    in_process.revnet("train", run, "--mode=train").refused("Patience needs evaluations")


def test_the_best_checkpoint_of_model_gardens_trainer_is_served_on_request(digits_copy):
    (digits_copy / "kept").mkdir()
    for file in digits_copy.glob("ckpt-2.*"):
        file.rename(digits_copy / "kept" / file.name.replace("ckpt-2", "best_ckpt-1"))
    params = digits_copy / "params.yaml"
    params.write_text(params.read_text().replace("export_subdir: ''", "export_subdir: kept"))
    for flags, name in (((), "ckpt-4"), (["--checkpoint=best"], "kept/best_ckpt-1")):
        out = digits_copy / f"{len(flags)}.onnx"
        assert (
            f"/{name} to" in in_process.revnet("export", digits_copy, out, *flags).succeeded().out
        )


def test_steps_that_disagree_with_the_schedule_are_warned_of(photo_data):
    result = train(photo_data, "--mode=train", changes={"trainer.train_steps": 0})
    assert "train_steps is 0, but the learning rate decays until step 200" in result.succeeded().out


def test_init_adopts_a_backbone_with_its_weights(photo_run, digits_run, tmp_path):
    source = datasets.voc(tmp_path / "source")
    in_process.revnet("prepare", source, tmp_path / "made", "--init", photo_run).succeeded()
    data, run = (tmp_path / "made").rename(tmp_path / "data"), tmp_path / "run"
    flags = ("--epochs=1", "--learning_rate=1e-9", "--mode=train", f"--model_dir={run}")
    lighter = commands.nested(tiny.TWO_LEVELS | tiny.OWN_NORMS | {"task.model.head.num_convs": 0})
    in_process.revnet("train", data, *flags, f"--params_override={lighter}").succeeded()
    saved = [np.sort(kernels(each, "backbone")) for each in (run, photo_run)]
    np.testing.assert_allclose(*saved, atol=1e-6)
    in_process.revnet("prepare", source, tmp_path / "b", "--init", digits_run).refused("three chan")
    assert not (tmp_path / "b").exists()


def test_a_folder_of_images_is_sent_to_prepare(tmp_path):
    result = in_process.revnet("train", datasets.class_folders(tmp_path, per_class=1))
    assert result.status == 2
    assert "first run `revnet prepare" in result.err
