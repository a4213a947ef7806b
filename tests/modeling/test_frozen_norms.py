"""`bn_trainable=False`, together with `trainable` and with saved weights."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tensorflow.python.eager import context

from official_revnet import RevNet, keras3

SIZES = {"filters": [4, 4], "block_repeats": [2, 1]}
IMAGES = np.random.default_rng(0).normal(size=[2, 16, 16, 3]).astype(np.float32)


def around(library, backbone):
    """Returns a model of the backbone, no two of whose weights are alike."""
    images = library.Input(IMAGES.shape[1:])
    model = library.Model(images, backbone(images)["3"])
    for weight in model.weights:
        weight.assign(weight + np.random.uniform(0, 0.2, weight.shape).astype(np.float32))
    return model


@pytest.mark.filterwarnings("ignore:You are saving your model as an HDF5 file")
@pytest.mark.parametrize("layout", ["paper", "resnet"])
def test_thawing_a_model_leaves_them_frozen_and_its_h5_file_loads(layout, tmp_path):
    model = around(tf_keras, RevNet(layout=layout, bn_trainable=False, **SIZES))
    kernels = [each.name for each in model.weights if each.shape.rank == 4]
    model.trainable = False
    assert not model.trainable_weights
    model.trainable = True

    assert [each.name for each in model.trainable_weights] == kernels
    before = model.get_weights()
    np.testing.assert_allclose(model(IMAGES, training=True), model(IMAGES), atol=1e-4)
    np.testing.assert_equal(model.get_weights(), before)
    model.save(tmp_path / "model.h5")
    loaded = tf_keras.models.load_model(tmp_path / "model.h5")
    np.testing.assert_array_equal(loaded(IMAGES), model(IMAGES))


@pytest.mark.parametrize(("layout", "saved_with"), [("paper", True), ("resnet", False)])
def test_weights_saved_with_one_setting_load_with_either(library, layout, saved_with, tmp_path):
    def build(bn_trainable):
        kind = keras3.RevNet if library is keras else RevNet
        return around(library, kind(layout=layout, bn_trainable=bn_trainable, **SIZES))

    saved = build(saved_with)
    saved.save_weights(path := str(tmp_path / "model.weights.h5"))
    for model in (build(True), build(False)):
        model.load_weights(path)
        np.testing.assert_array_equal(model(tf.constant(IMAGES)), saved(tf.constant(IMAGES)))


@pytest.mark.parametrize(
    ("tile_size", "training", "merged"), [(0, True, False), (64, False, False), (0, False, True)]
)
def test_only_inference_without_tiles_merges_them_into_convolutions(tile_size, training, merged):
    backbone = RevNet(
        layout="resnet", filters=[4], block_repeats=[1], bn_trainable=False, tile_size=tile_size
    )
    forward = tf.function(lambda images: backbone(images, training=training))
    with context.collect_graphs(optimized=True) as graphs:
        forward(tf.zeros([1, 96, 96, 3]))

    text = "".join(str(graph) for graph in graphs)
    assert "Conv2D" in text
    assert ('s: "FusedBatchNorm"' in text) == merged
