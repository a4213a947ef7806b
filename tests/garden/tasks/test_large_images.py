"""The classifier in tiles: its pooling, its 8-bit pipeline and its train step."""

import numpy as np
import pytest
import tensorflow as tf
from official.core import task_factory
from support import commands, compare, memory, reference_revnet, tiled, tiny

from official_revnet import registry_imports  # noqa: F401
from official_revnet.config import loading
from official_revnet.errors import InputError
from official_revnet.garden.step import TrainStep
from official_revnet.garden.tasks import inputs

MEAN, STDDEV = np.array([123.675, 116.28, 103.53]), np.array([58.395, 57.12, 57.375])
PADDED = {"task.model.pad_to_input_size": True}


def pixels(*shape):
    return tf.constant(np.random.default_rng(0).integers(0, 256, [*shape, 3]), tf.uint8)


def model_of(changes=None):
    model = task_factory.get_task(tiled.config(changes).task).build_model()
    reference_revnet.jiggle(model)
    return model


def logits_and_gradients(forward, variables):
    with tf.GradientTape() as tape:
        logits = forward()
        loss = compare.wavy_loss(logits)
    return logits, tape.gradient(loss, variables)


@pytest.mark.parametrize("has_norm", [True, False])
@pytest.mark.parametrize(("pooling", "pool"), [("average", tf.reduce_mean), ("max", tf.reduce_max)])
def test_pooling_in_the_loop_is_pooling_the_whole_map(pooling, pool, has_norm):
    model = model_of({"task.model.pooling": pooling, "task.model.add_head_batch_norm": has_norm})
    # The flat part gives ties, which lie in several windows.
    x = tf.concat([pixels(2, 150, 40), tf.fill([2, 150, 160, 3], np.uint8(255))], 2)
    norm, dense, variables = model.layers[2], model.layers[-1], model.trainable_variables
    if has_norm:  # The order of norm and maximum then matters.
        norm.gamma.assign(norm.gamma * [1, -1, 1, -1, 1, -1])

    def plain():
        maps = model.backbone(((x.numpy() - MEAN) / STDDEV).astype("float32"))["3"]
        return dense(pool(norm(maps, training=False) if has_norm else maps, [1, 2]))

    results = [logits_and_gradients(lambda: model(x, training=True), variables)]
    model.backbone.set_tile_size(None)
    results.append(logits_and_gradients(lambda: model(x, training=True), variables))
    model.backbone.set_backprop("store")
    expected_logits, expected = logits_and_gradients(plain, variables)
    for logits, grads in results:
        np.testing.assert_allclose(logits, expected_logits, atol=1e-5)
        assert compare.relative_error(grads, expected) < 1e-4


def test_max_pooling_needs_neither_tiles_nor_our_backbone():
    changes = {
        "task.model.pooling": "max",
        "task.model.input_size": 64,
        "task.model.backbone": {"type": "resnet", "resnet": {"model_id": 10}},
    }
    config = loading.load("resnet_imagenet", [], commands.nested(changes))
    model, x = task_factory.get_task(config.task).build_model(), tiled.images(1, 64, 64)
    expected = model.layers[-1](tf.reduce_max(model.backbone(x)["5"], [1, 2]))
    np.testing.assert_allclose(model(x), expected, atol=1e-6)


def test_a_classifiers_config_has_its_pooling():
    model, x = model_of({"task.model.pooling": "max"}), pixels(1, 150, 200)
    copy = type(model).from_config(model.get_config())
    copy.set_weights(model.get_weights())
    np.testing.assert_array_equal(copy(x), model(x))


def test_memory_does_not_grow_with_the_image():
    def peak(width):
        wide = {f"{tiny.REVNET}.filters": [32, 64], "task.model.input_size": [96, width, 3]}
        model, x = model_of(wide), pixels(2, 96, width)
        forward = lambda: model(x, training=True)  # noqa: E731
        step = memory.training_step(forward, lambda: model.trainable_variables, "function")
        return memory.activation_peak(step)

    assert peak(1208) < 1.1 * peak(248)


