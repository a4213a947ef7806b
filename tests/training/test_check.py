"""`revnet check`. What concerns a GPU is simulated here, and has never been run on one."""

import re
import types

import numpy as np
import pytest
import tensorflow as tf
from official.core.config_definitions import RuntimeConfig
from official.vision.modeling.layers import box_sampler, roi_aligner
from support import cards, commands, stock, tiny
from tensorflow.python.ops import gen_nn_ops

from official_revnet import registry_imports  # noqa: F401
from official_revnet.cli import check
from official_revnet.config import loading
from official_revnet.errors import InputError
from official_revnet.garden import backbones, same_draws
from official_revnet.jobs import process_state
from official_revnet.training import drift, gradient_check


def digits(units, changes=None):
    # Rounding errors depend on the batch.
    base = {**tiny.digits(1, 1), f"{tiny.REVNET}.block_repeats": [units], "trainer.seed": 0}
    return loading.load("revnet_digits", [], commands.nested(base | (changes or {})))


def in_bfloat16(units, changes=None):
    return digits(units, {"runtime.mixed_precision_dtype": "bfloat16", **(changes or {})})


def figures_in(text):
    """Returns the figures that `revnet check` has printed, and whether it advises `exact`."""
    return [*map(float, re.findall(r": ([\d.]+) (?:degrees|MiB)", text))], "exact: true" in text


def report(config):
    result = gradient_check.compare(config, None, print)
    return "\n".join(check.describe(result, backbones.find(config)))


@pytest.fixture(autouse=True)
def own_process_state():
    """A seed would turn op determinism on for the rest of the process."""
    with process_state.isolated():
        yield


def test_check_prints_the_angle_and_both_peaks(tmp_path):
    changes = {**tiny.digits(), f"{tiny.REVNET}.block_repeats": [8]}
    changes["task.train_data.global_batch_size"] = 512
    flags = ("--experiment=revnet_digits", f"--params_override={commands.nested(changes)}")
    text = commands.revnet("check", *flags, cwd=tmp_path).succeeded().out
    (angle, peak, store_peak), advises = figures_in(text)
    assert angle < 1
    assert 0 < peak < store_peak / 2
    assert not advises
    assert not list(tmp_path.iterdir())


def test_exact_is_advised_only_where_rebuilding_adds_much_to_half_precisions_error(eagerly):
    # A head that starts at zero must not leave the backbone's gradients out of the comparison.
    zero_head = {"task.model.kernel_initializer": "zeros"}
    (angle, _, _, reverse, store), advises = figures_in(report(in_bfloat16(3, zero_head)))
    assert 0 < angle < store
    assert reverse == pytest.approx(store, rel=0.3)
    assert not advises

    # Thirty units are on the threshold, where another processor's rounding may tip the advice.
    (_, _, _, reverse, store), advises = figures_in(report(in_bfloat16(50)))
    assert reverse > 1.5 * store
    assert advises


def test_a_seed_repeats_a_check(eagerly):
    def angles(seed):
        result = gradient_check.compare(in_bfloat16(2, {"trainer.seed": seed}), None, print)
        return [result.degrees, *result.to_float32]

    assert angles(5) == angles(5) != angles(6)


def round_convolutions_to_tf32(monkeypatch):
    def rounded(x):
        bits = tf.bitcast(tf.stop_gradient(x), tf.int32) + 2**12
        return x + tf.stop_gradient(tf.bitcast(bits & -(2**13), tf.float32) - x)

    def convolve(images, filter, **kwargs):
        if tf.config.experimental.tensor_float_32_execution_enabled():
            images, filter = rounded(images), rounded(filter)
        return original(images, filter, **kwargs)

    original = gen_nn_ops.conv2d
    monkeypatch.setattr(gen_nn_ops, "conv2d", convolve)


def test_tf32s_own_error_is_not_blamed_on_rebuilding(eagerly, monkeypatch):
    config = digits(30, {f"{tiny.REVNET}.layout": "paper"}).replace(runtime={"num_gpus": 1})
    cards.pretend(monkeypatch, (8, 6))
    round_convolutions_to_tf32(monkeypatch)
    text = report(config)
    (angle, _, _, *to_float32), advises = figures_in(text)
    assert angle > 1  # In true float32, that would call for `exact`.
    assert not advises
    assert min(to_float32) > 0.3
    assert "this GPU's TF32" in text
    assert tf.config.experimental.tensor_float_32_execution_enabled()


