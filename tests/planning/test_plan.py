"""`revnet plan`, and its estimates against measured peaks."""

import itertools
import re

import pytest
import tensorflow as tf
from support import commands, memory, stock, tiny

from official_revnet import registry_imports  # noqa: F401
from official_revnet.cli import plan as plan_command
from official_revnet.config import loading
from official_revnet.errors import InputError
from official_revnet.garden.tasks import inputs
from official_revnet.jobs import memory_limit
from official_revnet.planning import liveness, mixes, op_kinds, plans, profiles, steps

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


@pytest.fixture(scope="module")
def traces(step):
    return mixes.Mixes(step)


def measured_peak(step, policies, batch):
    step.backbone.set_policies(step.train_step.model, policies)
    function = step.train_step.function()
    return memory.activation_peak(lambda: [function(batch)])


@pytest.mark.parametrize("mode", MODES)
def test_the_estimate_is_near_the_measured_peak(mode, step, traces):
    measured = measured_peak(step, mode, (tf.random.normal([16, 64, 64, 3]), tf.range(16) % 10))
    assert traces.profile((mode,) * 2).peak(16) == pytest.approx(measured, rel=0.15)


@pytest.mark.parametrize("name", ["efficientnet", "vit"])
def test_a_stock_backbone_saves_what_is_planned(name, monkeypatch):
    stock.shorten(monkeypatch)
    step = steps.Step(stock.config(name, {"task.model.input_size": 96}))
    batch, peaks = (tf.random.normal([8, 96, 96, 3]), tf.range(8) % 3), []
    for policy in step.backbone.policies:
        profile = step.profile(policy)
        peaks.append(measured_peak(step, policy, batch))
        assert profile.peak(8) == pytest.approx(peaks[-1], rel=0.15)
        assert all(profile.kept[:-1]) and all(profile.multiplications)
    assert peaks[0] < 0.8 * peaks[1]


@pytest.mark.parametrize(
    ("function", "shapes", "expected"),
    [
        (lambda x, k: tf.nn.conv2d(x, k, 2, "SAME"), [(2, 8, 8, 3), (3, 3, 3, 5)], 160 * 27),
        (
            lambda x, k: tf.nn.depthwise_conv2d(x, k, [1] * 4, "SAME"),
            [(2, 8, 8, 3), (5, 5, 3, 2)],
            768 * 25,
        ),
        (lambda a, b: tf.matmul(a, b, transpose_a=True), [(7, 2), (7, 3)], 6 * 7),
        (tf.matmul, [(5, 2, 7), (5, 7, 3)], 30 * 7),
        (lambda a, b: tf.einsum("abcd,cde->abe", a, b), [(2, 3, 4, 5), (4, 5, 6)], 36 * 20),
        (lambda a, b: tf.einsum("...c,cd->...d", a, b), [(2, 3, 4), (4, 5)], 30 * 4),
    ],
)
def test_convolutions_and_matrix_products_are_counted(function, shapes, expected):
    traced = tf.function(function, autograph=False)
    graph = traced.get_concrete_function(*map(tf.TensorSpec, shapes)).graph
    assert sum(map(op_kinds.count_multiplications, graph.get_operations())) == expected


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


def test_a_recomputed_blocks_check_keeps_no_gradient_waiting(monkeypatch):
    stock.shorten(monkeypatch, transformer_width=128, transformer_blocks=6)
    step = steps.Step(stock.config("vit", {"task.model.input_size": 8}))
    estimate = step.profile("recompute").peak(2)
    measured = measured_peak(step, "recompute", (tf.random.normal([2, 8, 8, 3]), tf.range(2)))
    assert max(estimate, measured) < 0.6 * step.gradient_bytes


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
        "roi_generator": {"num_proposals": 100},
        "roi_sampler": {"num_sampled_rois": 64},
        "detection_head": {"num_convs": 0, "fc_dims": 8},
        "mask_sampler": {"num_sampled_masks": 2},
        "mask_head": {"num_convs": 1, "num_filters": 8},
    }
    changes = {"task.model": model, **tiny.records(object_data, batch=1), **tiny.ONE_OP_NMS}
    changes |= tiny.TWO_STAGES | tiny.OWN_NORMS | {"task.recompute_heads": False}
    step = steps.Step(loading.load("maskrcnn_revnetfpn_coco", [], commands.nested(changes)))
    estimate = step.profile("store").peak(1)
    batch = next(iter(inputs.Pipeline(step.train_step.task, "train_data").build()))
    function = step.train_step.function()
    measured = memory.activation_peak(lambda: [function(batch)])
    graph = function.get_concrete_function(batch).graph
    liveness.bypass_joins(graph)
    # The loop was traced for 11 or more images. What it would hold for one is in this graph.
    of_one_image = profiles.profile_graph(graph, 1, step.parts, compiled=False).peak(1)
    assert estimate == pytest.approx(of_one_image, rel=0.05)
    # The estimate has all of the sampler's tensors alive together, and threads decide how many are.
    assert 0.8 * measured < estimate < 1.6 * measured