@pytest.mark.parametrize(
    "changes",
    [
        {"trainer.accumulation_steps": 2},
        {"runtime.mixed_precision_dtype": "float16", "runtime.loss_scale": 128},
    ],
)
def test_the_train_steps_gradients_are_those_without_tiles(changes):
    step, batch = TrainStep.build(tiled.config(changes)), (pixels(2, 150, 200), tf.range(2))

    def gradients():
        return [grad for grad, _ in tf.function(lambda: step.gradients(batch)[1])()]

    in_tiles = gradients()
    step.model.backbone.set_tile_size(None)
    is_half = "runtime.loss_scale" in changes
    assert compare.relative_error(in_tiles, gradients()) < (1e-2 if is_half else 1e-4)


def test_a_detector_in_tiles_leaves_out_the_level_that_it_does_not_read(box_data):
    changes = {
        **tiny.four_stages(4),
        **tiny.records(box_data, 1),
        f"{tiny.REVNET}.bn_trainable": False,
        f"{tiny.REVNET}.tile_size": 560,
        "task.model.input_size": [128, 640, 3],
        "task.model.decoder.fpn.num_filters": 4,
        "task.model.head": {"num_filters": 4, "num_convs": 1},
        "task.model.max_level": 5,
    }
    step = TrainStep.build(loading.load("retinanet_revnetfpn_coco", [], commands.nested(changes)))
    batch = next(iter(inputs.Pipeline(step.task, "train_data").build()))
    assert step.model.backbone.unread_levels == {"2"}
    in_tiles = [grad for grad, _ in step.gradients(batch)[1]]
    step.model.backbone.set_tile_size(None)
    assert compare.degrees(in_tiles, [grad for grad, _ in step.gradients(batch)[1]]) < 0.05


def first_batch(photo_data, key, changes):
    config = tiled.config(tiny.records(photo_data) | changes)
    pipeline = inputs.Pipeline(task_factory.get_task(config.task), key)
    dataset = pipeline.build()
    pipeline.check_first_records()
    return next(dataset.as_numpy_iterator())


def test_the_8_bit_pipeline_gives_model_gardens_images(photo_data):
    images, labels = first_batch(photo_data, "validation_data", {})
    stock = {f"{tiny.REVNET}.tile_size": 0, "task.validation_data.decode_jpeg_only": False}
    expected, expected_labels = first_batch(photo_data, "validation_data", stock)
    assert images.dtype == np.uint8 and (labels == expected_labels).all()
    np.testing.assert_allclose(images, expected * STDDEV + MEAN, atol=0.501)


def test_an_augmentation_that_needs_floats_keeps_model_gardens_pipeline(photo_data):
    assert first_batch(photo_data, "train_data", {})[0].dtype == np.uint8
    jitter = {"task.train_data.color_jitter": 0.1}
    assert first_batch(photo_data, "train_data", jitter)[0].dtype == np.float32


def test_padding_keeps_every_pixel(photo_data):
    images, _ = first_batch(photo_data, "validation_data", PADDED)
    own_size = PADDED | {"task.model.input_size": [76, 80, 3]}
    np.testing.assert_array_equal(
        images[:, :76, :80], first_batch(photo_data, "validation_data", own_size)[0]
    )
    assert (images[:, 76:] == 114).all() and (images[:, :, 80:] == 114).all()
    with pytest.raises(InputError, match=r"record 1: its height and width are \[76 80\].*Raise"):
        first_batch(photo_data, "train_data", PADDED | {"task.model.input_size": [75, 80, 3]})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({f"{tiny.REVNET}.bn_trainable": True}, "Set bn_trainable to false"),
        ({"task.model.pooling": "sum"}, "Choose from: average, max"),
        (PADDED | {"task.train_data.aug_crop": True}, "aug_crop would crop"),
        (PADDED | {"task.train_data.color_jitter": 0.1}, "color_jitter is only for images"),
    ],
)
def test_settings_that_do_not_go_together_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        tiled.config(changes)
