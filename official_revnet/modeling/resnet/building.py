"""Makes a ResNet's stages from the backbone's options, and gives them published weights."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from official_revnet.modeling.families import Blueprint
from official_revnet.modeling.resnet.rewiring import ResNetStage
from official_revnet.modeling.resnet.units import ResNetUnit
from official_revnet.weights import resnet_weights


def make_stages(
    blueprint: Blueprint, shape: resnet_weights.Shape, rewired: bool
) -> Iterator[ResNetStage]:
    common = {"options": blueprint.factory.as_arguments(), **blueprint.layer_arguments}
    channels, earlier_rate = shape.stem_filters, 1
    for index, spec in enumerate(blueprint.stages):
        inner = shape.bottleneck_filters[index] if shape.bottleneck_filters else None
        rate, projects = spec.dilation_rate, index > 0 or channels != spec.filters
        # A convolution that gives up its stride still reads its input at the earlier spacing.
        wiring = [(spec.strides, (earlier_rate, rate), projects)]
        wiring += [(1, (rate, rate), False)] * (spec.block_repeats - 1)
        units = [
            ResNetUnit(
                spec.filters,
                inner,
                strides,
                rates,
                projected,
                spec.drop_rate,
                name=f"unit_{number}",
                **common,
            )
            for number, (strides, rates, projected) in enumerate(wiring)
        ]
        exact, policy = blueprint.options.exact, blueprint.policy
        yield ResNetStage(
            units, spec.backprop, exact, rewired=rewired, dtype=policy, name=spec.name
        )
        channels, earlier_rate = spec.filters, rate


def assign(weights: resnet_weights.Weights, backbone: Any) -> None:
    """Gives every variable of a `RevNet` of their shape its published value."""
    stem, stages = backbone.stem_and_stages()
    units = [unit for stage in stages for unit in stage.units]
    pairs = [stem.sublayers, *(pair for unit in units for pair in unit.convs_and_norms())]
    for (conv, norm), (kernel, *vectors) in zip(pairs, weights.layers, strict=True):
        kernel = _for_channels(kernel.astype(conv.dtype), conv.kernel.shape[2])
        variables = [conv.kernel, norm.gamma, norm.beta, norm.moving_mean, norm.moving_variance]
        for variable, value in zip(variables, [kernel, *vectors], strict=True):
            variable.assign(value.astype(conv.dtype))


def _for_channels(kernel: np.ndarray, channels: int) -> np.ndarray:
    """Adapts the stem's kernel, such that a grey image gives the same response as before.

    Fewer channels share the colours' sum. More take the colours in turn, and share each.
    """
    stored = kernel.shape[2]
    if channels < stored:
        return np.repeat(kernel.sum(2, keepdims=True) / channels, channels, axis=2)
    colours = np.arange(channels) % stored
    return kernel[:, :, colours] / np.bincount(colours)[colours, None].astype(kernel.dtype)
