import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from official.vision.modeling.backbones import revnet as garden_revnet
from support import compare, reference_revnet

from official_revnet import RevNet, nn_blocks

TINY = {"filters": [4, 8], "block_repeats": [2, 1]}


def sublayers(model, kind):
    return [layer for layer in model.submodules if isinstance(layer, kind)]


@pytest.mark.parametrize("model_id", [38, 56])
def test_model_gardens_weights_give_its_outputs(model_id):
    options = {"activation": "swish", "norm_momentum": 0.9, "norm_epsilon": 1e-5}
    theirs = garden_revnet.RevNet(model_id, **options)
    reference_revnet.jiggle(theirs)
    ours = RevNet(model_id, stem_only_options=True, **options)
    ours.set_weights(theirs.get_weights())
    images = tf.random.normal([2, 64, 64, 3])

    assert ours.output_specs.keys() == theirs.output_specs.keys()
    for training in (False, True):
        assert compare.relative_error(ours(images, training), theirs(images, training)) < 1e-5
    assert compare.relative_error(ours.non_trainable_weights, theirs.non_trainable_weights) < 1e-5


def test_revnet_104_has_model_gardens_weights():
    ours, theirs = (cls(104, kernel_initializer="zeros") for cls in (RevNet, garden_revnet.RevNet))
    assert [w.shape for w in ours.weights] == [w.shape for w in theirs.weights]


@pytest.mark.parametrize(
    ("stem", "expected"),
    [
        ("imagenet", {"2": [None, 25, 33, 4], "3": [None, 13, 17, 8]}),
        ("cifar", {"0": [None, 97, 131, 4], "1": [None, 49, 66, 8]}),
    ],
)
def test_outputs_are_keyed_by_log2_of_their_stride(stem, expected):
    model = RevNet(38, tf_keras.layers.InputSpec(shape=[None, 97, 131, 3]), stem=stem, **TINY)
    assert {level: shape.as_list() for level, shape in model.output_specs.items()} == expected


@pytest.mark.parametrize(("model_id", "layout"), [(38, "garden"), (56, "paper")])
def test_output_stride_dilates_and_keeps_the_weights(model_id, layout):
    sizes = {
        "filters": [4] * 4,
        "block_repeats": [1, 1, 2, 1],
        "layout": layout,
        "dtype": "float64",
    }
    dilated = RevNet(model_id, output_stride=8, **sizes)
    stored = RevNet.from_config({**dilated.get_config(), "backprop": "store"})
    weights = RevNet(model_id, **sizes).get_weights()
    for model in (dilated, stored):
        model.set_weights(weights)
    images = tf.random.normal([2, 41, 64, 3], dtype=tf.float64)

    shapes = {level: each.shape[1:3] for level, each in dilated(images).items()}
    assert shapes == {"2": (11, 16), "3": (6, 8)}
    for stage, rate in zip(stored.layers[2:], (1, 1, 2, 4), strict=True):
        wide = [
            each for each in sublayers(stage, tf_keras.layers.Conv2D) if each.kernel_size[0] > 1
        ]
        assert {each.dilation_rate for each in wide} == {(rate, rate)}
    actual, expected = (
        compare.gradients(lambda x, m=m: m(x, True), [images], lambda m=m: m.trainable_variables)
        for m in (dilated, stored)
    )
    assert compare.relative_error(actual, expected) < 1e-6


def test_nothing_keeps_inference_from_fusing_a_convolution_with_its_norm():
    model = RevNet(38, **TINY)
    call = tf.function(lambda x: model(x, training=False))
    graph = call.get_concrete_function(tf.TensorSpec([1, 8, 8, 3])).graph
    ops = [op for op in graph.get_operations() if op.type.startswith(("Conv2D", "FusedBatchNorm"))]
    assert ops
    assert not any(op.control_inputs for op in ops)


def test_every_option_reaches_every_block():
    regularizer = tf_keras.regularizers.l2(0.1)
    activated = []

    def activation(x):
        activated.append(x)
        return x

    model = RevNet(
        56,
        activation=activation,
        use_sync_bn=True,
        norm_momentum=0.5,
        norm_epsilon=0.25,
        kernel_initializer="ones",
        kernel_regularizer=regularizer,
        bn_trainable=False,
        layout="paper",
        **TINY,
    )
    norms = sublayers(model, tf_keras.layers.BatchNormalization)
    convs = sublayers(model, tf_keras.layers.Conv2D)
    assert (len(norms), len(convs)) == (18, 23)
    assert {(n.momentum, n.epsilon, n.synchronized, n.trainable) for n in norms} == {
        (0.5, 0.25, True, False)
    }
    assert all(np.all(conv.kernel.numpy() == 1) for conv in convs)
    assert len(model.losses) == len(model.trainable_variables) == len(convs)
    activated.clear()
    model(tf.ones([1, 8, 8, 3]))
    assert len(activated) == len(norms)


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("hard_swish", lambda x: x * tf.clip_by_value(x + 3, 0, 6) / 6),
        ("relu6", lambda x: tf.clip_by_value(x, 0, 6)),
        ("gelu", lambda x: x * (1 + tf.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2),
    ],
)
def test_model_gardens_activation_names(name, formula):
    named, written_out = (RevNet(38, activation=each, **TINY) for each in (name, formula))
    written_out.set_weights(named.get_weights())
    images = tf.random.normal([1, 8, 8, 3], stddev=8)
    assert compare.relative_error(named(images), written_out(images)) < 1e-5


