"""A RevNet or a ResNet, as each method builds it."""

import functools
from typing import Any

import tensorflow as tf
import tf_keras
from official.vision.modeling.backbones import resnet, resnet_deeplab, revnet
from official.vision.modeling.layers import nn_blocks
from tf_keras.src.mixed_precision import autocast_variable

from benchmarks import cases
from official_revnet import RevNet, recompute_grad
from official_revnet.modeling.resnet import family as resnets
from official_revnet.modeling.revnet.family import NETWORKS

TINY_RESNET = {"model_id": 10, "depth_multiplier": 1 / 8}
_BACKPROP = {
    "exact": "reverse",
    cases.PAPER: "reverse",
    cases.TF_RECOMPUTE: "store",
}


def build(case: cases.Case, **options: Any) -> tf_keras.Model:
    shape = tf_keras.layers.InputSpec(shape=[None, case.size, case.size, 3])
    filters, repeats = _shape_of(case)
    if case.method in (cases.RESNET, cases.RECOMPUTED_RESNET):
        if "output_stride" in options:
            model = resnet_deeplab.DilatedResNet(case.resnet, input_specs=shape, **options)
        elif case.tiny:
            model = resnet.ResNet(input_specs=shape, **TINY_RESNET, **options)
        else:
            model = resnet.ResNet(case.resnet or 101, shape, **options)
        for block in model.layers if case.method == cases.RECOMPUTED_RESNET else ():
            if isinstance(block, nn_blocks.BottleneckBlock):
                block.call = _recomputed(block.call, case.mode == "xla")
        return model
    if case.method in resnets.LAYOUTS:
        repeats = [spec[-1] for spec in resnet.RESNET_SPECS[case.resnet]]
        return RevNet(input_specs=shape, layout=case.method, block_repeats=repeats, **options)
    if case.method == cases.GARDEN:
        _let_garden_run_in_half_precision()
        stages = zip(filters, repeats, strict=True)
        revnet.REVNET_SPECS[case.revnet] = [("bottleneck", *stage) for stage in stages]
        return revnet.RevNet(case.revnet, shape, **options)
    model = RevNet(
        input_specs=shape,
        **revnet_block(case),
        **options,
    )
    if case.method == cases.TF_RECOMPUTE:
        stem, built_stages = model.stem_and_stages()
        units: dict[Any, Any] = {stem: [stem.call], **{each: each.units for each in built_stages}}
        for layer, own in units.items():
            layer.call = functools.partial(_in_stock_recompute, list(own))
    return model


def revnet_block(case: cases.Case) -> dict[str, Any]:
    """Returns the `revnet:` block of one of our RevNets."""
    filters, repeats = _shape_of(case)
    return {
        "model_id": case.revnet,
        "layout": "paper" if case.method == cases.PAPER else "garden",
        "filters": filters,
        "block_repeats": repeats,
        "backprop": _BACKPROP.get(case.method, case.method),
        "exact": case.method == "exact",
    }


def _shape_of(case: cases.Case) -> tuple[list[int], list[int]]:
    """Returns a RevNet's filters and units, by stage."""
    if case.tiny:
        return [*cases.TINY_FILTERS], [*cases.TINY_REPEATS]
    network = NETWORKS[case.revnet]
    return [*network.filters], [count * case.depth for count in network.block_repeats]


def _recomputed(call: Any, compiled: bool) -> Any:
    """Uses the better wrapper for the mode. Under XLA, `tf.recompute_grad` saves less."""
    wrap = recompute_grad if compiled else tf.recompute_grad
    return lambda x, training=None: wrap(functools.partial(_in_training, call))(x)


def _in_stock_recompute(units: list[Any], x: tf.Tensor, training: Any = None) -> tf.Tensor:
    for unit in units:
        if isinstance(unit, tf_keras.layers.Layer):
            unit._manual_grads = False
        x = tf.recompute_grad(functools.partial(_in_training, unit))(x)
    return x


def _in_training(unit: Any, x: tf.Tensor) -> tf.Tensor:
    with autocast_variable.enable_auto_cast_variables(x.dtype):
        return unit(x, training=True)


def _let_garden_run_in_half_precision() -> None:
    """Patches its backward pass, which finds weights by a `ref()` that casting changes."""
    autocast_variable.AutoCastVariable.ref = lambda self: self._variable.ref()
