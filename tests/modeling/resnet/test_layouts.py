"""The layouts `rewired` and `resnet`, on generated weights."""

import shutil
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from support import compare, memory, modes, reference_resnet

from official_revnet import RevNet, keras3

BOTTLENECK = reference_resnet.generate()
BASIC = reference_resnet.generate((3, 1, 5, 1), (6, 7, 8, 9), None, stem=6)
IMAGES = np.random.default_rng(0).normal(size=[3, 64, 53, 3]).astype(np.float32)


@pytest.fixture
def weights(tmp_path):
    return reference_resnet.save(tmp_path / "weights", BOTTLENECK)


def gradients_of(model, backprop):
    model.set_backprop(backprop)
    forward = lambda x: model(x, training=True)  # noqa: E731
    return compare.gradients(forward, [tf.constant(IMAGES)], lambda: model.trainable_variables)


def assert_close(actual, expected, tolerance=1e-4):
    assert actual.keys() == expected.keys()
    for level, features in expected.items():
        np.testing.assert_allclose(actual[level], features, atol=tolerance, err_msg=level)


@pytest.mark.parametrize(
    ("tensors", "mode", "dtype", "options"),
    [
        (BOTTLENECK, "eager", "float64", {}),
        (BOTTLENECK, "function", "float32", {}),
        (BASIC, "xla", "float32", {}),
        (BASIC, "function", "float64", {}),
        (BASIC, "eager", "float64", {"exact": True}),
        (BASIC, "eager", "float64", {"backprop": "recompute"}),
        (BASIC, "eager", "float64", {"backprop": "store"}),
        (BOTTLENECK, "eager", "float64", {"bn_trainable": False}),
        (BASIC, "eager", "float64", {"layout": "resnet"}),
    ],
    ids=lambda value: {id(BOTTLENECK): "bottleneck", id(BASIC): "basic"}.get(id(value), str(value)),
)
def test_gradients_match_the_reference(tensors, mode, dtype, options, tmp_path):
    model = RevNet(pretrained=reference_resnet.save(tmp_path, tensors), dtype=dtype, **options)
    images = tf.constant(IMAGES, dtype)

    def gradients(x):
        forward = lambda x: model(x, training=True)  # noqa: E731
        return compare.gradients(forward, [x], lambda: model.trainable_variables)

    actual = modes.run(mode, gradients, images)

    reference = reference_resnet.Reference(tensors)
    with tf.GradientTape() as tape:
        tape.watch([images, reference.weights])
        outputs = reference(images, "layout" not in options, "bn_trainable" not in options)
        loss = compare.wavy_loss(outputs)
    image_grad, grads = tape.gradient(loss, [images, reference.weights])
    expected = [image_grad, *(reference.gradient_of(v, grads) for v in model.trainable_variables)]
    if dtype == "float64":
        for ours, theirs in zip(actual, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-6 * np.abs(theirs).max())
    else:
        assert compare.degrees(actual, expected) < 1
        assert compare.relative_error(actual, expected) < 1e-3


@pytest.mark.parametrize(
    "options",
    [{"dtype": "mixed_float16", "exact": True}, {"output_stride": 8}],
    ids=str,
)
def test_reverse_gives_stores_gradients(weights, options):
    model = RevNet(pretrained=weights, **options)
    assert compare.degrees(gradients_of(model, "reverse"), gradients_of(model, "store")) < 1


def test_exact_rebuilding_adds_no_error_in_bfloat16(weights):
    """Each level has three gradients here: the loss's, and two from the next stage's first unit.

    Summed in another order, they round differently, which once put `store` 1.7 degrees from the
    other two. Only the images' gradient may differ: the stem's replay sums it from two halves.
    """
    model = RevNet(pretrained=weights, dtype="mixed_bfloat16", exact=True)
    rebuilt, stored = gradients_of(model, "reverse"), gradients_of(model, "store")
    assert compare.degrees(rebuilt, gradients_of(model, "recompute")) < 0.1
    assert compare.degrees(rebuilt, stored) < 1
    assert compare.degrees(rebuilt[1:], stored[1:]) < 0.1


def test_with_stochastic_depth_the_gradient_is_the_slope_of_the_same_random_network(weights):
    model = RevNet(pretrained=weights, stochastic_depth_drop_rate=0.5, dtype="float64")
    images, direction = tf.constant(IMAGES, tf.float64), tf.constant(IMAGES[::-1], tf.float64)

    def loss_and_gradient(x):
        tf.random.set_seed(1)
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = compare.wavy_loss(model(x, training=True))
        return loss, tape.gradient(loss, x)

    _, grad = loss_and_gradient(images)
    above, below = (loss_and_gradient(images + by * direction)[0] for by in (1e-8, -1e-8))
    np.testing.assert_allclose(tf.reduce_sum(grad * direction), (above - below) / 2e-8, rtol=1e-4)


