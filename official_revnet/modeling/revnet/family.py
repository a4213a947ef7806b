"""Describes the RevNets: their sizes by `model_id`, and where each layout puts norms and shortcuts.

The `garden` layout has a norm and an activation before the first F and G of each later stage. The
`paper` layout has them before every F and G but the network's first, and projects the shortcuts
around its bottlenecks.
"""

import dataclasses
from collections.abc import Callable

import tensorflow as tf
import tf_keras

from official_revnet.modeling import option_checks, shortcuts
from official_revnet.modeling.data_format import channel_axis
from official_revnet.modeling.factories import LayerFactory
from official_revnet.modeling.families import Blueprint, Family, StageSpec
from official_revnet.modeling.inner_blocks import BottleneckResidualInner, ResidualInner
from official_revnet.modeling.options import Options
from official_revnet.modeling.reversible_layers import ReversibleLayer
from official_revnet.modeling.stages import Stage
from official_revnet.modeling.stem import Stem


@dataclasses.dataclass(frozen=True)
class Network:
    bottleneck: bool
    filters: tuple[int, ...]
    block_repeats: tuple[int, ...]


NETWORKS = {
    38: Network(bottleneck=False, filters=(32, 64, 112), block_repeats=(3, 3, 3)),
    56: Network(bottleneck=True, filters=(128, 256, 512, 832), block_repeats=(2, 2, 3, 2)),
    104: Network(bottleneck=True, filters=(128, 256, 512, 832), block_repeats=(2, 2, 11, 2)),
    110: Network(bottleneck=False, filters=(32, 64, 128), block_repeats=(9, 9, 9)),
    164: Network(bottleneck=True, filters=(32, 64, 128), block_repeats=(9, 9, 9)),
}


class RevNets(Family):
    own_options = ("model_id", "stem", "stem_only_options")

    def stage_sizes(self, options: Options) -> tuple[list[int], list[int]]:
        network = NETWORKS[options.model_id]
        widths = option_checks.counts_per_stage("filters", options.filters, network.filters)
        if any(width % 2 for width in widths):
            raise option_checks.OptionError(
                f"filters is {widths}. Each must be even, to be split into two streams.", "filters"
            )
        repeats = network.block_repeats
        return widths, option_checks.counts_per_stage(
            "block_repeats", options.block_repeats, repeats
        )

    def make_stem(self, blueprint: Blueprint) -> Stem:
        return blueprint.make_stem(blueprint.stages[0].filters)

    def apply_stages(self, blueprint: Blueprint, inputs: tf.Tensor) -> list[tf.Tensor]:
        bottleneck = NETWORKS[blueprint.options.model_id].bottleneck
        block = BottleneckResidualInner if bottleneck else ResidualInner
        return [
            inputs := apply_stage(blueprint, spec, inputs, block, batch_norm_first=index > 0)
            for index, spec in enumerate(blueprint.stages)
        ]


LAYOUTS = {layout: RevNets(layout) for layout in ("garden", "paper")}


def apply_stage(
    blueprint: Blueprint,
    spec: StageSpec,
    inputs: tf.Tensor,
    inner_block_fn: Callable[..., tf_keras.layers.Layer],
    batch_norm_first: bool,
) -> tf.Tensor:
    """Applies a new stage. `batch_norm_first` puts a norm and an activation before its first F."""
    paper, common = blueprint.options.layout == "paper", blueprint.layer_arguments
    arguments = {**_block_factory(blueprint).as_arguments(), **common}
    if spec.drop_rate:
        arguments["stochastic_depth_drop_rate"] = spec.drop_rate
    if spec.dilation_rate > 1:
        arguments["dilation_rate"] = spec.dilation_rate

    def inner(name: str, strides: int, norm_first: bool) -> tf_keras.layers.Layer:
        own = {"filters": spec.filters // 2, "strides": strides, "batch_norm_first": norm_first}
        block = inner_block_fn(name=name, **own, **arguments)
        # Only the first stage sets the peak, and only a bottleneck's input is its widest part.
        is_first_stage = not batch_norm_first
        block.sets_the_peak = is_first_stage and inner_block_fn is not ResidualInner
        return block

    f = inner("f", spec.strides, batch_norm_first)
    g = inner("g", 1, paper or batch_norm_first)
    projections = None
    if paper and isinstance(f, BottleneckResidualInner):
        channels = f.output_channels(f.filters)
        widens = inputs.shape[channel_axis(blueprint.data_format)] != 2 * channels
        if spec.strides > 1 or spec.dilation_rate > 1 or widens:
            kernel = (arguments["kernel_initializer"], arguments["kernel_regularizer"])
            projections = [
                shortcuts.Projection(
                    channels, spec.strides, *kernel, name=f"projection_{stream}", **common
                )
                for stream in (1, 2)
            ]
    units = [ReversibleLayer(f, g, projections=projections, name="unit_0", **common)]
    for index in range(1, spec.block_repeats):
        f, g = inner("f", 1, paper), inner("g", 1, paper)
        units.append(ReversibleLayer(f, g, name=f"unit_{index}", **common))
    exact = blueprint.options.exact
    return Stage(units, spec.backprop, exact, dtype=blueprint.policy, name=spec.name)(inputs)


def _block_factory(blueprint: Blueprint) -> LayerFactory:
    factory = blueprint.factory
    if not blueprint.options.stem_only_options:
        return factory
    return LayerFactory(
        kernel_regularizer=factory.kernel_regularizer, bn_trainable=factory.bn_trainable
    )