def test_a_mix_is_estimated_from_the_uniform_traces(traces):
    for mix in itertools.permutations(("reverse", "store")):
        composed = profiles.mixed_peak([traces.profile((mode,) * 2) for mode in mix], 64)
        assert composed == pytest.approx(traces.profile(mix).peak(64), rel=0.1)


def test_a_moving_average_is_counted_with_the_slots_of_the_optimizer_inside_it():
    changes = {**tiny.digits(), "trainer.optimizer_config.ema": {"average_decay": 0.5}}
    changes |= {"trainer.optimizer_config.optimizer.type": "adam", f"{tiny.REVNET}.filters": [64]}
    step = steps.Step(loading.load("revnet_digits", [], commands.nested(changes)))
    step.profile("store")
    assert step.optimizer_bytes == pytest.approx(3 * step.gradient_bytes, rel=0.01)


def test_under_xla_fused_tensors_take_no_memory_and_depth_adds_none():
    def estimate(units, enable_xla):
        changes = {
            **CHANGES,
            f"{tiny.REVNET}.block_repeats": [units],
            f"{tiny.REVNET}.filters": [16],
        }
        changes["runtime"] = {"enable_xla": enable_xla, "mixed_precision_dtype": "bfloat16"}
        changes["task.model.norm_activation.use_sync_bn"] = True  # Many small ops, in float32.
        step = steps.Step(loading.load("revnet_cifar10", [], commands.nested(changes)))
        return step.profile(["reverse"]).peak(64)

    shallow = estimate(2, enable_xla=True)
    assert estimate(4, enable_xla=True) == pytest.approx(shallow, rel=0.02)
    assert shallow < 0.85 * estimate(2, enable_xla=False)


def test_plans_for_devices_and_batches_that_this_machine_lacks(shared_profiles, tmp_path):
    shallow = {**CHANGES, f"{tiny.REVNET}.block_repeats": [3, 1]}

    def describe(batch):
        changes = {**shallow, "task.train_data.global_batch_size": 8 * batch, "runtime.num_gpus": 8}
        config = loading.load("revnet_cifar10", [], commands.nested(changes), on_this_machine=False)
        return plan_command.describe(plans.make(config, 16 * 2**30))

    def chosen(batch):
        text = "\n".join(describe(batch))
        (tmp_path / "mix.yaml").write_text(text[text.index("#") :])
        config = loading.load("revnet_cifar10", [f"{tmp_path}/mix.yaml"], commands.nested(CHANGES))
        return list(config.task.model.backbone.revnet.backprop)

    lines = []
    with pytest.raises(InputError, match="A batch of 100000 does not fit") as refusal:
        lines.extend(describe(100_000))
    row = re.search(r"largest batch(.*)", "\n".join(lines))[1]
    reverse, recompute, store = (int(each.replace(",", "")) for each in row.split())
    assert reverse > recompute > store
    assert f"Use a batch of {reverse} per device" in str(refusal.value)
    assert chosen(store) == ["store", "store"]
    assert chosen(store + 1).count("store") == 1


@pytest.mark.parametrize("size", ["16", "", "0GiB"])
def test_memory_needs_a_size_and_a_unit(size):
    with pytest.raises(InputError, match="such as 16GiB"):
        memory_limit.parse_size(size)


def test_a_tpus_cores_share_the_batch():
    """`plan` starts no strategy."""
    file = f"{commands.ROOT}/configs/revnet_imagenet_tpu.yaml"
    changes = {f"{tiny.REVNET}.filters": [8], f"{tiny.REVNET}.block_repeats": [1]}
    changes = commands.nested(changes | tiny.OWN_NORMS)
    with pytest.raises(InputError, match="--devices=N"):
        plans.make(loading.load("revnet_imagenet", [file], changes, on_this_machine=False), 2**34)
    flags = (f"--config_file={file}", f"--params_override={changes}", "--memory=16GiB")
    result = commands.revnet("plan", "--experiment=revnet_imagenet", *flags, "--devices=32")
    assert "a batch of 128 on one device" in result.succeeded().out
    assert "A TPU pads" in result.out
