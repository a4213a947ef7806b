"""Generated ResNet weights under timm's keys, and the network in plain float64 ops.

It shares no code with the package.
"""

import re

import numpy as np
import tensorflow as tf
from safetensors.numpy import save_file

NORM = ("weight", "bias", "running_mean", "running_var")


def generate(repeats=(1, 4, 2, 1), widths=(8, 12, 12, 16), inner=(3, 4, 4, 5), stem=5):
    """Without `inner`, a unit has two 3x3 convolutions."""
    random, tensors = np.random.default_rng(0), {}

    def add(conv, norm, outputs, inputs, size):
        shape = (outputs, inputs, size, size)
        tensors[f"{conv}.weight"] = random.normal(0, (inputs * size**2) ** -0.5, shape)
        for name, middle in zip(NORM, (1, 0, 0, 1), strict=True):
            tensors[f"{norm}.{name}"] = random.uniform(middle - 0.3, middle + 0.3, outputs)
        tensors[f"{norm}.num_batches_tracked"] = np.array(7)

    add("conv1", "bn1", stem, 3, 7)
    before = stem
    for stage, (count, width) in enumerate(zip(repeats, widths, strict=True)):
        for index in range(count):
            unit = f"layer{stage + 1}.{index}"
            convs = [(width, before, 3), (width, width, 3)]
            if inner:
                middle = inner[stage]
                convs = [(middle, before, 1), (middle, middle, 3), (width, middle, 1)]
            for number, conv in enumerate(convs, 1):
                add(f"{unit}.conv{number}", f"{unit}.bn{number}", *conv)
            if index == 0 and (stage or before != width):
                add(f"{unit}.downsample.0", f"{unit}.downsample.1", width, before, 1)
            before = width
    tensors |= {"fc.weight": np.zeros([10, before]), "fc.bias": np.zeros(10)}
    return {key: t.astype(np.float32) if t.ndim else t for key, t in tensors.items()}


def save(folder, tensors=None, name="model.safetensors"):
    folder.mkdir(parents=True, exist_ok=True)
    save_file(generate() if tensors is None else tensors, folder / name)
    return folder / name


class Reference:
    """Holds the weights by their keys."""

    def __init__(self, tensors):
        self.weights = {key: tf.constant(each, tf.float64) for key, each in tensors.items()}

    def gradient_of(self, variable, grads):
        """Finds, by its name, a backbone variable's gradient among those of `weights`."""
        *scopes, layer, kind = variable.name.removesuffix(":0").split("/")
        prefix, number = "", "1"
        if scopes != ["stem"]:
            stage, unit = (int(re.search(r"\d+", each)[0]) for each in scopes)
            prefix, number = f"layer{stage - 1}.{unit}.", layer.partition("_")[2]
        is_conv = kind == "kernel"
        name = f"{'conv' if is_conv else 'bn'}{number}"
        if number == "shortcut":
            name = f"downsample.{0 if is_conv else 1}"
        grad = grads[f"{prefix}{name}.{'bias' if kind == 'beta' else 'weight'}"]
        return tf.transpose(grad, [2, 3, 1, 0]) if is_conv else grad

    def __call__(self, images, rewired=False, training=False):
        self._training = training
        x = tf.nn.relu(self._layer("conv1", "bn1", tf.cast(images, tf.float64), 2))
        x = tf.nn.max_pool2d(_padded(x, 1, -np.inf), 3, 2, "VALID")
        outputs = {}
        for stage in range(1, 5):
            units = [f"layer{stage}.{index}" for index in range(40)]
            first, *later = (each for each in units if f"{each}.conv1.weight" in self.weights)
            stride = 2 if stage > 1 else 1
            shortcut = x
            if f"{first}.downsample.0.weight" in self.weights:
                shortcut = self._layer(f"{first}.downsample.0", f"{first}.downsample.1", x, stride)
            x = tf.nn.relu(shortcut + self._branch(first, x, stride))
            if rewired and len(later) > 2:
                a = c = x
                for unit in later:
                    a, c = c, a + tf.maximum(self._branch(unit, tf.nn.relu(c)), -tf.nn.relu(c))
                x = tf.nn.relu((a + c) / 2)
            else:
                for unit in later:
                    x = tf.nn.relu(x + self._branch(unit, x))
            outputs[str(stage + 1)] = x
        return outputs

    def _branch(self, unit, x, stride=1):
        strides = (1, stride, 1) if f"{unit}.conv3.weight" in self.weights else (stride, 1)
        for number, each in enumerate(strides, 1):
            x = tf.nn.relu(x) if number > 1 else x
            x = self._layer(f"{unit}.conv{number}", f"{unit}.bn{number}", x, each)
        return x

    def _layer(self, conv, norm, x, stride):
        kernel = tf.transpose(self.weights[f"{conv}.weight"], [2, 3, 1, 0])
        x = tf.nn.conv2d(_padded(x, kernel.shape[0] // 2), kernel, stride, "VALID")
        gamma, beta, mean, variance = (self.weights[f"{norm}.{name}"] for name in NORM)
        if self._training:
            mean, variance = tf.nn.moments(x, [0, 1, 2])
        return (x - mean) / tf.sqrt(variance + 1e-5) * gamma + beta


def _padded(x, margin, value=0):
    return tf.pad(x, [[0, 0], [margin] * 2, [margin] * 2, [0, 0]], constant_values=value)
