"""`revnet train --memory` chooses settings that fit, as the allocator's peak shows."""

import gc
import re

import pytest
import tensorflow as tf
import yaml
from official.core import task_factory
from support import commands, datasets, jobs, memory, stock, tiled, tiny

import official_revnet
from official_revnet import (
    dotted,
    registry_imports,  # noqa: F401
)
from official_revnet.config import loading
from official_revnet.errors import InputError
from official_revnet.garden.step import TrainStep
from official_revnet.garden.tasks import inputs
from official_revnet.planning import budgets, input_memory
from official_revnet.training import advice, budget

pytestmark = pytest.mark.usefixtures("shared_profiles")

MIB, BATCH = 2**20, "task.train_data.global_batch_size"
SMALL = {
    "task.model.input_size": 64,
    f"{tiny.REVNET}.filters": [32, 64],
    f"{tiny.REVNET}.block_repeats": [2, 2],
    BATCH: 32,
    "task.validation_data.global_batch_size": 64,
}
WIDE_DIGITS = {
    **tiny.digits(2),
    f"{tiny.REVNET}.filters": [32],
    f"{tiny.REVNET}.block_repeats": [2],
    BATCH: 1024,
    "task.validation_data.global_batch_size": 512,
}
# The planner then expects half of what the step needs.
HOPEFUL = "from official_revnet.planning import steps; steps._ALLOCATOR_SLACK = 0.55"


def config_of(changes=None):
    return loading.load("revnet_cifar10", [], commands.nested({**SMALL, **(changes or {})}))


def peak_mib(text):
    return int(re.search(r"peak memory (\d+) MiB", text)[1])


def test_a_smaller_budget_first_replays_then_slices():
    config = config_of({"trainer.accumulation_steps": 4, "trainer.validation_steps": 5})
    roomy = budgets.choose(config, 2**32, 1)
    assert (roomy.policies, roomy.slices, roomy.evaluation_parts) == (("store",) * 2, 1, 1)

    tighter = budgets.choose(config, roomy.peak, 1)
    assert tighter.slices == 1
    assert tighter.policies.count("store") == 1

    tight = budgets.choose(config, roomy.peak / 8, 1)
    assert tight.slices > 1
    assert tight.slices * tight.batch == 32
    assert tight.peak < roomy.peak / 8
    changed = tight.applied_to(config)
    scored = changed.task.validation_data.global_batch_size
    assert scored < 2 * tight.batch
    assert scored * changed.trainer.validation_steps == 64 * 5


def test_the_image_size_that_is_advised_fits():
    one = {BATCH: 1, f"{tiny.REVNET}.filters": [32], f"{tiny.REVNET}.block_repeats": [1]}
    with pytest.raises(InputError, match=r"of 1 image .* in place of 512 by 512") as refusal:
        budgets.choose(config_of({**one, "task.model.input_size": 512}), 60 * MIB, 1)
    side = int(re.search(r"Images of (\d+)", str(refusal.value))[1])
    choice = budgets.choose(config_of({**one, "task.model.input_size": side}), 60 * MIB, 1)
    assert 35 * MIB < choice.peak < 60 * MIB


def test_a_network_of_mostly_weights_is_not_sliced_and_may_use_the_reserve():
    config = config_of(
        {
            "task.model.input_size": 8,
            f"{tiny.REVNET}.filters": [32, 256],
            f"{tiny.REVNET}.block_repeats": [1, 2],
            "task.train_data.global_batch_size": 2,
        }
    )
    with pytest.raises(InputError, match="of 2 images at a time") as refusal:
        budgets.choose(config, MIB, 1)
    advised = int(re.search(r"--memory=(\d+)MiB", str(refusal.value))[1]) * MIB
    choice = budgets.choose(config, 0.95 * advised, 1)
    assert choice.slices == 1
    assert 0.87 * advised < choice.peak <= 0.9 * advised


def test_a_segmenters_evaluation_counts_the_size_of_its_masks():
    def parts(side):
        changes = dict(tiny.SHORT_SEGMENTER)
        for key in ("train_data", "validation_data"):
            changes[f"task.{key}"] = {"output_size": [64, 64], "global_batch_size": 4}
        changes["task.validation_data"]["groundtruth_padded_size"] = [side, side]
        config = loading.load("seg_revnet_pascal", [], commands.nested(changes))
        return budgets.choose(config, 64 * MIB, 1).evaluation_parts

    assert parts(256) == 4
    with pytest.raises(InputError, match=r"takes 147 MiB.*resize_eval_groundtruth"):
        parts(512)


def test_least_stores_what_does_not_raise_the_peak_and_choosing_leaves_nothing_behind():
    changes = {f"{tiny.REVNET}.filters": [32, 64, 128], f"{tiny.REVNET}.block_repeats": [3, 1, 1]}
    changes["trainer.optimizer_config.ema"] = {"average_decay": 0.5}  # It hides its optimizer.
    gc.collect()
    before = tf.config.experimental.get_memory_info("CPU:0")["current"]
    choice = budgets.choose(config_of(changes), None, 1)
    assert (choice.policies[0], choice.policies[-1], choice.slices) == ("reverse", "store", 1)
    assert tf.config.experimental.get_memory_info("CPU:0")["current"] < before + MIB / 4


