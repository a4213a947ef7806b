"""Runs of a classifier that scans: on slides in their own files, stopped, resumed and planned."""

import json
import os
import shutil
import signal
import threading

import numpy as np
import pytest
import tensorflow as tf
import yaml
from official.core import task_factory
from support import commands, datasets, jobs, memory, scans, scenes, tiny
from support.tiled_runs import CLASSIFIERS_TILE as TILE
from tensorflow.python.eager import context

import official_revnet
from official_revnet import InputError
from official_revnet.config import loading
from official_revnet.labels import originals
from official_revnet.planning import plans
from official_revnet.runs import checkpoints
from official_revnet.scanning import pools
from official_revnet.training import head_start, scan_inputs


@pytest.fixture
def slides(tmp_path, short_resnet):
    """Prepared data of TIFFs that count as large, and are glass on their right."""
    for seed in range(12):
        slide = np.full([100, 900 + seed, 3], 110, np.uint8)
        slide[:90, :150] = datasets.marked(seed, (8 * seed, 30) if seed % 2 else None, (150, 90))
        name = f"{'train' if seed < 8 else 'val'}/{'marked' if seed % 2 else 'clean'}/{seed}.tif"
        scenes.put_tiff(tmp_path / "a/slides" / name, slide, tile=(64, 64), compression="zlib")
    with scenes.counting_as_large(100 * 100, 400):
        flags = {"pretrained": short_resnet, "tile_size": TILE}
        yield official_revnet.prepare(tmp_path / "a/slides", tmp_path / "a/data", **flags)


def test_slides_stay_in_their_files_and_a_ruined_backbone_leaves_the_fitted_head(slides, tmp_path):
    assert sum(each.stat().st_size for each in slides.glob("*.tfrecord")) < 5_000
    run = tmp_path / "run"

    text = jobs.train(slides, tiny.steps(3, rate=0.3), model_dir=run, seed=0)

    best = json.loads((run / "best/info.json").read_text())
    assert (best["best_ckpt_global_step"], best["accuracy"]) == (0, 1)
    assert (last := commands.metrics(run))["step"] == 3 and last["balanced_skill"] < 0.5
    assert last["skipped_windows"] > 0.4 and "of the windows skipped as blank" in text
    for images in (slides, tmp_path / "a/slides"):
        scores = official_revnet.evaluate(run, images, output_dir=tmp_path)
        assert scores["balanced_skill"] == pytest.approx(best["balanced_skill"], abs=1e-4)


def test_slides_in_their_files_are_refused_without_a_scan(slides, tmp_path):
    names = "scans", "fits_head", "may_average", "turns_images"
    with pytest.raises(InputError, match=r"in their own files, which needs task.model.scans"):
        jobs.train(slides, {f"task.model.{x}": False for x in names}, model_dir=tmp_path / "run")


def test_prepared_data_notices_what_has_become_of_its_files(slides, tmp_path):
    moved = shutil.move(tmp_path / "a", tmp_path / "b")
    file, data = moved / "slides/val/clean/8.tif", moved / "data"
    os.utime(file, (0, 0))
    originals.check_all(data)  # They have moved together, and a new time is no change.

    contents = file.read_bytes()
    file.write_bytes(contents[:-1] + bytes([contents[-1] ^ 1]))
    with pytest.raises(InputError, match=r"8.tif has changed since .* prepare the data again"):
        jobs.train(data, model_dir=tmp_path / "run")
    file.unlink()
    with pytest.raises(InputError, match=r"8.tif has been moved or removed"):
        jobs.train(data, model_dir=tmp_path / "run")
    assert not [*tmp_path.glob("run/*.yaml")]


def test_a_signal_ends_the_scan_at_once_and_the_rerun_keeps_the_head(
    tiled_classifier, tmp_path, monkeypatch
):
    data, run, seen, add = tiled_classifier.data, tmp_path / "run", [], pools.Highest.add

    def add_and_interrupt(self, *arguments):
        add(self, *arguments)
        if (run / "checkpoint").exists():
            seen.append(signal.raise_signal(signal.SIGINT))

    with monkeypatch.context() as patch, pytest.raises(official_revnet.Stopped):
        patch.setattr(pools.Highest, "add", add_and_interrupt)
        jobs.train(data, tiny.steps(2), model_dir=run, mode="train")
    assert len(seen) == 1 and checkpoints.steps_in(str(run)) == [0]
    level = yaml.safe_load((run / "params.yaml").read_text())["task"]["model"]["level"]

    text = jobs.train(data, model_dir=run, memory="300MiB")

    assert "Started the head" not in text and "evaluation of 4 examples at step 0" in text
    assert commands.metrics(run)["step"] == 2 and commands.metrics(run)["accuracy"] == 1
    assert yaml.safe_load((run / "params.yaml").read_text())["task"]["model"]["level"] == level


