"""Exports give what evaluation gives, and need only TensorFlow."""

import shutil

import numpy as np
import pytest
import tensorflow as tf
from official.core import task_factory
from PIL import Image
from support import commands, datasets, in_process, jobs, serving, tiny

import official_revnet
from official_revnet import export, registry_imports  # noqa: F401
from official_revnet.config import loading
from official_revnet.errors import InputError
from official_revnet.runs import checkpoints
from official_revnet.serving import opening, tflite_files, trained


def as_trained(run):
    """The task and its model, built as for training."""
    task = task_factory.get_task(loading.load_run(str(run)).task)
    model = task.build_model()
    checkpoints.load_model(model, checkpoints.newest(str(run), print))
    return task, model


def found(model, image):
    return official_revnet.load(model).predict([image], threshold=0.3)[0]


def overlap(a, b):
    sides = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0)
    areas = sum(np.prod(np.subtract(box[2:], box[:2])) for box in (a, b))
    return sides.prod() / (areas - sides.prod())


def assert_finds_the_objects(results, objects, scale=1):
    for name, corners in objects:
        best = next(each for each in results if each.name == name)
        assert overlap(np.multiply(corners, scale), best.box) > 0.6


def test_every_signature_matches_evaluation(photo_run, photo_data, photo_export):
    task, model = as_trained(photo_run)
    data = task.task_config.validation_data.replace(decode_jpeg_only=False)
    expected = model(next(iter(task.build_inputs(data)))[0], training=False)
    records = next(iter(datasets.raw_records(photo_data, "val").batch(6)))
    jpegs = tf.io.parse_example(records, {"image/encoded": tf.io.FixedLenFeature((), tf.string)})
    images = tf.stack([tf.io.decode_jpeg(each) for each in jpegs["image/encoded"]])
    # Training decodes a JPEG in a quicker way than `predict` and the export do.
    jpegs["image/encoded"] = tf.stack([tf.io.encode_png(each) for each in images])
    records = tf.constant([serving.record_of(each) for each in jpegs["image/encoded"].numpy()])
    loaded = tf.saved_model.load(str(photo_export))

    batches = {
        "serving_default": images,
        "image_bytes": jpegs["image/encoded"],
        "tf_example": records,
    }
    for name, batch in batches.items():
        np.testing.assert_allclose(loaded.signatures[name](batch)["logits"], expected, atol=1e-5)


FINE_TUNE = """
import sys
sys.modules["official_revnet"] = None
import tensorflow as tf
backbone = tf.saved_model.load({path!r}).backbone
images = tf.random.normal([4, 64, 64, 3])
statistics = [each.numpy() for each in backbone.variables if not each.trainable]
with tf.GradientTape() as tape:
    loss = tf.reduce_sum(tf.sin(backbone(images, training=True)["5"]))
grads = tape.gradient(loss, backbone.trainable_variables)
assert len(grads) > 20 and all(grad.numpy().any() for grad in grads)
moved = [each.numpy() for each in backbone.variables if not each.trainable]
assert all((old != new).any() for old, new in zip(statistics, moved))
assert backbone.regularization_losses[0]() > 0
sys.exit()
"""


def test_the_backbone_can_be_fine_tuned_without_this_package(photo_export):
    commands.revnet(setup=FINE_TUNE.format(path=str(photo_export))).succeeded()


def test_a_classifier_in_tflite(photo_run, exported, tmp_path):
    images = [datasets.noisy(colour, (70, 90), 99) for colour in datasets.COLOURS.values()]
    files = exported(photo_run, "a.tflite"), export(photo_run, tmp_path / "b.tflite", int8=True)
    of_run, floats, integers = (
        opening.open_model(str(each), print) for each in (photo_run, *files)
    )
    for label, image in enumerate(images):
        np.testing.assert_allclose(
            serving.outputs(floats, image)["logits"],
            serving.outputs(of_run, image)["logits"],
            atol=1e-4,
        )
        assert serving.outputs(integers, image)["probs"].argmax() == label
    interpreter = tf.lite.Interpreter(str(files[1]))
    assert sum(each["dtype"] == np.int8 for each in interpreter.get_tensor_details()) > 30


def test_a_grey_classifier_with_averaged_weights(tmp_path):
    changes = {**tiny.digits(20, 20), f"{tiny.REVNET}.exact": True}
    changes["trainer.optimizer_config.ema"] = {
        "average_decay": 0.9,
        "trainable_weights_only": False,
    }
    jobs.train(changes=changes, experiment="revnet_digits", model_dir=(run := tmp_path / "run"))
    task, _ = as_trained(run)
    data = task.task_config.validation_data.replace(mean=[0.0], stddev=[1.0], global_batch_size=360)
    images, labels = next(iter(task.build_inputs(data)))
    images = tf.cast(images, tf.uint8)

    loaded = tf.saved_model.load(str(export(run, tmp_path / "saved")))
    lite = opening.open_model(str(export(run, tmp_path / "grey.tflite")), print)

    logits = loaded.signatures["serving_default"](images)["logits"]
    assert np.mean(np.argmax(logits, -1) == labels) == pytest.approx(
        commands.metrics(run)["accuracy"]
    )
    first = Image.fromarray(images[0, ..., 0].numpy()).convert("RGB")
    # `exact` rounds to steps of 2^-12, and a sum in another order may land on the next one.
    np.testing.assert_allclose(serving.outputs(lite, first)["logits"], logits[0], atol=1e-3)


