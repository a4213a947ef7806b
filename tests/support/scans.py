"""Tiny classifiers that scan, and what plain autodiff makes of them on the whole image."""

import numpy as np
import tensorflow as tf
from PIL import Image
from scipy import ndimage

from official_revnet import registry_imports  # noqa: F401
from official_revnet.config import loading
from official_revnet.garden import pretrained
from official_revnet.garden.step import TrainStep
from official_revnet.images.image_sources import Decoded
from official_revnet.scanning.reading import View
from official_revnet.training import scan_step
from official_revnet.training.scan_inputs import Example
from support import commands, reference_resnet, reference_revnet, tiled, tiny

MEAN, STDDEV = np.array([123.675, 116.28, 103.53]), np.array([58.395, 57.12, 57.375])
SCANS = {
    "task.model.scans": True,
    "task.model.pooling": "best",
    "task.losses.l2_weight_decay": 0.0,
    "task.losses.label_smoothing": 0.0,
    "task.evaluation.top_k": 1,
}


def config(changes=None):
    return tiled.config(SCANS | (changes or {}))


def example(pixels, label=0, orientation=0):
    return Example(View(Decoded(Image.fromarray(pixels)), orientation), np.array(label, np.int32))


def noise(height, width, seed=0):
    return np.random.default_rng(seed).integers(0, 256, [height, width, 3], np.uint8)


def step_of(own, like=None, **settings):
    """Returns a `TrainStep` and its `ScanStep`, with the weights of the model `like` if given."""
    own, published = pretrained.fetch(own)
    step = TrainStep.build(own)
    pretrained.load_into(step.model, own, published)
    if like:
        step.model.set_weights(like.get_weights())
    else:
        for layer in step.model.layers[2 if published else 1 :]:
            reference_revnet.jiggle(layer)
        dense = step.model.layers[-1]
        dense.kernel.assign(tf.random.normal(dense.kernel.shape, stddev=0.1))
    return step, scan_step.ScanStep(step, scan_step.settings_for(own, step.model, **settings))


class Subject:
    """A classifier of one layout in nearly its smallest tiles, and its reference in float64."""

    def __init__(self, layout, level, pooling, classes, folder):
        self._level, self._pooling = str(level), pooling
        if layout in ("resnet", "rewired"):
            tensors = reference_resnet.generate((1, 4, 1, 1), inner=(3, 4, 4, 5))
            revnet = {"pretrained": str(reference_resnet.save(folder, tensors))}
        else:
            revnet = {"model_id": 38, "filters": [4, 6, 8], "block_repeats": [2, 1, 1]}
        revnet |= {"layout": layout, "bn_trainable": False, "tile_size": 1024}
        changes = SCANS | {tiny.REVNET: revnet, "task.model.num_classes": classes}
        changes |= {"task.model.level": level, "task.model.pooling": pooling}
        self.config = loading.load("revnet_imagenet", [], commands.nested(changes))
        self.step, _ = step_of(self.config)
        self.margins = self.step.model.tiling().last_margins
        self.tile = self.margins.smallest_tile + 5 * self.margins.cell
        backbone = self.step.model.backbone
        if "pretrained" in revnet:
            self._resnet = resnet = reference_resnet.Reference(tensors)
            self._weights, self._maps = resnet.weights, lambda x: resnet(x, layout == "rewired")
        else:
            self._resnet = None
            self._maps = reference_revnet.Reference(
                backbone, 38, layout, "imagenet", (2, 1, 1), epsilon=1e-5
            )
            self._maps.frozen, self._weights = True, self._maps.trainable

    def expected(self, pixels, label):
        """Returns the loss, and the gradient of each trained weight."""
        _, backbone, norm, _, _, dense = self.step.model.layers
        head = [tf.cast(x.numpy(), tf.float64) for x in norm.trainable_weights + dense.weights]
        gamma, beta, kernel, bias = head
        mean, variance = (np.float64(x.numpy()) for x in (norm.moving_mean, norm.moving_variance))
        with tf.GradientTape() as tape:
            tape.watch([self._weights, head])
            maps = self._maps((pixels[None] - MEAN) / STDDEV)[self._level][0]
            places = tf.gather_nd(maps, np.argwhere(self._filled(pixels)))
            places = (places - mean) / np.sqrt(variance + norm.epsilon) * gamma + beta
            if self._pooling == "best":
                ranked = tf.sort(places @ kernel + bias, 0, "DESCENDING")
                logits = tf.reduce_mean(ranked[:4], 0)
            else:
                pool = tf.reduce_max if self._pooling == "max" else tf.reduce_mean
                logits = (pool(places, 0)[None] @ kernel + bias)[0]
            loss = -tf.nn.log_softmax(logits)[label]
        own, of_head = tape.gradient(loss, [self._weights, head], unconnected_gradients="zero")
        if self._resnet:
            own = [self._resnet.gradient_of(each, own) for each in backbone.trainable_variables]
        return float(loss), [*own, *of_head]

    def _filled(self, pixels):
        """For images that are flat or else far from it: whether a place sees two colours."""
        cell, side = self.margins.cell, self.margins.overlap + 1
        # The last cell of a row or a column is moved back into the image.
        rows, columns = (
            np.maximum(np.minimum(np.arange(0, x, cell), x - cell)[:, None] + np.arange(cell), 0)
            for x in pixels.shape[:2]
        )
        cells = pixels[rows][:, :, columns]
        shift = self.margins.before - side // 2
        patch = {"size": (side, side, 1), "origin": (shift, shift, 0), "mode": "nearest"}
        high = ndimage.maximum_filter(cells.max((1, 3)), **patch)
        return (high > ndimage.minimum_filter(cells.min((1, 3)), **patch)).any(-1)