def test_the_scan_takes_the_average_where_a_share_decides_the_class(short_resnet, tmp_path):
    """Both classes have red squares, and at level 2 no place sees two."""
    for seed in range(24):
        image, count = datasets.marked(seed, size=(256, 64)), 6 if seed % 2 else 2
        for place in np.random.default_rng(seed).permutation(8)[:count]:
            image.paste((255, 0, 0), (32 * place + 8, 16, 32 * place + 24, 32))
        datasets.put(tmp_path / f"images/{count}/{seed}.png", image)
    flags = {"pretrained": short_resnet, "tile_size": TILE}
    data, run = (
        official_revnet.prepare(tmp_path / "images", tmp_path / "data", **flags),
        tmp_path / "run",
    )

    changes = tiny.steps(1) | {"task.model.level": 2}
    assert "by `pooling: average`" in jobs.train(data, changes, model_dir=run)
    assert "Extending" in jobs.train(data, {"trainer.train_steps": 2}, model_dir=run)

    assert official_revnet.evaluate(run, data, output_dir=tmp_path)["accuracy"] == 1


@pytest.mark.parametrize(
    ("errors", "chosen"),
    [
        ([0.9, 0.62, 0.66, 0.6], ("5", "best")),
        ([0.9, 0.2, 0.45, 0.6], ("4", "best")),
        ([0.1, 0.6, 0.6, 0.3], ("2", "average")),
    ],
)
def test_a_shallower_level_or_an_average_must_be_clearly_better(errors, chosen):
    kinds = [("2", "average"), ("4", "best"), ("5", "best"), ("5", "average")]
    assert kinds[head_start._choose([head_start._Kind(*x) for x in kinds], errors)] == chosen


def test_workers_share_the_images_and_turn_them_unless_told_not_to(tiled_classifier):
    def drawn(changes, *share):
        files = [str(tiled_classifier.data / "experiment.yaml")]
        task = loading.load("revnet_imagenet", files, commands.nested(changes)).task
        stream = scan_inputs.Examples(task, "train_data").for_training(*share)
        images = [next(stream).image for _ in range(64)]
        return {x.image.read().tobytes() for x in images}, {x.orientation for x in images}

    (first, ways), (second, _) = (drawn({}, worker, 2) for worker in range(2))
    assert len(first) + len(second) == len(first | second) == 16 and ways == {*range(8)}
    assert drawn({"task.model.turns_images": False})[1] == {0, 1}
    assert drawn({"task.train_data.aug_rand_hflip": False})[1] == {0}


@pytest.fixture
def one_graph_at_a_time(monkeypatch):
    """The next window's check for blanks meets the peak by chance, more often in a large image."""
    call, turn = context.Context.call_function, threading.RLock()

    def call_in_turn(*arguments, **options):
        with turn:
            return call(*arguments, **options)

    monkeypatch.setattr(context.Context, "call_function", call_in_turn)


@pytest.mark.parametrize("pooling", ["best", "average"])
def test_memory_is_as_planned_whatever_the_image(pooling, one_graph_at_a_time):
    wide = {f"{tiny.REVNET}.filters": [32, 64], f"{tiny.REVNET}.tile_size": 512}
    config = scans.config(wide | {"task.model.pooling": pooling, "task.model.input_size": 9000})
    _, scan = scans.step_of(config, threads=1)

    def peak(width):
        batch = [scans.example(scans.noise(512, width))]
        return memory.activation_peak(lambda: (scan.add(batch, 1), [])[1])

    small, planned = peak(1000), plans.make(config, 2**30).uniform["reverse"].peak
    assert peak(4000) < 1.2 * small and 0.8 * small < planned < 2 * small


def test_later_stages_are_neither_run_nor_trained_without_tiles_too():
    changes = {f"{tiny.REVNET}.tile_size": 0, f"{tiny.REVNET}.bn_trainable": True}
    config = scans.config(changes | {"task.model.scans": False, "task.model.level": 2})
    model = task_factory.get_task(config.task).build_model()
    images = tf.random.normal([2, 150, 200, 3])
    graph = tf.function(lambda: model(images, training=True)).get_concrete_function().graph
    for named in (graph.get_operations(), model.trainable_variables):
        assert any("group_2" in x.name for x in named)
        assert not any("group_3" in x.name for x in named)
    _, backbone, norm, _, _, dense = model.layers
    logits = tf.reshape(dense(norm(backbone(images)["2"])), [2, -1, 3])
    copy = type(model).from_config(model.get_config())
    copy.set_weights(model.get_weights())
    np.testing.assert_allclose(copy(images), np.sort(logits, 1)[:, -4:].mean(1), atol=1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"task.model.level": 5}, "level 5, but this RevNet has the levels 2, 3"),
        ({"task.model.dropout_rate": 0.1}, "which `best` lacks"),
        ({f"{tiny.REVNET}.tile_size": 0}, "needs `backbone: revnet` and a tile_size"),
        ({"task.model.scans": False, "task.model.fits_head": True}, "needs task.model.scans"),
        ({"task.train_data.color_jitter": 0.1}, "color_jitter does not go with"),
        ({"task.model.pad_to_input_size": True}, "pad_to_input_size does not go with"),
        ({"task.model.fits_head": True, "task.init_checkpoint": "run"}, "would replace the head"),
    ],
)
def test_settings_that_could_have_no_effect_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        scans.config(changes)


def test_model_gardens_own_trainer_is_told_what_to_set():
    task = task_factory.get_task(scans.config().task)
    with pytest.raises(InputError, match=r"needs `revnet train`.*set pad_to_input_size"):
        task.build_inputs(task.task_config.train_data)
