"""A run must not die, lie or lose work."""

import os
import re
import shutil
import signal

import numpy as np
import pytest
import tensorflow as tf
from support import commands, datasets, in_process, tiny

from official_revnet.runs import checkpoints

pytestmark = pytest.mark.usefixtures("with_op_stacks")

ENDLESS = tiny.digits(10**6, loop=10**6)


def kept_files(folder):
    return {path: data for path, data in commands.snapshot(folder).items() if "ckpt" in path.name}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_within_a_long_loop_saves_and_says_how_to_resume(number, tmp_path):
    run = commands.start_training("revnet_digits", tmp_path, ENDLESS).wait_for("| loss")
    result = run.signal(number).finish(timeout=60)

    assert result.status == 128 + number
    step = int(re.search(r"Saved step (\d+) .* same command to resume", result.out)[1])
    assert checkpoints.steps_in(str(tmp_path)) == [step]
    resumed = in_process.train("revnet_digits", tmp_path, tiny.digits(step + 1)).succeeded()
    assert f"Restored {tmp_path}/ckpt-{step}" in resumed.out
    assert commands.metrics(tmp_path)["step"] == step + 1


def test_two_runs_in_one_directory(tmp_path):
    first = commands.start_training("revnet_digits", tmp_path, ENDLESS).wait_for("| loss")
    try:
        in_process.train("revnet_digits", tmp_path, ENDLESS).refused("Another run is training")
        assert first.process.is_alive()
    finally:
        first.finish(timeout=0)


def cut_short(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize(
    ("name", "damage", "step"),
    [
        ("ckpt-4.data-00000-of-00001", cut_short, 2),
        ("ckpt-4.index", lambda path: path.unlink(), 2),
        ("checkpoint", lambda path: path.write_text(""), 4),
    ],
)
def test_resumes_from_the_newest_whole_checkpoint(name, damage, step, digits_copy):
    damage(digits_copy / name)
    changes = {**tiny.digits(6), "trainer.max_to_keep": 2}

    result = in_process.train("revnet_digits", digits_copy, changes, "--mode=train").succeeded()

    assert re.search(rf"warning: .*\nRestored {digits_copy}/ckpt-{step}", result.out)
    assert checkpoints.steps_in(str(digits_copy)) == [4, 6]
    assert checkpoints.is_whole(f"{digits_copy}/ckpt-4")
    assert tf.train.latest_checkpoint(digits_copy) == f"{digits_copy}/ckpt-6"


def test_does_not_start_again_over_damaged_checkpoints(digits_copy):
    for path in digits_copy.glob("*.index"):
        cut_short(path)
    in_process.train("revnet_digits", digits_copy, tiny.digits(6)).refused("Every checkpoint")


@pytest.mark.parametrize(
    ("key", "value"),
    [("task.model.norm_activation.activation", "swish"), (f"{tiny.REVNET}.filters", [16])],
)
def test_another_network_is_refused_and_nothing_is_touched(key, value, digits_copy):
    before = commands.snapshot(digits_copy)
    result = in_process.train("revnet_digits", digits_copy, {**tiny.digits(6), key: value})
    result.refused("another network", key, f"{value} here")
    assert commands.snapshot(digits_copy) == before


def test_a_new_constant_rate_takes_effect_and_backprop_may_change(digits_copy):
    def stored(name):
        return tf.train.load_variable(
            str(digits_copy), f"optimizer/{name}/.ATTRIBUTES/VARIABLE_VALUE"
        )

    for count, rate, backprop in ((6, 0.25, "store"), (8, 0.125, "recompute")):
        changes = {**tiny.digits(count), **tiny.constant_rate(rate)}
        del changes["trainer.optimizer_config.warmup.linear.warmup_steps"]
        changes |= {
            f"{tiny.REVNET}.backprop": backprop,
            "trainer.optimizer_config.optimizer.sgd.momentum": rate,
        }
        in_process.train("revnet_digits", digits_copy, changes, "--mode=train").succeeded()
        assert (stored("learning_rate"), stored("momentum"), stored("iter")) == (rate, rate, count)


def test_eval_without_a_checkpoint(tmp_path):
    result = in_process.train("revnet_digits", tmp_path / "run", tiny.digits(), "--mode=eval")
    result.refused("no checkpoint to evaluate")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("count", "what"), [(20, "the loss is"), (5, "is not finite")])
def test_divergence_is_never_saved(count, what, digits_copy):
    """In a single step the loss, which is computed first, is still finite."""
    before = kept_files(digits_copy)
    changes = {**tiny.digits(count, loop=20), "task.losses.loss_weight": 100.0}
    changes |= {f"{tiny.SCHEDULE}.cosine.initial_learning_rate": 3e38}
    result = in_process.train("revnet_digits", digits_copy, changes, "--mode=train")
    result.refused("diverged", what, "Lower the learning rate")
    assert kept_files(digits_copy) == before


