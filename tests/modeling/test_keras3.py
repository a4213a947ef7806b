"""The backbone in Keras 3."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from support import compare, memory, modes, reference_revnet

import official_revnet
from official_revnet import hparams, keras3, nn_blocks

SMALL = {"model_id": 38, "stem": "cifar", "layout": "paper", "filters": [4, 8]}
SMALL["block_repeats"] = [2, 2]


def classifier(backbone):
    images = keras.Input([8, 8, 3])
    features = keras.layers.GlobalAveragePooling2D()(backbone(images)["1"])
    return keras.Model(images, keras.layers.Dense(2)(features))


def fit(model, **options):
    model.compile("sgd", "mse", **options)
    model.fit(np.random.rand(8, 8, 8, 3), np.random.rand(8, 2), batch_size=4, verbose=0)


def moved(before, layer):
    return [not np.array_equal(*pair) for pair in zip(before, layer.get_weights(), strict=True)]


def small_classifier():
    config = hparams.get_hparams_cifar_38()
    config.filters, config.block_repeats, config.input_shape = [4], [1], (8, 8, 4)
    return official_revnet.RevNetClassifier(config)


@pytest.mark.parametrize(
    "make",
    [
        lambda: official_revnet.RevNet(input_specs=keras.InputSpec(shape=[None, 8, 8, 4]), **SMALL),
        small_classifier,
        lambda: nn_blocks.ResidualInner(4, 1),
    ],
)
def test_a_tf_keras_network_in_a_keras_3_layer_is_refused(make):
    class Wrapper(keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.network = make()

        def call(self, images):
            return self.network(images)

    for call in (
        lambda: Wrapper()(tf.ones([1, 8, 8, 4])),
        lambda: Wrapper()(keras.Input([8, 8, 4])),
        lambda: make()(keras.Input([8, 8, 4])),
    ):
        with pytest.raises(TypeError, match=r"never train.*official_revnet\.keras3\.RevNet"):
            call()


def test_it_is_refused_in_a_tf_keras_model():
    with pytest.raises(TypeError, match="never train"):
        keras3.RevNet(**SMALL)(tf_keras.Input([8, 8, 3]))


@pytest.mark.parametrize("mode", ["eager", "function"])
def test_outputs_and_gradients_are_plain_backpropagations(mode):
    plain = official_revnet.RevNet(**SMALL, backprop="store", dtype="float64")
    reference_revnet.jiggle(plain)
    layer, images = keras3.RevNet(**SMALL, dtype="float64"), tf.random.normal([2, 9, 9, 3])
    layer.build(images.shape)
    for ours, theirs in zip(
        layer.trainable_weights + layer.non_trainable_weights,
        plain.trainable_weights + plain.non_trainable_weights,
        strict=True,
    ):
        ours.assign(theirs)

    def step(network):
        return compare.gradients(
            lambda x: network(x, training=True), [images], lambda: network.trainable_weights
        )

    assert compare.relative_error(modes.run(mode, lambda: step(layer)), step(plain)) < 1e-6
    assert compare.relative_error(layer(images), plain(images)) < 1e-9
    shapes = {level: tuple(each.shape) for level, each in plain(images).items()}
    assert layer.compute_output_shape(images.shape) == shapes


@pytest.mark.parametrize(
    ("policy", "jit_compile"),
    [("float32", False), ("mixed_bfloat16", True), ("mixed_float16", False)],
)
def test_fits_saves_and_reloads(policy, jit_compile, tmp_path):
    keras.mixed_precision.set_global_policy(policy)
    backbone = keras3.RevNet(
        **SMALL,
        activation=keras.activations.gelu,
        kernel_initializer=keras.initializers.HeNormal(),
        kernel_regularizer=keras.regularizers.L2(0.01),
    )
    model, images = classifier(backbone), tf.random.normal([2, 8, 8, 3])
    before = backbone.get_weights()
    kernels = [each for each in before if each.ndim == 4]
    assert len({each.tobytes() for each in kernels}) == len(kernels)
    assert float(sum(model.losses)) == pytest.approx(
        0.01 * sum((k**2).sum() for k in kernels), rel=1e-4
    )
    assert backbone(images)["1"].dtype == policy.removeprefix("mixed_")

    fit(model, jit_compile=jit_compile, auto_scale_loss=False)

    assert all(moved(before, backbone))
    model.save(tmp_path / "model.keras")
    keras.mixed_precision.set_global_policy("float32")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(loaded(images), model(images))
    assert len(loaded.losses) == len(kernels)


def test_inside_a_layer_that_keras_builds_by_tracing():
    class Wrapper(keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.backbone = keras3.RevNet(**SMALL)

        def call(self, images):
            return self.backbone(images)

    wrapper = Wrapper()
    model = classifier(wrapper)
    before = wrapper.get_weights()
    fit(model)
    assert len(before) == len(official_revnet.RevNet(**SMALL).weights)
    assert all(moved(before, wrapper))


@pytest.mark.parametrize("bn_trainable", [True, False])
def test_freezing_and_thawing(bn_trainable):
    backbone = keras3.RevNet(**SMALL, bn_trainable=bn_trainable, trainable=False)
    model = classifier(backbone)
    before = backbone.get_weights()
    fit(model)
    assert not any(moved(before, backbone))
    backbone.trainable = True
    fit(model)
    assert moved(before, backbone) == [bn_trainable or each.ndim == 4 for each in before]


def test_fits_on_two_replicas(strategy):
    with strategy.scope():
        backbone = keras3.RevNet(**SMALL | {"block_repeats": [2, 1]}, use_sync_bn=True)
        model = classifier(backbone)
        before = backbone.get_weights()
        model.compile("sgd", "mse")
    model.fit(np.random.rand(8, 8, 8, 3), np.random.rand(8, 2), batch_size=4, verbose=0)
    assert all(moved(before, backbone))


def test_a_stateless_call_is_refused():
    model = classifier(keras3.RevNet(**SMALL))
    with pytest.raises(ValueError, match="stateless_call"):
        model.stateless_call(
            model.trainable_variables, model.non_trainable_variables, tf.ones([1, 8, 8, 3])
        )


def test_it_saves_the_memory_that_the_backbone_does():
    images = tf.random.normal([8, 64, 64, 3])

    def peak(kind, **options):
        layer = kind(38, stem="cifar", filters=[16], block_repeats=[6], **options)
        return memory.activation_peak(
            memory.training_step(
                lambda: layer(images, training=True), lambda: layer.trainable_weights, "function"
            )
        )

    ours = peak(keras3.RevNet)
    assert ours <= 1.1 * peak(official_revnet.RevNet)
    assert ours < 0.4 * peak(keras3.RevNet, backprop="store")