@pytest.mark.parametrize(
    ("capability", "error", "warns"),
    [((8, 0), 4.4e-3, False), ((8, 0), 1e-2, True), ((7, 5), 4.4e-3, True)],
)
def test_the_drift_warning_allows_for_tf32_on_cards_that_have_it(
    capability, error, warns, monkeypatch
):
    cards.pretend(monkeypatch, capability)
    lines = []
    drift.Warner(RuntimeConfig(num_gpus=1), lines.append)({"reconstruction_error/first": error})
    assert bool(lines) == warns


def test_an_r_cnns_steps_use_the_same_boxes_where_seeds_are_ignored(
    eagerly, object_data, monkeypatch
):
    """XLA ignores seeds. In half precision, the reference would also propose other boxes."""
    monkeypatch.setattr(tf.random, "set_seed", lambda seed: None)
    model = {
        "input_size": [64, 64, 3],
        "max_level": 3,
        "num_classes": 3,
        "decoder": {"fpn": {"num_filters": 8}},
        "rpn_head": {"num_filters": 8},
        "roi_generator": {"num_proposals": 64},
        "roi_sampler": {"num_sampled_rois": 8},
        "detection_head": {"num_convs": 0, "fc_dims": 8},
        "mask_sampler": {"num_sampled_masks": 2},
        "mask_head": {"num_convs": 1, "num_filters": 8},
    }
    changes = {"task.model": model, **tiny.records(object_data, batch=2)}
    changes |= tiny.TWO_STAGES | tiny.OWN_NORMS
    changes["runtime.mixed_precision_dtype"] = "bfloat16"
    config = loading.load("maskrcnn_revnetfpn_coco", [], commands.nested(changes))
    sampled, align = [], roi_aligner.MultilevelROIAligner.call

    def noting(self, features, boxes, **kwargs):
        if tf.executing_eagerly():
            sampled.append(tf.cast(boxes, tf.float32).numpy())
        return align(self, features, boxes, **kwargs)

    monkeypatch.setattr(
        roi_aligner.MultilevelROIAligner, "call", tf.autograph.experimental.do_not_convert(noting)
    )
    result = gradient_check.compare(config, None, print)
    configured, store, in_float32 = sampled[::2]  # Those between are for the masks.
    assert np.array_equal(configured, store)
    np.testing.assert_allclose(configured, in_float32, rtol=2**-7)
    assert result.degrees < 2


def test_under_xla_an_r_cnn_samples_the_same_boxes_each_time():
    sampler = box_sampler.BoxSampler(num_samples=8)
    positive = tf.range(64)[None] < 16

    def sample():
        return tf.function(
            lambda: sampler(positive, ~positive, positive & False), jit_compile=True
        )()

    assert not np.array_equal(sample(), sample())
    model = types.SimpleNamespace(roi_generator=types.SimpleNamespace(compute_dtype=tf.float32))
    with same_draws.fixed_sampling(model, (tf.zeros([1, 64, 4]), tf.zeros([1, 64]))):
        assert np.array_equal(sample(), sample())


def test_a_stock_backbone_is_checked_without_its_dropout(eagerly, photo_data, monkeypatch):
    stock.shorten(monkeypatch)
    changes = {**tiny.records(photo_data), "trainer.recompute_backbone": True}
    text = report(
        stock.config("vit", {**changes, "task.model.backbone.vit.transformer.dropout_rate": 0.5})
    )
    (angle, _, _), advises = figures_in(text)
    assert angle < 0.01
    assert "peak memory, recompute_backbone true" in text
    assert not advises


def test_a_backbone_that_can_only_be_stored_has_nothing_to_check():
    config = loading.load("resnet_imagenet", [], "task.model.backbone.type=spinenet")
    with pytest.raises(InputError, match=r"nothing to check\. The spinenet backbone cannot"):
        gradient_check.compare(config, None, print)
