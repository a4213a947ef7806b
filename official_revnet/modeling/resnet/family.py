"""Describes the ResNets: their defaults, their fixed settings and their published weights.

The layout `resnet` is the published network. `rewired` runs its long stages on two streams.
"""

import dataclasses
import os
from collections.abc import Container
from typing import Any, TextIO

import tensorflow as tf

from official_revnet.modeling import option_checks
from official_revnet.modeling.factories import LayerFactory
from official_revnet.modeling.families import Blueprint, PretrainedFamily
from official_revnet.modeling.option_checks import OptionError
from official_revnet.modeling.options import Options
from official_revnet.modeling.resnet import building, rewiring
from official_revnet.modeling.stem import Stem
from official_revnet.weights import resnet_weights
from official_revnet.weights.resnet_weights import Shape

# Some published variances are far below it, so it is part of the function.
NORM_EPSILON = 1e-5
_RESNET_50 = Shape(64, [256, 512, 1024, 2048], [64, 128, 256, 512], [3, 4, 6, 3])


class ResNets(PretrainedFamily):
    own_options = ("pretrained", "stem_filters", "bottleneck_filters")
    fixed_arguments = ("activation", "norm_epsilon")
    shape_options = tuple(field.name for field in dataclasses.fields(Shape))

    def __init__(self, layout: str, rewired: bool) -> None:
        super().__init__(layout)
        self._rewired = rewired
        if not rewired:
            self.backprop_modes = ("recompute", "store")

    def stage_sizes(self, options: Options) -> tuple[list[int], list[int]]:
        if not self._rewired and (
            "reverse" in option_checks.as_list(options.backprop) or options.exact
        ):
            raise OptionError(
                f"layout {self.layout} has one stream, so it cannot take `backprop: reverse` or "
                "`exact`. Set layout to rewired, or backprop to recompute or store.",
                *("layout", "backprop", "exact"),
            )
        shape = _shape(options)
        return shape.filters, shape.block_repeats

    def make_stem(self, blueprint: Blueprint) -> Stem:
        return blueprint.make_stem(_shape(blueprint.options).stem_filters, symmetric=True)

    def apply_stages(self, blueprint: Blueprint, inputs: tf.Tensor) -> list[tf.Tensor]:
        stages = building.make_stages(blueprint, _shape(blueprint.options), self._rewired)
        return [inputs := stage(inputs) for stage in stages]

    def fill_defaults(self, options: Options, given: Container[str]) -> None:
        super().fill_defaults(options, given)
        for name in ("model_id", "stem"):  # An experiment may have set them for its RevNet.
            if name not in given:
                setattr(options, name, getattr(type(options), name))

    def fit_factory(self, factory: LayerFactory) -> LayerFactory:
        """Sets the published epsilon. Refuses another activation, or an epsilon that was chosen."""
        allowed = (NORM_EPSILON, LayerFactory.norm_epsilon)
        if factory.activation != "relu" or factory.norm_epsilon not in allowed:
            raise ValueError(
                f"A ResNet's layouts have the published activation, 'relu', and norm_epsilon, "
                f"{NORM_EPSILON}. Leave both arguments out."
            )
        return dataclasses.replace(factory, norm_epsilon=NORM_EPSILON)

    def explain_misplaced(self, name: str, options: Options) -> str:
        return (
            f"{name} is for a ResNet, but layout is {options.layout}. Set layout to rewired or "
            "resnet, and remove any model_id, stem, filters and block_repeats."
        )

    def read_shape(self, options: Options) -> dict[str, Any]:
        if options.stem_filters and options.filters and options.block_repeats:
            return {name: getattr(options, name) for name in self.shape_options}
        source = os.fspath(options.pretrained or "")
        return _agreed_shape(options, resnet_weights.shape_of(source, options.revision))

    def read_weights(
        self, options: Options, bar: TextIO | None = None
    ) -> tuple[resnet_weights.Weights, dict[str, Any]]:
        weights = resnet_weights.read(os.fspath(options.pretrained or ""), options.revision, bar)
        return weights, _agreed_shape(options, weights.shape)

    def assign_weights(self, weights: resnet_weights.Weights, backbone: Any) -> None:
        building.assign(weights, backbone)

    def explain_freezing(self, options: Options) -> str | None:
        if not self._rewired or max(_shape(options).block_repeats) <= rewiring.SHORT_STAGE:
            return None
        return (
            "this backbone is frozen, but rewiring has changed the published features and only "
            "training wins them back. Use `layout: resnet` for a frozen backbone."
        )


LAYOUTS = {"rewired": ResNets("rewired", rewired=True), "resnet": ResNets("resnet", rewired=False)}


def _shape(options: Options) -> Shape:
    """Returns the widths and depths that the options give, with ResNet-50's for the rest."""
    base, inner = _RESNET_50, options.bottleneck_filters
    if inner is not None or options.filters is None:
        inner = option_checks.counts_per_stage(
            "bottleneck_filters", inner, base.bottleneck_filters or ()
        )
    stem = base.stem_filters if options.stem_filters is None else options.stem_filters
    if type(stem) is not int or stem < 1:
        message = f"stem_filters is {stem!r}. Give a positive whole number."
        raise OptionError(message, "stem_filters")
    widths = option_checks.counts_per_stage("filters", options.filters, base.filters)
    if inner and len(inner) != len(widths):
        message = f"bottleneck_filters is {inner}. Give one entry per stage."
        raise OptionError(message, "bottleneck_filters", "filters")
    depths = option_checks.counts_per_stage(
        "block_repeats", options.block_repeats, base.block_repeats
    )
    return Shape(stem, widths, inner, depths)


def _agreed_shape(options: Options, shape: Shape) -> dict[str, Any]:
    """Returns the weights' `shape` as options. Refuses options that contradict it."""
    for name, value in vars(shape).items():
        own = getattr(options, name)
        if own is not None and (list(own) if option_checks.is_list(own) else own) != value:
            raise OptionError(
                f"{name} is {own}, but {options.pretrained} has {value}. Remove {name}: "
                "`pretrained` sets the network's shape.",
                name,
            )
    return dict(vars(shape))