def test_set_backprop_changes_every_stage_and_the_config():
    model = RevNet(38, **TINY)
    model.set_backprop(["store", "recompute"])
    for each in (model, RevNet.from_config(model.get_config())):
        stem, stages = each.stem_and_stages()
        assert [stem.recomputed, *(stage.backprop for stage in stages)] == [
            False,
            "store",
            "recompute",
        ]
    with pytest.raises(ValueError, match="1 entries for 2 stages"):
        model.set_backprop(["store"])


def test_one_initializer_object_gives_different_kernels():
    tf_keras.backend.experimental.disable_tf_random_generator()
    model = RevNet(38, kernel_initializer=tf_keras.initializers.HeNormal(), **TINY)
    unit = model.layers[2].units[0]
    assert not np.array_equal(unit._f._conv2d_1.kernel, unit._g._conv2d_1.kernel)


def test_block_group_builds_a_stage():
    model = RevNet(38, **TINY)
    inputs = tf_keras.Input([9, 9, 4])
    outputs = model._block_group(inputs, 6, 2, nn_blocks.BottleneckResidualInner, 3, True, "extra")
    stage = tf_keras.Model(inputs, outputs)
    assert outputs.shape.as_list() == [None, 5, 5, 24]
    assert len(sublayers(stage, nn_blocks.ReversibleLayer)) == 3


def test_checkpoints_do_not_depend_on_backprop(tmp_path):
    saved, restored = (RevNet(38, backprop=mode, **TINY) for mode in ("reverse", "store"))
    path = tf.train.Checkpoint(model=saved).write(str(tmp_path / "ckpt"))
    tf.train.Checkpoint(model=restored).read(path).assert_consumed()
    np.testing.assert_equal(restored.get_weights(), saved.get_weights())


@pytest.mark.parametrize("name", ["model.keras", "saved_model"])
def test_saves_and_reloads_and_trains_on(name, tmp_path):
    model = RevNet(
        56,
        tf_keras.layers.InputSpec(shape=[None, 1, 12, 12]),
        kernel_regularizer=tf_keras.regularizers.l2(0.1),
        layout="paper",
        exact=True,
        data_format="channels_first",
        filters=[4],
        block_repeats=[2],
    )
    reference_revnet.jiggle(model)
    model.save(tmp_path / name)
    loaded = tf_keras.models.load_model(tmp_path / name)
    images = tf.random.normal([2, 1, 12, 12])

    assert loaded.get_config() | {"kernel_regularizer": 0} == model.get_config() | {
        "kernel_regularizer": 0
    }
    assert compare.relative_error(loaded.losses, model.losses) < 1e-6
    actual, expected = (
        compare.gradients(lambda x, m=m: m(x, True), [images], lambda m=m: m.trainable_variables)
        for m in (loaded, model)
    )
    assert compare.relative_error(actual, expected) < 1e-5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model_id": 50}, "38, 56, 104, 110, 164"),
        ({"layout": "wide"}, "garden, paper"),
        ({"stem": "small"}, "imagenet, cifar"),
        ({"backprop": "checkpoint"}, "reverse, recompute, store"),
        ({"backprop": ["store"]}, "1 entries for 3 stages"),
        ({"filters": [4, 8]}, "differ in length"),
        ({"filters": [4, 7, 8]}, "must be even"),
        ({"filters": [8, 4, 4]}, "filters that do not decrease"),
        ({"block_repeats": [1, 0, 1]}, "positive whole numbers"),
        ({"stochastic_depth_drop_rate": 1}, "below 1"),
        ({"norm_momentum": 2}, "from 0 to 1"),
        ({"input_specs": tf_keras.layers.InputSpec(shape=[None] * 4)}, "all but channels"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        RevNet(**{"model_id": 38, **options})


def test_an_activation_given_as_a_function_reloads_as_that_function():
    """The name `gelu` means an approximation in Model Garden."""
    model = RevNet(38, activation=tf_keras.activations.gelu, filters=[4], block_repeats=[1])
    again = RevNet.from_config(model.get_config())
    again.set_weights(model.get_weights())
    images = tf.random.normal([2, 8, 8, 3])
    np.testing.assert_array_equal(again(images)["2"], model(images)["2"])


@pytest.mark.parametrize("layout", ["paper", "rewired"])
def test_keras_learns_shapes_from_one_unit_and_any_other_call_runs_them_all(layout):
    model = RevNet(layout=layout, filters=[4], block_repeats=[4])
    last, calls = sublayers(model.stem_and_stages()[1][0].units[-1], tf_keras.layers.Conv2D)[-1], []
    last.activation = lambda x: calls.append(x) or x
    symbolic = model(tf_keras.Input([17, 22, 3]))["2"]
    assert not calls

    def named_like_a_scratch_graph(images):
        return model(images)["2"]

    traced = tf.function(named_like_a_scratch_graph)(tf.ones([1, 17, 22, 3]))
    assert calls
    assert (traced.shape[1:], traced.dtype) == (symbolic.shape[1:], symbolic.dtype)
