import itertools
import re

import pytest
import tensorflow as tf
from support import commands, memory, tiny

from official_revnet import registry_imports  # noqa: F401
from official_revnet.garden.config import loading
from official_revnet.garden.tasks import inputs
from official_revnet.planning import profiles, steps

CHANGES = {
    "task.model.input_size": 64,
    f"{tiny.REVNET}.filters": [16, 32],
    f"{tiny.REVNET}.block_repeats": [3, 4],
}
MODES = ("reverse", "recompute", "store")


@pytest.fixture(scope="module")
def step():
    changes = commands.nested({**CHANGES, "task.model.num_classes": 10})
    return steps.Step(loading.load("revnet_cifar10", [], changes))


@pytest.mark.parametrize("mode", MODES)
def test_the_estimate_is_near_the_measured_peak(mode, step):
    estimate = step.profile([mode] * 2).peak(16)
    function, batch = (
        step.train_step.function(),
        (tf.random.normal([16, 64, 64, 3]), tf.range(16) % 10),
    )
    measured = memory.activation_peak(lambda: [function(batch)])
    assert estimate == pytest.approx(measured, rel=0.15)


def mostly_weights(replicas=1, **optimizer):
    changes = {f"{tiny.REVNET}.filters": [256], f"{tiny.REVNET}.block_repeats": [4]}
    changes |= {"task.model.input_size": 8, "trainer.optimizer_config.optimizer.sgd": optimizer}
    return steps.Step(loading.load("revnet_cifar10", [], commands.nested(changes)), replicas)


@pytest.mark.parametrize("clipnorm", [None, 1.0])
def test_weight_gradients_are_counted_together_only_where_they_wait_together(clipnorm):
    step = mostly_weights(global_clipnorm=clipnorm)
    estimate = step.profile(["reverse"]).peak(2)
    function, batch = step.train_step.function(), (tf.random.normal([2, 8, 8, 3]), tf.range(2))
    measured = memory.activation_peak(lambda: [function(batch)])
    for peak in (estimate, measured):
        assert peak > step.gradient_bytes if clipnorm else peak < 0.6 * step.gradient_bytes


def test_several_replicas_hold_every_gradient_for_the_all_reduce():
    step = mostly_weights(replicas=2)
    assert step.profile(["reverse"]).peak(2) >= step.gradient_bytes


def test_an_r_cnns_loop_over_images_is_counted_for_the_batch_that_is_planned(object_data):
    model = {
        "input_size": [128, 128, 3],
        "max_level": 3,
        "num_classes": 3,
        "decoder": {"fpn": {"num_filters": 8}},
        "rpn_head": {"num_filters": 8},
        "roi_generator": {"num_proposals": 900},
        "detection_head": {"num_convs": 0, "fc_dims": 8},
        "mask_sampler": {"num_sampled_masks": 2},
        "mask_head": {"num_convs": 1, "num_filters": 8},
    }
    changes = {"task.model": model, **tiny.four_stages(), **tiny.records(object_data, batch=1)}
    step = steps.Step(loading.load("maskrcnn_revnetfpn_coco", [], commands.nested(changes)))
    estimate = step.profile(["store"] * 4).peak(1)
    batch = next(iter(inputs.Pipeline(step.train_step.task, "train_data").build()))
    function = step.train_step.function()
    measured = memory.activation_peak(lambda: [function(batch)])
    # The estimate has all of the sampler's tensors alive together, and threads decide how many are.
    # Counting them for every image of the traced batch would give over ten times the peak.
    assert 0.8 * measured < estimate < 2.5 * measured


def test_a_mix_is_estimated_from_the_uniform_traces(step):
    uniform = {mode: step.profile([mode] * 2) for mode in MODES}
    for mix in itertools.permutations(("reverse", "store")):
        composed = profiles.mixed_peak([uniform[mode] for mode in mix], 64)
        assert composed == pytest.approx(step.profile(mix).peak(64), rel=0.1)


def test_under_xla_fused_tensors_take_no_memory_and_depth_adds_none():
    def estimate(units, enable_xla):
        changes = {**CHANGES, f"{tiny.REVNET}.block_repeats": [units] * 2}
        changes["runtime"] = {"enable_xla": enable_xla, "mixed_precision_dtype": "bfloat16"}
        changes["task.model.norm_activation.use_sync_bn"] = True  # Many small ops, in float32.
        step = steps.Step(loading.load("revnet_cifar10", [], commands.nested(changes)))
        return step.profile(["reverse"] * 2).peak(64)

    shallow = estimate(2, enable_xla=True)
    assert estimate(4, enable_xla=True) == pytest.approx(shallow, rel=0.02)
    assert shallow < 0.85 * estimate(2, enable_xla=False)


def plan(memory, batch=100_000):
    changes = {**CHANGES, "task.train_data.global_batch_size": 8 * batch, "runtime.num_gpus": 8}
    override = f"--params_override={commands.nested(changes)}"
    return commands.revnet("plan", "--experiment=revnet_cifar10", f"--memory={memory}", override)


def test_plans_for_devices_and_batches_that_this_machine_lacks(tmp_path):
    refused = plan("16GiB").refused("A batch of 100000 does not fit")
    row = re.search(r"largest batch(.*)", refused.out)[1]
    reverse, recompute, store = (int(each.replace(",", "")) for each in row.split())
    assert reverse > recompute > store
    assert f"Use a batch of {reverse} per device" in refused.err

    def chosen(batch):
        text = plan("16GiB", batch).succeeded().out
        (tmp_path / "mix.yaml").write_text(text[text.index("#") :])
        config = loading.load("revnet_cifar10", [f"{tmp_path}/mix.yaml"], commands.nested(CHANGES))
        return list(config.task.model.backbone.revnet.backprop)

    assert chosen(store) == ["store", "store"]
    assert chosen(store + 1).count("store") == 1


@pytest.mark.parametrize("size", ["16", "", "0GiB"])
def test_memory_needs_a_size_and_a_unit(size):
    plan(size).refused("such as 16GiB")


def test_a_tpus_cores_share_the_batch():
    """`plan` starts no strategy."""
    flags = (
        "--experiment=revnet_imagenet",
        f"--config_file={commands.ROOT}/configs/revnet_imagenet_tpu.yaml",
        f"--params_override={commands.nested(tiny.four_stages())}",
        "--memory=16GiB",
    )
    commands.revnet("plan", *flags).refused("--devices=N")
    out = commands.revnet("plan", *flags, "--devices=32").succeeded().out
    assert "a batch of 128 on one device" in out
    assert "A TPU pads" in out
