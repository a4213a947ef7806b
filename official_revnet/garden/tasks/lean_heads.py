"""Changes a built detector or segmenter so that its pyramid and heads keep little.

It replaces methods of the layers. Wrapping the layers would move their weights in checkpoints.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf
import tf_keras

from official_revnet.garden import garden_internals
from official_revnet.modeling import convolving, factories
from official_revnet.reversible import fences, halves
from official_revnet.reversible.compat import tf_internals
from official_revnet.reversible.recompute_grad import recompute_grad

# In the order in which they are called.
_RCNN_HEADS = ("rpn_head", "detection_head", "mask_head")


def apply_to(model: tf_keras.Model) -> None:
    parts = model.checkpoint_items
    if head := parts.get("head"):
        # RetinaNet's head has two towers for each level, of which one at a time is replayed.
        method = garden_internals.TOWER if hasattr(head, garden_internals.TOWER) else "call"
        setattr(head, method, recompute_grad(getattr(head, method)))
    turns, rcnn_heads = fences.Turns(), tf.nest.flatten([parts.get(name) for name in _RCNN_HEADS])
    for index, head in enumerate(filter(None, rcnn_heads)):
        is_for_masks = head is parts.get("mask_head")
        call = _recomputed_in_two_parts(head) if is_for_masks else recompute_grad(head.call)
        head.call = turns.join(call, is_first=index == 0)
    if mask_head := parts.get("mask_head"):
        # A late kernel gradient would keep one more upsampled activation, at the step's peak.
        for layer in _convolutions(mask_head):
            layer.convolution_op = _with_gradients_together(layer.convolution_op)
    if decoder := parts.get("decoder"):
        decoder.call = _recomputed_from_streams(decoder.call)
        for layer in _convolutions(decoder):
            if max(layer.dilation_rate) > 1:
                layer.convolution_op = functools.partial(convolving.convolve, layer)


def _convolutions(part: tf_keras.layers.Layer) -> list[tf_keras.layers.Conv2D]:
    return [layer for layer in part.submodules if type(layer) is tf_keras.layers.Conv2D]


def _with_gradients_together(convolution_op: Callable[..., Any]) -> Callable[..., Any]:
    @tf_internals.unconverted
    def convolve(inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return convolution_op(*factories.with_gradients_together(inputs, kernel))

    return convolve


def _recomputed_in_two_parts(mask_head: tf_keras.layers.Layer) -> Callable[..., Any]:
    """Keeps the tower's activations apart from the upsampled ones, which set the step's peak."""
    tower = recompute_grad(functools.partial(garden_internals.mask_tower, mask_head))
    masks = recompute_grad(functools.partial(garden_internals.masks_from_tower, mask_head))

    @tf_internals.unconverted
    def recomputed(inputs: list[tf.Tensor], training: bool | None = None) -> tf.Tensor:
        crops, classes = inputs
        return masks(tower(crops), classes)

    return tf.__internal__.decorator.make_decorator(mask_head.call, recomputed)


def _recomputed_from_streams(call: Callable[..., Any]) -> Callable[..., Any]:
    """Recomputes a decoder from the halves of each level, which a RevNet's stages keep anyway."""

    def from_halves(parts: Mapping[str, list[tf.Tensor]], *args: Any, **kwargs: Any) -> Any:
        return call({level: tf.concat(each, -1) for level, each in parts.items()}, *args, **kwargs)

    @tf_internals.unconverted
    def recomputed(inputs: Mapping[str, tf.Tensor], *args: Any, **kwargs: Any) -> Any:
        parts = {level: halves.as_kept(each, -1) for level, each in inputs.items()}
        return recompute_grad(from_halves)(parts, *args, **kwargs)

    return tf.__internal__.decorator.make_decorator(call, recomputed)
