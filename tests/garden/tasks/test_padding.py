"""`pooling: average` leaves out the padding, but a run that was stored without that keeps it."""

import numpy as np
import pytest
import tensorflow as tf
import yaml
from official.core import task_factory
from support import compare, reference_revnet, tiled

from official_revnet.config import loading
from official_revnet.images import network_inputs
from official_revnet.runs import model_dirs, reruns

PADS = {"task.model.pad_to_input_size": True, "task.model.input_size": [96, 320, 3]}


def test_the_average_is_over_the_image_alone_with_and_without_tiles():
    model = task_factory.get_task(tiled.config(PADS).task).build_model()
    reference_revnet.jiggle(model)
    sizes, random = [(96, 320), (41, 200), (90, 30)], np.random.default_rng(0)
    images = [tf.constant(random.integers(0, 256, [*size, 3], np.uint8)) for size in sizes]
    batch = tf.stack([network_inputs.padded(each, [96, 320]) for each in images])
    _, backbone, norm, _, _, dense = model.layers

    def by_hand():
        maps = norm(backbone(network_inputs.normalized(batch))["3"], training=False)
        parts = (
            maps[i, : -(-rows // 8), : -(-columns // 8)] for i, (rows, columns) in enumerate(sizes)
        )
        return dense(tf.stack([tf.reduce_mean(each, [0, 1]) for each in parts]))

    def logits_and_gradients(forward):
        with tf.GradientTape() as tape:
            loss = compare.wavy_loss(logits := forward())
        return logits, tape.gradient(loss, model.trainable_variables)

    results = [logits_and_gradients(lambda: model(batch, training=True))]
    backbone.set_tile_size(None)
    results.append(logits_and_gradients(lambda: model(batch, training=True)))
    logits, gradients = logits_and_gradients(by_hand)

    for own_logits, own_gradients in results:
        np.testing.assert_allclose(own_logits, logits, atol=1e-5)
        assert compare.relative_error(own_gradients, gradients) < 1e-4


@pytest.mark.parametrize("is_from_before", [False, True])
def test_a_stored_run_keeps_its_average(is_from_before, tmp_path):
    config, file = tiled.config(PADS), tmp_path / "params.yaml"
    model_dirs.write(str(tmp_path), "revnet_imagenet", config.as_dict(), None)
    if is_from_before:
        params = yaml.safe_load(file.read_text())
        del params["task"]["model"]["averages_padding"]
        file.write_text(yaml.safe_dump(params))

    for _ in range(2):  # It is resumed, and writes its settings again.
        stored = loading.load_run(str(tmp_path))
        reruns.refuse_other_network(str(tmp_path), stored, trains=True)
        model_dirs.write(str(tmp_path), "revnet_imagenet", stored.as_dict(), None)

    model = task_factory.get_task(stored.task).build_model()
    assert model.get_config()["skips_padding"] != is_from_before
