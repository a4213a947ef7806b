"""Keeps a function's inputs and recomputes its activations in the backward pass."""

from collections.abc import Sequence

import tensorflow as tf

from official_revnet.reversible import fences, passes, replay, segment, tf_internals
from official_revnet.reversible.replay import Gradient


@tf_internals.unconverted
def recomputed(
    function: replay.TensorFunction,
    inputs: Sequence[tf.Tensor],
    name: str,
    *,
    verify: bool = True,
    use_data_dep: bool = False,
    release_together: bool = False,
) -> list[tf.Tensor]:
    """Returns `function(*inputs)`, a list of tensors. See `Segment` for the options."""
    if not segment.is_worthwhile():
        return list(function(*inputs))
    current = segment.Segment(foreign=verify)
    with current.forward():
        outputs, call = current.call(function, inputs, name, verify)

    def backward(helper: segment.Backward, _: object, grads: list[Gradient]) -> list[Gradient]:
        fenced_inputs, grads = helper.prepare(call, (list(inputs), grads))
        # On a CPU, XLA drops the fence and would merge the replay with the forward pass.
        if use_data_dep or (verify and passes.is_compiled()):
            fenced_inputs = fences.after_values(fenced_inputs, grads)
        return helper.replay(call, fenced_inputs, grads)[1]

    return current.finish(
        inputs, outputs, backward, keep_outputs=False, release_together=release_together
    )
