"""Tiny backbones with frozen norms, and their plain-autodiff references."""

import numpy as np
import tensorflow as tf

from official_revnet import RevNet, registry_imports  # noqa: F401
from official_revnet.config import loading
from support import commands, compare, reference_resnet, reference_revnet, tiny

LAYOUTS = ("garden", "paper", "resnet", "rewired")
TWO_STAGES = {"model_id": 38, "filters": [4, 6], "block_repeats": [1, 1], "bn_trainable": False}


def small(**options):
    """A backbone of levels 2 and 3."""
    model = RevNet(**TWO_STAGES | options)
    reference_revnet.jiggle(model)
    return model


def config(changes=None):
    """A classifier on that backbone, in tiles of 128, for two images of 150 by 200 pixels."""
    base = {
        **{f"{tiny.REVNET}.{name}": value for name, value in TWO_STAGES.items()},
        f"{tiny.REVNET}.tile_size": 128,
        "task.model.num_classes": 3,
        "task.model.input_size": [150, 200, 3],
        "task.train_data.global_batch_size": 2,
    }
    return loading.load("revnet_imagenet", [], commands.nested(base | (changes or {})))


def images(*shape, seed=0):
    return tf.constant(np.random.default_rng(seed).normal(size=[*shape, 3]), tf.float32)


def with_reference(layout, bottleneck, folder, **options):
    """Returns a backbone, and a function from images to the reference's outputs and gradients."""
    if layout in ("resnet", "rewired"):
        inner = (3, 4, 4, 5) if bottleneck else None
        tensors = reference_resnet.generate((1, 4, 1, 1), inner=inner)
        file = reference_resnet.save(folder, tensors)
        model = RevNet(pretrained=str(file), layout=layout, bn_trainable=False, **options)
        resnet = reference_resnet.Reference(tensors)

        def run_resnet(x):
            outputs, grads = _differentiated(
                lambda x: resnet(x, rewired=layout == "rewired"), x, resnet.weights
            )
            weights = [resnet.gradient_of(each, grads[1]) for each in model.trainable_variables]
            return outputs, [grads[0], *weights]

        return model, run_resnet
    model_id, stem, repeats = (56, "imagenet", (2, 1)) if bottleneck else (38, "cifar", (2, 1, 1))
    filters = [4, 6, 8][: len(repeats)]
    shape = {"layout": layout, "stem": stem, "filters": filters, "block_repeats": list(repeats)}
    model = RevNet(model_id, bn_trainable=False, **shape, **options)
    reference_revnet.jiggle(model)
    revnet = reference_revnet.Reference(model, model_id, layout, stem, repeats)
    revnet.frozen = True

    def run_revnet(x):
        outputs, grads = _differentiated(revnet, x, revnet.trainable)
        return outputs, [grads[0], *grads[1]]

    return model, run_revnet


def outputs_and_gradients(model, x, **arguments):
    """The gradients are those of the images, and then of the trained weights."""
    outputs, grads = _differentiated(
        lambda x: model(x, training=True, **arguments), x, model.trainable_variables
    )
    return outputs, [grads[0], *grads[1]]


def worst_error(outputs, expected):
    """The largest error of any output, against the largest value of its level."""
    assert outputs.keys() == expected.keys()
    assert all(outputs[level].shape == expected[level].shape for level in expected)
    pairs = ((compare.flat(outputs[level]), compare.flat(expected[level])) for level in expected)
    return max(np.abs(actual - wanted).max() / np.abs(wanted).max() for actual, wanted in pairs)


def _differentiated(forward, x, weights):
    with tf.GradientTape() as tape:
        tape.watch([x, weights])
        outputs = forward(x)
        loss = compare.wavy_loss(outputs)
    return outputs, tape.gradient(loss, [x, weights])
