"""Keeps a function's inputs and recomputes its activations in the backward pass."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from official_revnet.reversible import remaking, segment
from official_revnet.reversible.compat import tf_internals
from official_revnet.reversible.replay import passes, recordings
from official_revnet.reversible.replay.recordings import Gradient


@tf_internals.unconverted
def recomputed(
    function: recordings.TensorFunction,
    inputs: Sequence[tf.Tensor],
    name: str,
    *,
    has_user_code: bool = True,
    use_data_dep: bool = False,
    tupleize_grads: bool = False,
    on_recorded: Callable[[remaking.Origin], None] | None = None,
) -> list[tf.Tensor]:
    """Returns `function(*inputs)`, a list of tensors. See `Segment` for the options.

    `on_recorded` is given what it takes to make the last of them again.
    """
    if not segment.is_worthwhile():
        return list(function(*inputs))
    current = segment.Segment(has_user_code)
    with current.forward():
        outputs, call = current.call(function, inputs, name)
    if on_recorded:
        on_recorded(remaking.Origin(call, inputs))

    def backward(helper: segment.Backward, _: object, grads: list[Gradient]) -> list[Gradient]:
        # On a CPU, XLA drops the fence and would merge the replay with the forward pass.
        after_values = use_data_dep or (has_user_code and passes.is_compiled())
        return helper.recompute(call, inputs, grads, after_values)

    return current.finish(
        inputs, outputs, backward, keep_outputs=False, tupleize_grads=tupleize_grads
    )