def test_stochastic_depth_acts_in_training_only(weights):
    model = RevNet(pretrained=weights, stochastic_depth_drop_rate=0.5, bn_trainable=False)
    plain = reference_resnet.Reference(BOTTLENECK)(IMAGES, rewired=True)
    assert_close(model(IMAGES, training=False), plain)
    assert compare.relative_error(model(IMAGES, training=True), plain) > 0.1


@pytest.mark.parametrize("tensors", [BOTTLENECK, BASIC], ids=["bottleneck", "basic"])
def test_dilation_keeps_the_published_features_among_more(tensors, tmp_path):
    model = RevNet(pretrained=reference_resnet.save(tmp_path, tensors), output_stride=8)
    expected = reference_resnet.Reference(tensors)(IMAGES, rewired=True)["5"]
    np.testing.assert_allclose(model(IMAGES)["3"][:, ::4, ::4], expected, atol=1e-4)


@pytest.mark.parametrize("channels", [1, 2, 4, 7])
def test_a_grey_image_gives_the_same_features_in_any_number_of_channels(weights, channels):
    specs = tf_keras.layers.InputSpec(shape=[None, channels, None, None])
    model = RevNet(input_specs=specs, pretrained=weights, data_format="channels_first")
    grey = IMAGES[..., :1]
    outputs = model(np.repeat(grey, channels, -1).transpose(0, 3, 1, 2))
    expected = reference_resnet.Reference(BOTTLENECK)(np.repeat(grey, 3, -1), rewired=True)
    assert_close({key: tf.transpose(x, [0, 2, 3, 1]) for key, x in outputs.items()}, expected)


def test_a_checkpoint_of_one_layout_fills_the_other(weights, tmp_path):
    rewired = RevNet(pretrained=weights)
    path = tf.train.Checkpoint(backbone=rewired).write(tmp_path / "ckpt")
    other = RevNet.from_config({**rewired.get_config(), "layout": "resnet", "backprop": "store"})
    tf.train.Checkpoint(backbone=other).read(path).assert_consumed()
    assert_close(other(IMAGES), reference_resnet.Reference(BOTTLENECK)(IMAGES))


def test_keras_files_open_without_the_published_weights(library, weights, tmp_path):
    backbone = (keras3.RevNet if library is keras else RevNet)(pretrained=weights)
    images = library.Input([None, None, 3])
    library.Model(images, backbone(images)).save(tmp_path / "model.keras")
    shutil.rmtree(weights.parent)
    outputs = library.models.load_model(tmp_path / "model.keras")(IMAGES)
    assert_close(outputs, reference_resnet.Reference(BOTTLENECK)(IMAGES, rewired=True))


def test_freezing_warns_only_where_rewiring_has_changed_the_features(weights, tmp_path):
    with pytest.warns(UserWarning, match="layout: resnet"):
        model = RevNet(pretrained=weights, trainable=False)
    assert not model.trainable_variables
    short = reference_resnet.save(tmp_path, reference_resnet.generate((1, 3, 1, 1)))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*frozen")
        RevNet(pretrained=weights, layout="resnet").trainable = False
        RevNet(pretrained=short).trainable = False


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layout": "resnet", "backprop": "reverse"}, "Set layout to rewired"),
        ({"layout": "resnet", "exact": True}, "Set layout to rewired"),
        ({"layout": "paper"}, "pretrained is for a ResNet"),
        ({"model_id": 104}, "model_id is 104"),
        ({"stem": "cifar"}, "stem is cifar"),
        ({"block_repeats": [3, 4, 6, 3]}, r"has \[1, 4, 2, 1\]. Remove block_repeats"),
        ({"activation": "swish"}, "published activation"),
        ({"norm_epsilon": 0.1}, "published activation"),
        ({"pretrained": None, "revision": "main"}, "Set pretrained"),
    ],
    ids=str,
)
def test_options_that_would_be_ignored_are_refused(weights, options, message):
    with pytest.raises(ValueError, match=message):
        RevNet(**{"pretrained": weights, **options})


def test_memory_is_flat_in_depth_and_below_recomputations():
    def peak(units, **options):
        shape = {"filters": [32], "bottleneck_filters": [8], "stem_filters": 4}
        model = RevNet(block_repeats=[units], **shape, **options)
        images = tf.random.normal([8, 192, 192, 3])
        forward = lambda: model(images, training=True)  # noqa: E731
        step = memory.training_step(forward, lambda: model.trainable_variables, "function")
        return memory.activation_peak(step)

    deep = peak(18, layout="rewired")
    assert deep <= 1.1 * peak(6, layout="rewired")
    recomputed = peak(18, layout="resnet")
    assert deep < 0.7 * recomputed
    assert recomputed < 0.6 * peak(18, layout="resnet", backprop="store")
