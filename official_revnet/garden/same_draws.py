"""Takes chance out of a train step, so that two variants of the step can be compared.

A seed does not do that. XLA ignores it, a recomputed layer draws other numbers from it than a plain
one, and rounding alone changes which boxes an R-CNN proposes.
"""

import contextlib
import re
from collections.abc import Iterator
from typing import Any
from unittest import mock

import tensorflow as tf
import tf_keras

from official_revnet.garden.step import TrainStep

# The boxes and their scores.
Proposals = tuple[tf.Tensor, tf.Tensor]
_DROP_RATE = re.compile(r"\w*(drop|stochastic_depth)\w*_rate")


def zero_drop_rates(block: dict[str, Any]) -> dict[str, Any]:
    """Returns the changes to a block of the config that end all dropout and stochastic depth."""
    changes: dict[str, Any] = {}
    for key, value in block.items():
        if isinstance(value, dict) and (inner := zero_drop_rates(value)):
            changes[key] = inner
        elif isinstance(value, float) and _DROP_RATE.fullmatch(key):
            changes[key] = 0.0
    return changes


def propose_boxes(step: TrainStep, batch: Any) -> Proposals | None:
    """Returns an R-CNN's proposals for the batch's first slice, or None for another model."""
    model = step.model
    if not hasattr(model, "roi_generator"):
        return None
    images, labels = tf.nest.map_structure(lambda each: each[: len(each) // step.slices], batch)
    features = model.backbone(images, training=True)
    if model.decoder:
        features = model.decoder(features, training=True)
    scores, boxes = model.rpn_head(features, training=True)
    image_shape = labels["image_info"][:, 1, :]
    return model.roi_generator(boxes, scores, labels["anchor_boxes"], image_shape, True)


@contextlib.contextmanager
def fixed_sampling(model: tf_keras.Model, proposals: Proposals | None) -> Iterator[None]:
    """Makes an R-CNN that is traced inside use these proposals, and always sample the same ones."""
    if proposals is None:
        yield
        return
    model.roi_generator.call = lambda *_, **__: [*map(tf.identity, proposals)]
    # The sampler takes neither a seed nor a generator.
    with mock.patch.object(tf.random, "shuffle", _shuffle_repeatably):
        yield


def _shuffle_repeatably(values: tf.Tensor) -> tf.Tensor:
    """Shuffles in one fixed way. XLA cannot compile `stateless_shuffle`."""
    keys = tf.random.stateless_uniform(tf.shape(values)[:1], seed=[0, 0])
    return tf.gather(values, tf.argsort(keys))