def with_a_huge_image(data, folder):
    huge = tf.io.encode_jpeg(tf.zeros([6000, 6000, 3], tf.uint8)).numpy()

    def enlarge(features):
        features["image/encoded"].bytes_list.value[:] = [huge]

    datasets.rewrite_record(shutil.copytree(data, folder) / "val-00000.tfrecord", 0, enlarge)
    return folder


def test_out_of_memory(digits_run, photo_data, tmp_path):
    """oneDNN's kernels abort the process, where others raise an error.

    The three runs go side by side, since the allocator sleeps for ten seconds before it gives up.
    """
    capped = {"TF_CPU_BFC_MEM_LIMIT_IN_MB": "64"}
    changes = {**tiny.digits(6), "task.train_data.global_batch_size": 20_000}
    in_the_step = {}
    for onednn in "01":
        run = shutil.copytree(digits_run, tmp_path / onednn)
        env = capped | {"TF_ENABLE_ONEDNN_OPTS": onednn}
        is_new = onednn != os.environ["TF_ENABLE_ONEDNN_OPTS"]
        before = kept_files(run)
        command = commands.start_training("revnet_digits", run, changes, env=env, fresh=is_new)
        in_the_step[run] = command, before
    photos = tiny.photos(with_a_huge_image(photo_data, tmp_path / "data"))

    in_the_pipeline = commands.train("revnet_imagenet", tmp_path / "run", photos, env=capped)

    in_the_pipeline.refused("Out of memory while reading", "shuffle_buffer_size")
    assert "record" not in in_the_pipeline.err
    for run, (command, before) in in_the_step.items():
        result = command.finish()
        assert result.status != 0
        assert re.fullmatch(r"error: .*Out of memory.*intact.*\n", result.err)
        assert kept_files(run) == before


def test_no_room_for_a_checkpoint(tmp_path):
    changes = {**tiny.digits(2), f"{tiny.REVNET}.filters": [192]}
    in_process.train("revnet_digits", tmp_path, changes, "--mode=train").succeeded()
    before = kept_files(tmp_path)
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))"

    result = commands.train(
        "revnet_digits", tmp_path, {**changes, "trainer.train_steps": 4}, setup=limit
    )

    result.refused("Cannot write", "intact")
    assert before.items() <= commands.snapshot(tmp_path).items()
    assert checkpoints.newest_step(str(tmp_path), print) == 2


def set_label(value):
    def change(features):
        features["image/class/label"].int64_list.value[:] = [value]

    return change


def spoil_image(features):
    features["image/encoded"].bytes_list.value[:] = [b"not an image"]


@pytest.mark.parametrize(
    ("split", "change", "phrase"),
    [
        ("train", set_label(3), "the label 3, outside 0 to 2"),
        ("val", set_label(-1), "the label -1"),
        ("train", lambda features: features.pop("image/class/label"), "without image/class/label"),
        ("val", spoil_image, "cannot be decoded"),
    ],
)
def test_a_bad_record_is_named_before_training(split, change, phrase, photo_data, tmp_path):
    data = shutil.copytree(photo_data, tmp_path / "data")
    file = data / f"{split}-00000.tfrecord"
    datasets.rewrite_record(file, 4, change)
    result = in_process.train("revnet_imagenet", tmp_path / "run", tiny.photos(data))
    result.refused(f"{file}, record 5", phrase)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("split", "copies"), [("train", 11), ("val", 350)])
def test_a_fault_deep_in_a_file_is_named_when_reached(split, copies, photo_data, tmp_path):
    data = shutil.copytree(photo_data, tmp_path / "data")
    file = data / f"{split}-00000.tfrecord"
    file.write_bytes((file.read_bytes() * copies)[:-10])
    changes = {**tiny.photos(data, count=20), **tiny.records(data, batch=32)}

    result = in_process.train("revnet_imagenet", tmp_path / "run", changes)

    result.refused(f"{file}, record {copies * (24 if split == 'train' else 6)}", "cut short")
    assert checkpoints.steps_in(str(tmp_path / "run")) == ([20] if split == "val" else [])


def test_a_validation_path_that_matches_nothing(photo_data, tmp_path):
    changes = {**tiny.photos(photo_data), "task.validation_data.input_path": f"{tmp_path}/none-*"}
    result = in_process.train("revnet_imagenet", tmp_path / "run", changes)
    result.refused("task.validation_data.input_path", "none-*", "revnet prepare")
    assert not (tmp_path / "run").exists()


def test_a_stock_experiment_scores_a_validation_set_smaller_than_a_batch(photo_data, tmp_path):
    changes = {**tiny.photos(photo_data), "task.model.backbone.type": "revnet"}
    changes["task.validation_data.global_batch_size"] = 64
    in_process.train("resnet_imagenet", tmp_path, changes).succeeded()
    metrics = commands.metrics(tmp_path)
    assert metrics["examples"] == 6
    assert np.isfinite(metrics["validation_loss"])
