"""Compiles a model's network for validation and prediction.

What surrounds the network stays uncompiled: XLA has no kernels for decoding images, for some kinds
of box suppression or for every metric, and it compiles anew for each shape.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
import tf_keras

from official_revnet.garden.tasks import kinds
from official_revnet.reversible.compat import tf_internals

_DENSE_PARTS = ("backbone", "decoder", "head", "rpn_head", "detection_head", "mask_head")


class CompiledNetwork:
    """A classifier's whole model, or the backbone, decoder and heads of another, compiled by XLA.

    A part whose inputs have a size that is unknown while tracing, besides the batch's, is left out.

    Args:
      batch: Pads batches to a multiple of this, so that one program serves all smaller ones.
    """

    def __init__(self, task_config: Any, model: tf_keras.Model, batch: int = 1) -> None:
        if kinds.classifies(task_config):
            parts = [model]
        else:
            parts = tf.nest.flatten([getattr(model, name, None) for name in _DENSE_PARTS])
        layers = (each for each in parts if isinstance(each, tf_keras.layers.Layer))
        self._calls = [(layer, _compiled(layer.call, batch)) for layer in layers]

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Makes the model use the compiled parts in whatever is traced or run inside."""
        with contextlib.ExitStack() as stack:
            for layer, call in self._calls:
                attributes = vars(layer)
                if "call" in attributes:  # Recomputed heads have one of their own.
                    stack.callback(attributes.update, call=attributes["call"])
                else:
                    stack.callback(attributes.pop, "call")
                attributes["call"] = call
            yield


def _compiled(call: Callable[..., Any], batch: int) -> Callable[..., Any]:
    function = tf.function(lambda inputs, **options: call(inputs, **options), jit_compile=True)

    @tf_internals.unconverted
    def call_compiled(inputs: Any, *args: Any, **options: Any) -> Any:
        tensors = tf.nest.flatten(inputs)
        if args or not all(tf.is_tensor(x) and x.shape[1:].is_fully_defined() for x in tensors):
            return call(inputs, *args, **options)
        if batch == 1:
            return function(inputs, **options)
        size = tf.shape(tensors[0])[0]

        def pad(x: tf.Tensor) -> tf.Tensor:
            padded = tf.pad(x, [[0, -size % batch]] + [[0, 0]] * (x.shape.rank - 1))
            return tf.ensure_shape(padded, [None, *x.shape[1:]])

        outputs = function(tf.nest.map_structure(pad, inputs), **options)
        return tf.nest.map_structure(lambda x: x[:size], outputs)

    return call_compiled
