"""The backbone against an independent plain-autodiff reference."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from support import compare, modes, pairwise, reference_revnet

from official_revnet import RevNet
from official_revnet.planning import liveness

FACTORS = (
    (38, 110, 164, 56, 104),
    modes.MODES,
    ("reverse", "recompute", "store"),
    ("garden", "paper"),
    ("float64", "float32"),
)
L2 = 0.01
# In a graph, the first stage of Model Garden's bottlenecks is replayed in parts.
WHOLE_AND_IN_PARTS = [(38, "paper"), (56, "garden")]


def build(model_id=38, layout="paper", repeats=(2, 1), channels=3, **options):
    stem = "imagenet" if model_id in (56, 104) else "cifar"
    first = tf_keras.backend.image_data_format() == "channels_first"
    shape = [None, channels, None, None] if first else [None, None, None, channels]
    model = RevNet(
        model_id,
        tf_keras.layers.InputSpec(shape=shape),
        kernel_regularizer=tf_keras.regularizers.l2(L2),
        layout=layout,
        stem=stem,
        filters=[8, 10, 12][: len(repeats)],
        block_repeats=list(repeats),
        **options,
    )
    reference_revnet.jiggle(model)
    return model, reference_revnet.Reference(model, model_id, layout, stem, repeats)


def data_and_l2_gradients(model, images):
    with tf.GradientTape() as tape:
        tape.watch(images)
        loss = compare.wavy_loss(model(images, training=True))
        loss += tf.cast(tf.add_n(model.losses), loss.dtype)
    return tape.gradient(loss, [images, *model.trainable_variables])


def reference_gradients(reference, images):
    with tf.GradientTape() as tape:
        tape.watch([images, *reference.trainable])
        loss = compare.wavy_loss(reference(images)) + L2 * reference.l2()
    return tape.gradient(loss, [images, *reference.trainable])


def assert_same_statistics(model, reference, tolerance):
    actual = reference_revnet.moving_statistics(model)
    assert actual.keys() == reference.moving_statistics.keys()
    for name, expected in reference.moving_statistics.items():
        np.testing.assert_allclose(actual[name].numpy(), expected, atol=tolerance, err_msg=name)


@pytest.mark.parametrize(
    ("model_id", "mode", "backprop", "layout", "dtype"), pairwise.every_pair(*FACTORS)
)
def test_gradients_and_statistics_match_the_reference(model_id, mode, backprop, layout, dtype):
    tf_keras.mixed_precision.set_global_policy(dtype)
    model, reference = build(model_id, layout, backprop=backprop)
    images = tf.random.normal([3, 19, 16, 3], dtype=dtype)

    actual = modes.run(mode, lambda x: data_and_l2_gradients(model, x), images)

    expected = reference_gradients(reference, images)
    if dtype == "float64":
        assert max(map(compare.relative_error, actual, expected)) < 1e-6
    else:
        assert compare.degrees(actual, expected) < 1
        assert compare.relative_error(actual, expected) < 1e-3
    assert_same_statistics(model, reference, 1e-7 if dtype == "float64" else 1e-5)


@pytest.mark.parametrize(
    ("model_id", "layout"),
    [(38, "garden"), (110, "paper"), (164, "garden"), (56, "paper"), (104, "garden")],
)
def test_every_weight_gets_a_data_gradient_at_full_depth(model_id, layout):
    stages = 4 if model_id in (56, 104) else 3
    model = RevNet(model_id, layout=layout, stem="cifar", filters=[8] * stages)
    last = max(model.output_specs)
    grads = compare.gradients(
        lambda x: model(x, training=True)[last],
        [tf.random.normal([4, 16, 16, 3])],
        lambda: model.trainable_variables,
    )
    assert all(np.any(grad) for grad in grads)


def test_backprop_per_stage():
    model, reference = build(
        repeats=(2, 2, 2), backprop=["store", "reverse", "recompute"], dtype="float64"
    )
    assert [layer.backprop for layer in model.layers[2:]] == ["store", "reverse", "recompute"]
    images = tf.random.normal([2, 8, 8, 3], dtype=tf.float64)
    actual = data_and_l2_gradients(model, images)
    assert compare.relative_error(actual, reference_gradients(reference, images)) < 1e-6


@pytest.mark.parametrize(("size", "channels"), [((28, 28), 1), ((225, 225), 3), ((97, 131), 5)])
def test_any_size_and_channel_count(size, channels):
    model, reference = build(56, "garden", (1, 2, 1), channels, dtype="float64")
    images = tf.random.normal([2, *size, channels], dtype=tf.float64)
    actual = data_and_l2_gradients(model, images)
    assert compare.relative_error(actual, reference_gradients(reference, images)) < 1e-6


@pytest.mark.parametrize("mode", ["eager", "function", "tf.gradients"])
def test_a_level_that_the_next_stage_reads_has_its_whole_gradient(mode):
    """Class activation maps ask for it."""
    model, _ = build(dtype="float64")
    images = tf.random.normal([2, 8, 8, 3], dtype=tf.float64)

    def gradient():
        with tf.GradientTape() as tape:
            levels = model(images, training=True)
            loss = compare.wavy_loss(levels)
        return (tf.gradients if mode == "tf.gradients" else tape.gradient)(loss, [levels["0"]])

    actual = gradient() if mode == "eager" else tf.function(gradient)()
    model.set_backprop("store")
    assert compare.relative_error(actual, tf.function(gradient)()) < 1e-6


@pytest.mark.parametrize("mode", ["function", "xla", "tf.gradients"])
def test_a_stage_that_is_replayed_in_parts(mode):
    model, reference = build(56, "garden", (3,), dtype="float64")
    images = tf.random.normal([3, 19, 16, 3], dtype=tf.float64)

    actual = gradients_in_a_graph(model, images, mode)

    assert max(map(compare.relative_error, actual, reference_gradients(reference, images))) < 1e-6
    assert_same_statistics(model, reference, 1e-7)


def gradients_in_a_graph(model, images, mode):
    if mode != "tf.gradients":
        return modes.run(mode, lambda x: data_and_l2_gradients(model, x), images)

    def without_a_tape(x):
        loss = compare.wavy_loss(model(x, training=True)) + tf.add_n(model.losses)
        return tf.gradients(loss, [x, *model.trainable_variables])

    return tf.function(without_a_tape)(images)


def test_the_stem_and_the_parts_are_replayed_with_the_weights_of_the_forward_pass():
    model, reference = build(56, "garden", (2,), dtype="float64")
    images = tf.random.normal([3, 19, 16, 3], dtype=tf.float64)

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            loss = compare.wavy_loss(model(images, training=True)) + tf.add_n(model.losses)
        for weight in model.trainable_variables:
            weight.assign(1.5 * weight)
        return tape.gradient(loss, model.trainable_variables)

    expected = reference_gradients(reference, images)[1:]
    assert compare.relative_error(step(), expected) < 1e-6


@pytest.mark.parametrize("mode", ["function", "xla"])
def test_exact_parts_rebuild_half_precision_streams_without_drift(mode):
    model, _ = build(56, "garden", (3,), exact=True, dtype="mixed_bfloat16")
    drift = tf.Variable(1.0)
    model.stem_and_stages()[1][0].on_drift = drift.assign

    modes.run(mode, lambda x: data_and_l2_gradients(model, x), tf.random.normal([3, 19, 16, 3]))

    assert drift.numpy() == 0


@pytest.mark.parametrize("network", WHOLE_AND_IN_PARTS, ids=str)
def test_size_unknown_when_traced(network):
    model, reference = build(*network, dtype="float64")
    step = tf.function(
        lambda x: data_and_l2_gradients(model, x),
        input_signature=[tf.TensorSpec([None, None, None, 3], tf.float64)],
    )
    for shape in ([2, 9, 12, 3], [3, 6, 5, 3]):
        images = tf.random.normal(shape, dtype=tf.float64)
        assert compare.relative_error(step(images), reference_gradients(reference, images)) < 1e-6


@pytest.mark.parametrize(
    ("dtype", "layout", "mode"),
    [
        ("float64", "garden", "eager"),
        ("float32", "garden", "function"),
        ("float32", "paper", "function"),
    ],
)
def test_channels_first(dtype, layout, mode):
    tf_keras.backend.set_image_data_format("channels_first")
    model, reference = build(56, layout, dtype=dtype)
    images = tf.random.normal([2, 21, 18, 3], dtype=dtype)

    image_grad, *grads = modes.run(
        mode, lambda x: data_and_l2_gradients(model, x), tf.transpose(images, [0, 3, 1, 2])
    )

    actual = [tf.transpose(image_grad, [0, 2, 3, 1]), *grads]
    error = compare.relative_error(actual, reference_gradients(reference, images))
    assert error < (1e-6 if dtype == "float64" else 1e-3)


@pytest.mark.parametrize(
    ("policy", "mode"),
    [("mixed_float16", "function"), ("mixed_bfloat16", "eager"), ("mixed_bfloat16", "xla")],
)
def test_mixed_precision_is_about_as_close_as_stored_activations(policy, mode):
    tf_keras.mixed_precision.set_global_policy(policy)
    model, reference = build()
    stored, _ = build(backprop="store")
    stored.set_weights(model.get_weights())
    images = tf.random.normal([8, 16, 16, 3])
    optimizer = tf_keras.mixed_precision.LossScaleOptimizer(
        tf_keras.optimizers.SGD(), dynamic=False, initial_scale=1024
    )

    def scaled_step(network):
        with tf.GradientTape() as tape:
            outputs = network(images, training=True)
            assert outputs["1"].dtype.name == policy.removeprefix("mixed_")
            loss = tf.cast(compare.wavy_loss(outputs), tf.float32) + tf.add_n(network.losses)
            loss = optimizer.get_scaled_loss(loss)
        return optimizer.get_unscaled_gradients(tape.gradient(loss, network.trainable_variables))

    expected = reference_gradients(reference, images)[1:]
    stored_angle = compare.degrees(scaled_step(stored), expected)
    assert compare.degrees(modes.run(mode, lambda: scaled_step(model)), expected) < stored_angle + 1


@pytest.mark.parametrize("mode", ["eager", "function"])
def test_frozen_layers(mode):
    models = [build(backprop=backprop, dtype="float64")[0] for backprop in ("reverse", "store")]
    models[1].set_weights(models[0].get_weights())
    for model in models:
        model.get_layer("stem").trainable = False
        model.layers[2].units[1]._f.trainable = False
    frozen = models[0].layers[2].units[1]._f
    before = frozen.get_weights()
    images = tf.random.normal([2, 8, 8, 3], dtype=tf.float64)

    actual = modes.run(mode, lambda x: data_and_l2_gradients(models[0], x), images)

    assert compare.relative_error(actual, data_and_l2_gradients(models[1], images)) < 1e-9
    np.testing.assert_equal(frozen.get_weights(), before)


def test_a_graph_replays_no_frozen_stage_that_no_gradient_passes_through():
    model, _ = build(repeats=(2, 1))
    stem, (frozen, trained) = model.stem_and_stages()
    stem.trainable = frozen.trainable = False

    @tf.function
    def step(images):
        return compare.gradients(
            lambda: model(images, training=True), [], lambda: model.trainable_variables
        )

    needed = liveness.schedule(step.get_concrete_function(tf.TensorSpec([2, 8, 8, 3])).graph)
    replayed = {
        op.name.split("/")[1] for op in needed if op.type == "Conv2D" and "replay" in op.name
    }
    assert replayed == {trained.name}


@pytest.mark.parametrize(
    ("jit_compile", "network"), list(zip([True, False], WHOLE_AND_IN_PARTS, strict=True)), ids=str
)
def test_tape_outside_the_function(jit_compile, network):
    model, reference = build(*network, dtype="float64")
    images = tf.random.normal([2, 8, 8, 3], dtype=tf.float64)
    forward = tf.function(lambda x: model(x, training=True), jit_compile=jit_compile)
    with tf.GradientTape() as tape:
        loss = compare.wavy_loss(forward(images)) + tf.add_n(model.losses)
    actual = tape.gradient(loss, model.trainable_variables)
    assert compare.relative_error(actual, reference_gradients(reference, images)[1:]) < 1e-6
    assert_same_statistics(model, reference, 1e-7)


@pytest.mark.parametrize("network", WHOLE_AND_IN_PARTS, ids=str)
@pytest.mark.parametrize("mode", ["eager", "function"])
def test_stochastic_depth_gradient_is_the_slope_of_the_same_random_network(mode, network):
    model, _ = build(*network, stochastic_depth_drop_rate=0.6, dtype="float64")
    images, direction = tf.random.normal([2, 6, 8, 8, 3], dtype=tf.float64)

    def loss_and_gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = compare.wavy_loss(model(x, training=True))
        return loss, tape.gradient(loss, x)

    step = loss_and_gradient if mode == "eager" else tf.function(loss_and_gradient)

    def reseeded(x):
        tf.random.set_seed(1)
        return step(x)

    loss, grad = reseeded(images)
    assert step(images)[0] != loss
    above, below = (reseeded(images + shift * direction)[0] for shift in (1e-7, -1e-7))
    np.testing.assert_allclose(tf.reduce_sum(grad * direction), (above - below) / 2e-7, rtol=1e-4)


@pytest.mark.parametrize(
    ("policy", "network"),
    [("mixed_bfloat16", (38, "paper")), *(("float32", each) for each in WHOLE_AND_IN_PARTS)],
    ids=str,
)
def test_synchronized_replicas_equal_one_device_on_the_whole_batch(policy, network, strategy):
    tf_keras.mixed_precision.set_global_policy(policy)
    with strategy.scope():
        model, reference = build(*network, use_sync_bn=True)
    reference.unbiased = False
    images = tf.random.normal([8, 8, 8, 3])
    halves = strategy.experimental_distribute_values_from_function(
        lambda context: tf.split(images, 2)[context.replica_id_in_sync_group]
    )

    @tf.function
    def step():
        grads = strategy.run(lambda x: data_and_l2_gradients(model, x)[1:], (halves,))
        return [strategy.reduce("MEAN", grad, axis=None) for grad in grads]

    expected, bound = reference_gradients(reference, images)[1:], 1e-4
    if policy != "float32":  # Rounding costs plain autodiff 3% to 11%, by the draw and the CPU.
        stored, _ = build(backprop="store")
        stored.set_weights(model.get_weights())
        bound = 1.2 * compare.relative_error(data_and_l2_gradients(stored, images)[1:], expected)
    assert compare.relative_error(step(), expected) < bound
    assert_same_statistics(model, reference, 1e-5 if policy == "float32" else 1e-3)