def test_retinanet_exports_agree(retinanet_run, exported, tmp_path):
    image, _, objects = datasets.scene(1)
    (tmp_path / "samples").mkdir()
    for index in range(4):
        datasets.scene(index)[0].save(tmp_path / f"samples/{index}.png")
    large = image.resize((192, 128))
    expected = found(retinanet_run, large)
    assert_finds_the_objects(expected, objects, scale=2)

    for name, tolerance in (("saved", 1e-5), ("a.tflite", 1e-4), ("a.onnx", 1e-4)):
        actual = found(exported(retinanet_run, name), large)
        assert [each.name for each in actual] == [each.name for each in expected]
        for ours, theirs in zip(actual, expected, strict=True):
            assert ours.score == pytest.approx(theirs.score, abs=tolerance)
            assert ours.box == pytest.approx(theirs.box, abs=192 * tolerance)
    samples = tmp_path / "samples"
    quantized = export(retinanet_run, tmp_path / "int8.tflite", int8=True, calibration=samples)
    assert_finds_the_objects(found(quantized, image), objects)
    assert_boxes_end_at_the_images_edge(quantized)
    interpreter = tf.lite.Interpreter(str(quantized))
    interpreter.allocate_tensors()
    boxes = [x for x in interpreter.get_tensor_details() if list(x["shape"]) == [1, 100, 4]]
    assert {each["dtype"] for each in boxes} == {np.float32, np.int32}  # They are not rounded.


def assert_boxes_end_at_the_images_edge(model):
    """The image is cut through an object, and fills only a part of the network's input."""
    predictor, gaps = opening.open_model(str(model), print), []
    for image, _, objects in map(datasets.scene, range(4)):
        for _, (left, _, right, _) in objects:
            for width in range(left + 4, right, 2):
                boxes = serving.outputs(predictor, image.crop((0, 0, width, 64)))["detection_boxes"]
                assert boxes.min() >= 0 and boxes[:, 2].max() <= 64
                gaps.append(width - boxes[:, 3].max())
        if min(gaps) < 1e-3:  # Training is not seeded, so it may take several to find a long box.
            break
    assert min(gaps) == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize("name", ["saved", "a.tflite", "a.onnx"])
def test_exported_boxes_are_clipped_to_the_image(name, retinanet_run, exported):
    assert_boxes_end_at_the_images_edge(exported(retinanet_run, name))


def test_tflite_compares_boxes_only_within_its_input(retinanet_run, tmp_path):
    """Each box is made to reach far beyond the input, where boxes of other proportions differ."""
    loaded = trained.load(str(retinanet_run), print, target=trained.TFLITE)
    head = loaded.module.model.head
    for layer, bias in (head._box_regressor, [0.0, 0.0, 4.0, 4.0]), (head._classifier, [5.0]):
        layer.kernel.assign(tf.zeros_like(layer.kernel))
        layer.bias.assign(np.resize(bias, layer.bias.shape).astype("float32"))
    tflite_files.write(loaded, tmp_path / "a.tflite", None)

    findings = found(tmp_path / "a.tflite", datasets.scene(0)[0])

    assert sorted(each.name for each in findings) == ["blue", "red"]


def test_mask_rcnn_overfits_and_exports(maskrcnn_run, exported, tmp_path):
    metrics = commands.metrics(maskrcnn_run)
    assert min(metrics["AP50"], metrics["mask_AP50"]) > 0.9
    image, _, objects = datasets.scene(1)
    results = found(saved := exported(maskrcnn_run, "saved"), image)
    assert_boxes_end_at_the_images_edge(saved)
    assert_finds_the_objects(results, objects)
    left, top, right, bottom = map(round, results[0].box)
    assert results[0].mask.shape == (64, 96)
    assert results[0].mask[top:bottom, left:right].mean() > 0.7 > 3 * results[0].mask.mean()
    with pytest.raises(InputError, match="classifiers and RetinaNet"):
        export(maskrcnn_run, tmp_path / "a.tflite")
    with pytest.raises(InputError, match="segmenters and RetinaNet"):
        export(maskrcnn_run, tmp_path / "a.onnx")


def test_deeplab_overfits_and_exports(deeplab_run, exported):
    assert commands.metrics(deeplab_run)["mean_iou"] > 0.8
    image, mask, _ = datasets.scene(1)
    narrow = (0, 0, 48, 64)  # The network's input gets padded.
    results = found(exported(deeplab_run, "saved"), image.crop(narrow))
    labels = sum(each.label * np.asarray(each.mask) for each in results)
    assert np.mean(labels == np.asarray(mask.crop(narrow))) > 0.85


@pytest.mark.parametrize("name", ["a.h5", "a.keras", "a.PT"])
def test_the_suffix_of_another_format_is_refused(name, tmp_path):
    result = in_process.revnet("export", "run", tmp_path / name)
    assert result.status == 2
    assert "End OUT with .tflite or .onnx" in result.err


def test_int8_says_what_it_needs_when_the_data_has_gone(photo_run, photo_data, tmp_path):
    run = shutil.copytree(photo_run, tmp_path / "run")
    params = run / "params.yaml"
    params.write_text(params.read_text().replace(str(photo_data), str(tmp_path)))
    with pytest.raises(InputError, match="--calibration"):
        export(run, tmp_path / "a.tflite", int8=True)
    assert list(tmp_path.iterdir()) == [run]
