"""Several replicas in one process, and two workers on this machine."""

import contextlib
import json
import signal
import socket

import pytest
import tensorflow as tf
from support import commands, compare, in_process, tiny

from official_revnet.runs import checkpoints


def start_workers(model_dir, changes, *flags, experiment="revnet_digits", own_flags=((), ())):
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2)]
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in servers]}
    changes = {**changes, "runtime.distribution_strategy": "multi_worker_mirrored"}
    return [
        commands.start_training(
            experiment,
            model_dir,
            changes,
            *flags,
            *own_flags[i],
            env={
                "TF_CONFIG": json.dumps(
                    {"cluster": cluster, "task": {"type": "worker", "index": i}}
                )
            },
        )
        for i in range(2)
    ]


def saved_state(model_dir):
    reader = tf.train.load_checkpoint(str(model_dir))
    names = sorted(name for name in reader.get_variable_to_shape_map() if "with_weights" in name)
    return [reader.get_tensor(name) for name in names]


def test_one_synchronized_step_is_the_same_on_every_strategy(photo_data, tmp_path):
    """A batch is all the data. The momentum then holds the gradients, L2 term included."""
    changes = {
        **tiny.photos(photo_data, count=1),
        **tiny.records(photo_data, batch=24),
        f"{tiny.REVNET}.block_repeats": [2],
        "task.model.norm_activation.use_sync_bn": True,
        "task.model.num_classes": 4,  # With three balanced ones, the biases' gradients cancel.
        "task.losses.l2_weight_decay": 0.1,
        "task.train_data.shuffle_buffer_size": 1,
        "task.train_data.aug_crop": False,
        "task.train_data.aug_rand_hflip": False,
        "task.validation_data.global_batch_size": 4,  # Leaves a replica without examples.
        "trainer.optimizer_config.warmup.linear.warmup_learning_rate": 0.1,
    }
    in_process.train("revnet_imagenet", tmp_path / "start", changes, "--mode=train").succeeded()
    changes["task.init_checkpoint"] = tmp_path / "start"

    in_process.train("revnet_imagenet", tmp_path / "one", changes).succeeded()
    mirrored = in_process.train("revnet_imagenet", tmp_path / "mirrored", changes, cpus=2)
    workers = start_workers(tmp_path / "workers", changes, experiment="revnet_imagenet")

    assert "on 2 replicas" in mirrored.succeeded().out
    assert all("on 2 replicas" in worker.finish().succeeded().out for worker in workers)
    expected = saved_state(tmp_path / "one")
    for name in ("mirrored", "workers"):
        pairs = zip(saved_state(tmp_path / name), expected, strict=True)
        assert max(compare.relative_error(*pair) for pair in pairs) < 1e-4
        metrics = commands.metrics(tmp_path / name)
        assert metrics == pytest.approx(commands.metrics(tmp_path / "one"), rel=1e-4)


def test_a_signal_to_one_worker_saves_and_stops_both(tmp_path):
    chief, other = start_workers(tmp_path, tiny.digits(10**6, loop=10**6))
    other.wait_for("| loss").signal(signal.SIGTERM)
    results = [worker.finish(timeout=60) for worker in (chief, other)]
    assert [result.status for result in results] == [128 + signal.SIGTERM] * 2
    (step,) = checkpoints.steps_in(str(tmp_path))
    assert f"Saved step {step}" in results[0].out


@pytest.mark.usefixtures("with_op_stacks")
def test_losing_a_worker_ends_the_other_and_a_rerun_goes_on(digits_copy):
    chief, other = start_workers(digits_copy, tiny.digits(10**6, loop=10**6))
    other.wait_for("| loss").finish(timeout=0)
    chief.finish(timeout=90).refused("Another worker was lost")

    for worker in start_workers(digits_copy, tiny.digits(8)):
        assert f"Restored {digits_copy}/ckpt-4" in worker.finish().succeeded().out
    metrics = commands.metrics(digits_copy)
    assert (metrics["step"], metrics["examples"]) == (8, 360)


def test_workers_count_epochs_and_agree_on_the_smaller_budget(photo_data, tmp_path):
    changes = {**tiny.photos(photo_data), "task.train_data.global_batch_size": 8}
    del changes["trainer.train_steps"]
    budgets = (["--memory=2GiB"], ["--memory=1GiB"])
    options = {"experiment": "revnet_imagenet", "own_flags": budgets}
    for worker in start_workers(tmp_path, changes, "--epochs=1", "--mode=train", **options):
        assert "For 1,024 MiB" in worker.finish().succeeded().out
    assert checkpoints.steps_in(str(tmp_path))[-1] == 24 / 8


def test_a_detector_scores_every_image_on_two_replicas(retinanet_run, tmp_path):
    changes = {
        "task.init_checkpoint": retinanet_run,
        "task.init_checkpoint_modules": "all",
        "task.validation_data.global_batch_size": 16,  # Leaves one replica without images.
    }
    flags = (f"--config_file={retinanet_run}/params.yaml", "--mode=eval")
    in_process.train("retinanet_revnetfpn_coco", tmp_path, changes, *flags, cpus=2).succeeded()
    assert commands.metrics(tmp_path)["AP"] == pytest.approx(commands.metrics(retinanet_run)["AP"])


def test_several_workers_need_a_cluster(tmp_path):
    changes = {**tiny.digits(), "runtime.distribution_strategy": "multi_worker_mirrored"}
    commands.train("revnet_digits", tmp_path, changes, env={"TF_CONFIG": ""}).refused("TF_CONFIG")


def test_two_workers_scan_as_one_does(tiled_classifier, tmp_path):
    """A batch is all the data, so Adam's momentum holds the same gradients."""
    file = f"--config_file={tiled_classifier.data}/experiment.yaml"
    changes = tiny.steps(1) | {"task.train_data.global_batch_size": 16, "task.model.level": 3}
    changes["task.train_data.aug_rand_hflip"] = False
    workers = start_workers(tmp_path / "workers", changes, file, experiment="revnet_imagenet")
    for worker in workers:
        worker.finish().succeeded()
    in_process.train("revnet_imagenet", tmp_path / "one", changes, file).succeeded()

    runs = tmp_path / "workers", tmp_path / "one"
    readers = [tf.train.load_checkpoint(str(each)) for each in runs]
    names = [x for x in readers[0].get_variable_to_shape_map() if "optimizer/m/" in x]
    assert compare.relative_error(*([each.get_tensor(x) for x in names] for each in readers)) < 1e-3
    shared, alone = map(commands.metrics, runs)
    assert shared["examples"] == alone["examples"] == 4
    assert shared["validation_loss"] == pytest.approx(alone["validation_loss"], abs=1e-4)
