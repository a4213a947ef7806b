import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from support import compare, modes, reference_revnet

from official_revnet import RevNetClassifier, hparams


def tiny(**changes):
    config = hparams.get_hparams_cifar_38()
    for name, value in {"filters": [4, 8], "block_repeats": [2, 2], **changes}.items():
        config.add_hparam(name, value)
    return config


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("cifar_38", 464_890),
        ("cifar_110", 1_729_194),
        ("cifar_164", 1_748_778),
        ("imagenet_56", 27_553_128),
        ("imagenet_104", 45_428_072),
    ],
)
def test_weight_counts_are_the_papers(name, count):
    model = RevNetClassifier(getattr(hparams, f"get_hparams_{name}")())
    assert sum(weight.shape.num_elements() for weight in model.trainable_weights) == count


@pytest.mark.parametrize(
    ("data_format", "mode"), [("channels_last", "eager"), ("channels_first", "function")]
)
def test_gradients_match_the_reference(data_format, mode):
    config = hparams.get_hparams_cifar_38()
    config.dtype, config.data_format, config.weight_decay = tf.float64, data_format, 0.1
    model = RevNetClassifier(config)
    reference_revnet.jiggle(model)
    reference = reference_revnet.Reference(model, 38, "paper", "cifar", [3, 3, 3], 0.9, 1e-5)
    images, labels = tf.random.normal([2, *config.input_shape], dtype=tf.float64), [3, 7]

    def step(x):
        grads, variables, logits, loss = model.compute_gradients(x, labels)
        assert list(map(id, variables)) == list(map(id, model.trainable_variables))
        return grads, logits, loss

    grads, logits, loss = modes.run(mode, step, images)

    if data_format == "channels_first":
        images = tf.transpose(images, [0, 2, 3, 1])
    with tf.GradientTape() as tape:
        tape.watch(reference.trainable)
        expected_logits = reference(images)
        log_likelihoods = tf.gather(tf.nn.log_softmax(expected_logits), labels, batch_dims=1)
        expected_loss = -tf.reduce_mean(log_likelihoods)
        total = expected_loss + 0.1 / 2 * reference.l2()
    expected = tape.gradient(total, reference.trainable)
    assert max(map(compare.relative_error, grads, expected)) < 1e-6
    assert compare.degrees(grads, expected) < 1e-4
    assert compare.relative_error([logits, loss], [expected_logits, expected_loss]) < 1e-9
    statistics = reference_revnet.moving_statistics(model)
    assert compare.relative_error(statistics, reference.moving_statistics) < 1e-7


def test_l2_reg_decays_kernels_only():
    model = RevNetClassifier(tiny(weight_decay=0.5))
    reference_revnet.jiggle(model)
    batch = tf.random.normal([2, 32, 32, 3]), [0, 1]
    plain, variables, _, _ = model.compute_gradients(*batch, training=False, l2_reg=False)
    decayed = model.compute_gradients(*batch, training=False)[0]
    for variable, before, after in zip(variables, plain, decayed, strict=True):
        expected = 0.5 * variable.numpy() * ("kernel" in variable.name)
        np.testing.assert_allclose(after - before, expected, atol=1e-5)


def test_saved_hidden_holds_the_stage_boundaries():
    model = RevNetClassifier(tiny(n_classes=100, input_shape=(8, 8, 1), dtype=tf.bfloat16))
    logits, saved_hidden = model(tf.ones([2, 8, 8, 1]))
    assert (logits.shape, logits.dtype) == ([2, 100], tf.float32)
    assert [each.shape for each in saved_hidden] == [[2, 8, 8, 4], [2, 8, 8, 4], [2, 4, 4, 8]]
    assert saved_hidden[-1].dtype == tf.bfloat16


def test_saves_and_reloads(tmp_path):
    model = RevNetClassifier(tiny(input_shape=(8, 8, 1)))
    images = tf.random.normal([2, 8, 8, 1])
    expected = model(images)[0]
    model.save(tmp_path / "model.keras")
    loaded = tf_keras.models.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(loaded(images)[0], expected)


def test_fit_takes_the_step_that_compute_gradients_gives():
    model = RevNetClassifier(tiny(input_shape=(8, 8, 1), weight_decay=0.1))
    images, labels = tf.random.normal([4, 8, 8, 1]), tf.constant([0, 1, 2, 3])
    grads, variables, logits, loss = model.compute_gradients(images, labels)
    expected = [variable - 0.5 * grad for variable, grad in zip(variables, grads, strict=True)]

    model.compile(tf_keras.optimizers.SGD(0.5), metrics=["accuracy"])
    history = model.fit(images, labels, validation_data=(images, labels), verbose=0).history

    assert compare.relative_error(variables, expected) < 1e-5
    assert history["accuracy"] == [np.mean(np.argmax(logits, 1) == labels)]
    assert history.keys() == {"loss", "accuracy", "val_loss", "val_accuracy"}
    assert model.compute_loss(logits, labels) == loss


def test_fit_uses_a_compiled_loss_and_sample_weights():
    model = RevNetClassifier(tiny(input_shape=(8, 8, 1), weight_decay=0.0))
    images, targets = tf.random.normal([2, 8, 8, 1]), tf.zeros([2, 10])
    model.compile("sgd", "mse")
    loss = model.evaluate(images, targets, sample_weight=np.array([2.0, 0.0]), verbose=0)
    assert loss == pytest.approx(np.mean(np.square(model(images)[0][0])), rel=1e-5)