def test_a_run_fits_a_capped_allocator_and_resumes_under_another_budget(tmp_path):
    # This near the cap, a step now and then runs out of memory. So ops run one at a time.
    capped = {"TF_CPU_BFC_MEM_LIMIT_IN_MB": "32", "TF_NUM_INTEROP_THREADS": "1"}
    changes = WIDE_DIGITS | {"task.validation_data.global_batch_size": 2048}
    first = commands.train("revnet_digits", tmp_path, changes, "--memory=auto", env=capped)
    assert re.search(r"For 32 MiB: backprop: .*accumulation_steps: \d", first.succeeded().out)
    assert commands.metrics(tmp_path)["examples"] == 360
    assert "of the evaluation's batch" in first.out

    longer = "--params_override=trainer.train_steps=4"
    second = commands.revnet("train", tmp_path, longer, "--memory=1GiB").succeeded()
    assert "Restored" in second.out
    assert peak_mib(second.out) > 48
    params = yaml.safe_load((tmp_path / "params.yaml").read_text())
    assert params["task"]["model"]["backbone"]["revnet"]["backprop"] == ["store"]
    assert "accumulation_steps" not in params["trainer"]
    assert params["task"]["validation_data"]["global_batch_size"] == 2048


def test_a_first_step_that_does_not_fit_starts_again_with_less(tmp_path):
    """One run is only over its budget. The other's allocator runs out, and sleeps meanwhile."""
    changes = {**WIDE_DIGITS, f"{tiny.REVNET}.block_repeats": [1], BATCH: 4096}
    # oneDNN would abort the process where a GPU, like the plain kernels, raises an error.
    capped = {"TF_CPU_BFC_MEM_LIMIT_IN_MB": "150", "TF_ENABLE_ONEDNN_OPTS": "0"}
    started = {
        tmp_path / name: commands.start_training(
            "revnet_digits", tmp_path / name, changes, "--memory=150MiB", setup=HOPEFUL, **options
        )
        for name, options in {"over": {}, "runs_out": {"env": capped, "fresh": True}}.items()
    }
    for folder, command in started.items():
        printed = command.finish().succeeded().out
        assert "Starting again with leaner settings" in printed
        assert peak_mib(printed) <= 150
        assert tf.train.load_variable(str(folder), "optimizer/iter/.ATTRIBUTES/VARIABLE_VALUE") == 2


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ({"memory": "8"}, "such as 16GiB, or auto, or least"),
        ({"memory": ""}, "--memory is missing"),
        ({"memory": "1GiB", "mode": "eval"}, "--memory is for training"),
        ({"memory": "0.1MiB"}, "would need --memory="),
    ],
)
def test_a_budget_that_cannot_work_is_refused_before_anything_is_written(flags, phrase, tmp_path):
    with pytest.raises(InputError, match=phrase):
        jobs.train(
            None, tiny.digits(), experiment="revnet_digits", model_dir=tmp_path / "run", **flags
        )
    assert not (tmp_path / "run").exists()


def fit(config, memory):
    """Returns the config under the budget, and all that is said of it before training."""
    lines = []
    config = budget.Budget(memory, config.runtime, tf.distribute.get_strategy()).fit(
        config, True, lines.append
    )
    return config, "\n".join([*lines, *advice.warnings_for_run(config, None)])


@pytest.mark.parametrize("bn_trainable", [True, False])
def test_a_prime_batch_is_not_cut_into_single_images_in_silence_while_norms_are_live(bn_trainable):
    changes = {f"{tiny.REVNET}.filters": [32], f"{tiny.REVNET}.block_repeats": [1]}
    changes |= {f"{tiny.REVNET}.bn_trainable": bn_trainable, BATCH: 31}
    config, text = fit(config_of(changes), 48 * MIB)
    assert config.trainer.accumulation_steps == 31
    assert ("the norms see only 1 image" in text) == bn_trainable
    assert ("--batch_size=" in text) == bn_trainable
    if bn_trainable:
        changes[BATCH] = better = int(re.search(r"--batch_size=(\d+)", text)[1])
        config, text = fit(config_of(changes), 48 * MIB)
        assert better // config.trainer.accumulation_steps == 8
        assert "the norms" not in text


def test_an_evaluation_that_is_not_compiled_fits_beside_a_step_that_is(box_data):
    """The choice is for a GPU, and has never been run on one. The CPU runs the evaluation."""
    model = {"input_size": 128, "min_level": 3, "max_level": 3, "num_classes": 91}
    model |= {"decoder": {"fpn": {"num_filters": 8}}, "head": {"num_convs": 1, "num_filters": 8}}
    model["detection_generator"] = {"nms_version": "batched"}
    changes = {"task.model": model, **tiny.records(box_data, batch=1), "runtime.num_gpus": 1}
    changes |= tiny.TWO_STAGES | tiny.OWN_NORMS
    changes |= {"task.validation_data.global_batch_size": 120, "task.annotation_file": None}
    config = loading.load(
        "retinanet_revnetfpn_coco", [], commands.nested(changes), on_this_machine=False
    )
    limit = 64 * MIB
    chosen = budgets.choose(config, limit, 1).applied_to(config).task.validation_data
    step = TrainStep.build(config)
    metrics = step.task.build_metrics(training=False)
    evaluate = tf.function(lambda batch: step.task.validation_step(batch, step.model, metrics))
    batch = next(
        iter(step.task.build_inputs(chosen).unbatch().repeat().batch(chosen.global_batch_size))
    )
    peak = memory.activation_peak(lambda: [evaluate(batch)["loss"]])
    assert limit / 4 < peak < limit


