"""Recognizes a published ResNet's weights, under timm's, torchvision's or Transformers' keys.

The network's shape is read from a few of the tensors. A file is taken only if it holds exactly the
tensors that this shape calls for, and at most a classifier besides.
"""

import dataclasses
import itertools
import re
from collections.abc import Iterator, Mapping
from typing import TextIO

import numpy as np

from official_revnet.errors import InputError
from official_revnet.weights import resnet_variants
from official_revnet.weights.weight_files import WeightFile

Shapes = Mapping[str, tuple[int, ...]]
_NORM_TENSORS = ("weight", "bias", "running_mean", "running_var")
_UNUSED = re.compile(r".*\.num_batches_tracked|([a-z_.]+\.)?(fc|classifier)\..*")


@dataclasses.dataclass(frozen=True)
class Shape:
    """A ResNet's widths and depths, named as the backbone's options are."""

    stem_filters: int
    filters: list[int]
    bottleneck_filters: list[int] | None
    block_repeats: list[int]


@dataclasses.dataclass(frozen=True)
class Weights:
    """A ResNet's weights.

    Attributes:
      layers: For each convolution, its kernel (height, width, in, out) and then its norm's gamma,
        beta, mean and variance. The stem comes first, and a unit's shortcut follows its branch.
    """

    shape: Shape
    layers: list[list[np.ndarray]]
    revision: str


def shape_of(source: str, revision: str | None = None) -> Shape:
    """Checks the weights' description and header, without downloading them."""
    file = WeightFile(source, revision)
    _check_description(source, file)
    return _recognize(source, file.shapes())[0]


def read(source: str, revision: str | None = None, bar: TextIO | None = None) -> Weights:
    """Reads and checks all the weights. A download shows its progress on `bar`."""
    file = WeightFile(source, revision)
    _check_description(source, file)
    tensors, revision = file.read(bar)
    shape, keys = _recognize(source, {key: each.shape for key, each in tensors.items()})
    for key in itertools.chain(*keys):
        if "float" not in tensors[key].dtype.name or not np.isfinite(tensors[key]).all():
            raise InputError(
                f"{key} of {source} does not hold finite floating-point numbers. Give weights that "
                "are neither damaged nor quantized."
            )
    layers = [
        [tensors[kernel].transpose(2, 3, 1, 0), *(tensors[key] for key in norm)]
        for kernel, *norm in keys
    ]
    return Weights(shape, layers, revision)


def _not_a_resnet(source: str, reason: str) -> InputError:
    return InputError(
        f"{source} is not a plain ImageNet ResNet: {reason}. Give a ResNet-18, 34, 50, 101 or 152, "
        "or a wide one, such as timm/resnet50.a1_in1k."
    )


def _check_description(source: str, file: WeightFile) -> None:
    if difference := resnet_variants.find_difference(file):
        raise _not_a_resnet(source, difference)


def _timm_key(key: str) -> str:
    """Renames a key of Transformers to timm's, which is torchvision's too."""
    key = re.sub(r"encoder\.stages\.(\d+)\.layers", lambda m: f"layer{int(m[1]) + 1}", key)
    key = key.replace("embedder.embedder", "layer.0")
    key = re.sub(r"layer\.(\d)\.convolution", lambda m: f"conv{int(m[1]) + 1}", key)
    key = re.sub(r"layer\.(\d)\.normalization", lambda m: f"bn{int(m[1]) + 1}", key)
    key = key.replace("shortcut.convolution", "downsample.0")
    return key.replace("shortcut.normalization", "downsample.1")


def _recognize(source: str, shapes: Shapes) -> tuple[Shape, list[list[str]]]:
    """Returns the network's shape, and the file's keys in the order of `Weights.layers`."""
    keys = {_timm_key(key): key for key in shapes if not _UNUSED.fullmatch(key)}
    # A wrapper, such as DataParallel, puts its name before every key.
    first = min((key for key in keys if key.endswith("conv1.weight")), key=len, default="")
    prefix = first.removesuffix("conv1.weight")
    keys = {name.removeprefix(prefix): key for name, key in keys.items()}
    found = {name: shapes[key] for name, key in keys.items()}
    try:
        shape = _infer_shape(found)
        layers = list(_expected_layers(shape, channels=found["conv1.weight"][1]))
    except LookupError as error:
        raise _not_a_resnet(source, "it lacks a ResNet's stem or one of its four stages") from error
    for name, expected in (item for layer in layers for item in layer.items()):
        if name not in found:
            raise _not_a_resnet(source, f"it lacks {name}")
        if (actual := found.pop(name)) != expected:
            raise _not_a_resnet(source, f"{keys[name]} has the shape {actual}, not {expected}")
    if found:
        raise _not_a_resnet(source, f"it also has {keys[min(found)]}")
    return shape, [[keys[name] for name in layer] for layer in layers]


def _infer_shape(shapes: Shapes) -> Shape:
    stages = [f"layer{number}" for number in range(1, 5)]

    def widths(conv: str) -> list[int]:
        return [shapes[f"{stage}.0.{conv}.weight"][0] for stage in stages]

    depths = [
        len({key.split(".")[1] for key in shapes if key.startswith(f"{stage}.")})
        for stage in stages
    ]
    stem = shapes["conv1.weight"][0]
    if "layer1.0.conv3.weight" in shapes:
        return Shape(stem, widths("conv3"), widths("conv1"), depths)
    return Shape(stem, widths("conv2"), None, depths)


def _expected_layers(shape: Shape, channels: int) -> Iterator[Shapes]:
    """Yields the keys and shapes of each convolution with its norm."""

    def layer(conv: str, norm: str, inputs: int, outputs: int, size: int) -> Shapes:
        vectors = {f"{norm}.{name}": (outputs,) for name in _NORM_TENSORS}
        return {f"{conv}.weight": (outputs, inputs, size, size), **vectors}

    yield layer("conv1", "bn1", channels, shape.stem_filters, 7)
    channels = shape.stem_filters
    for stage, (width, depth) in enumerate(zip(shape.filters, shape.block_repeats, strict=True)):
        inner = shape.bottleneck_filters[stage] if shape.bottleneck_filters else None
        branch = [(inner, 1), (inner, 3), (width, 1)] if inner else [(width, 3), (width, 3)]
        for index in range(depth):
            unit, inputs = f"layer{stage + 1}.{index}", channels
            for number, (outputs, size) in enumerate(branch, 1):
                yield layer(f"{unit}.conv{number}", f"{unit}.bn{number}", channels, outputs, size)
                channels = outputs
            if inputs != width or (stage and not index):
                yield layer(f"{unit}.downsample.0", f"{unit}.downsample.1", inputs, width, 1)