def test_a_stock_backbone_is_recomputed_to_fit_and_its_run_opens_in_model_garden(
    photo_data, tmp_path, monkeypatch
):
    stock.shorten(monkeypatch)
    changes = stock.changes("efficientnet") | tiny.records(photo_data) | tiny.steps(2, rate=0.01)
    text = jobs.train(
        None, changes, experiment="resnet_imagenet", model_dir=tmp_path, memory="least"
    )
    assert re.search(r"For the least memory: recompute_backbone: \[?true", text)
    assert yaml.safe_load((tmp_path / "params.yaml").read_text())["trainer"]["recompute_backbone"]
    assert commands.metrics(tmp_path)["step"] == 2
    model = task_factory.get_task(stock.config("efficientnet").task).build_model()
    status = tf.train.Checkpoint(model=model).read(tf.train.latest_checkpoint(tmp_path))
    status.expect_partial().assert_existing_objects_matched()


def test_a_backbone_that_cannot_be_recomputed_is_sliced_and_a_line_says_so(monkeypatch):
    stock.shorten(monkeypatch)
    config = stock.config("mobiledet", {BATCH: 256})
    config, text = fit(config, 64 * MIB)
    assert config.trainer.accumulation_steps > 1
    assert not config.trainer.recompute_backbone
    assert "The mobiledet backbone cannot be recomputed. Only accumulation" in text


def test_a_batch_that_does_not_fit_is_refused_with_one_that_does():
    changes = {f"{tiny.REVNET}.filters": [8], f"{tiny.REVNET}.block_repeats": [1], BATCH: 256}
    with pytest.raises(InputError, match=r"--batch_size=\d+ would fit") as refusal:
        budgets.choose(config_of(changes), 16 * MIB, 1)
    changes[BATCH] = int(re.search(r"--batch_size=(\d+)", str(refusal.value))[1])
    assert 13 * MIB < budgets.choose(config_of(changes), 16 * MIB, 1).peak <= 16 * MIB


def test_a_cpus_budget_counts_and_limits_the_input_pipeline(tmp_path):
    """The network is tiny, and the stored images are large."""
    source = datasets.class_folders(tmp_path / "source", per_class=2, size=(1500, 1200))
    data = official_revnet.prepare(source, tmp_path / "data", keep_size=True)
    changes = tiny.photos(data) | {"task.train_data.shuffle_buffer_size": 10_000}
    config = loading.load("revnet_imagenet", [], commands.nested(changes))
    with pytest.raises(InputError, match=r"parsing the images takes 1\d of those"):
        fit(config, 8 * MIB)

    limits = input_memory.fit(config.task, 64 * MIB, evaluates=True)
    record = len(next(iter(datasets.raw_records(data, "train"))).numpy())
    assert limits.threads == 1
    assert 3 * MIB < limits.shuffled * record < 5 * MIB
    chosen = budget.Budget(64 * MIB, config.runtime, tf.distribute.get_strategy()).fit(
        config, True, print
    )
    assert chosen.task.train_data.shuffle_buffer_size == limits.shuffled
    pipeline = inputs.Pipeline(task_factory.get_task(chosen.task), "train_data", limits.threads)
    assert 0 < memory.activation_peak(lambda: list(pipeline.build().take(3))[-1][1:]) < limits.bytes


def test_a_larger_budget_takes_back_the_tile_and_the_shuffle_buffer_of_a_smaller(tmp_path):
    source = datasets.class_folders(tmp_path / "source", per_class=2, size=(500, 500))
    data = official_revnet.prepare(source, tmp_path / "data", keep_size=True)
    tile, buffer = f"{tiny.REVNET}.tile_size", "task.train_data.shuffle_buffer_size"
    own = {"task.model.input_size": [1024, 1024, 3], tile: 1024, buffer: 500}
    config = tiled.config(tiny.records(data, batch=1) | own)
    small, large = (
        budget.Budget(size * MIB, config.runtime, tf.distribute.get_strategy())
        for size in (32, 4096)
    )

    lowered = small.fit(config, True, print)
    again = large.fit(large.release(lowered, small.forced, given=()), True, print)

    assert dotted.read(lowered, tile) < 1024 and dotted.read(lowered, buffer) < 500
    assert (dotted.read(again, tile), dotted.read(again, buffer), large.forced) == (1024, 500, {})
    asked_for = large.release(lowered, small.forced, given={tile})
    assert dotted.read(asked_for, tile) == dotted.read(lowered, tile)
