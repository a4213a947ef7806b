"""`rev_block`: reversible layers made of any callables. `couplings` has the algorithm."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from official_revnet.reversible import couplings
from official_revnet.reversible.compat import callables, keras_versions, tf_internals, v1_variables
from official_revnet.reversible.replay import mutations

Functions = Callable[..., tf.Tensor] | Sequence[Callable[..., tf.Tensor]]


@tf_internals.unconverted
def rev_block(
    x1: tf.Tensor,
    x2: tf.Tensor,
    f: Functions,
    g: Functions,
    num_layers: int = 1,
    f_side_input: Any = None,
    g_side_input: Any = None,
    is_training: bool = True,
    exact: bool = False,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Applies `y1 = x1 + f(x2)`, `y2 = x2 + g(y1)` repeatedly, keeping only the last outputs.

    Args:
      x1: The first stream, of any rank.
      x2: The second stream.
      f: A function, module or Keras layer, whose weights all layers share; or a list with one per
        layer. A function that uses `tf.compat.v1.get_variable` gets weights of its own per layer.
      g: Likewise.
      num_layers: How many times to apply the two.
      f_side_input: If given, the call is `f(x2, f_side_input)`. It gets gradients.
      g_side_input: Likewise.
      is_training: False gives plain autodiff. It is not passed to `f` and `g` as `training`.
      exact: Rounds the streams to multiples of 2**-12 so that they are rebuilt bit for bit.

    Returns:
      `y1` and `y2`.
    """
    if keras_versions.is_symbolic((x1, x2, f_side_input, g_side_input)):
        raise TypeError(
            "rev_block is a function, so a Keras functional model would not track the weights of "
            "f and g. Use the layer RevBlock there."
        )
    functions = in_order(f, g, num_layers)
    plain = [function for function in functions if not callables.is_stateful(function)]
    return run(
        (x1, x2),
        functions,
        (f_side_input, g_side_input),
        v1_variables.BlockVariables.shared_by(plain),
        couplings.Options("rev_block", "reverse" if is_training else "store", exact),
    )


def in_order(f: Functions, g: Functions, num_layers: int) -> list[Callable[..., tf.Tensor]]:
    """Returns the first layer's F and G, then the second's, and so on."""
    if isinstance(num_layers, bool) or not hasattr(num_layers, "__index__") or num_layers < 1:
        raise ValueError(f"num_layers is {num_layers!r}. It must be a whole number, at least 1.")
    columns = []
    for name, given in (("f", f), ("g", g)):
        column = list(given) if isinstance(given, Sequence) else [given] * num_layers
        if len(column) != num_layers:
            raise ValueError(
                f"{name} lists {len(column)} callables, but num_layers is {num_layers}. Give one "
                "per layer, or a single callable for all layers."
            )
        if not all(map(callable, column)):
            raise TypeError(f"{name} is {given!r}. Give a function, module or layer, or a list.")
        columns.append(column)
    return [function for layer in zip(*columns, strict=True) for function in layer]


def run(
    streams: Sequence[tf.Tensor],
    functions: Sequence[Callable[..., tf.Tensor]],
    side_inputs: Sequence[Any],
    variables: v1_variables.BlockVariables,
    options: couplings.Options,
    *,
    training: Any = None,
    inverse: bool = False,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Applies the couplings to both streams, for `rev_block` and `RevBlock` alike."""
    streams = [tf.convert_to_tensor(stream) for stream in streams]
    if not streams[0].dtype.is_floating or streams[0].dtype != streams[1].dtype:
        raise TypeError(
            f"The streams of {options.name} are {streams[0].dtype.name} and "
            f"{streams[1].dtype.name}. Cast them to one floating-point type."
        )
    steps = []
    for index, function in enumerate(functions):
        layer, target = divmod(index, 2)
        name = f"{'FG'[target]} ({callables.describe(function)}) in layer {layer} of {options.name}"
        bound = _with_side_input(function, training, side_inputs[target], name)
        if not callables.is_stateful(function):
            bound = variables.scoped(bound, f"revlayer_{layer}/{'fg'[target]}")
        steps.append(couplings.Coupling(bound, target, name))
    y1, y2 = (couplings.inverse if inverse else couplings.forward)(steps, streams, options)
    keras_versions.refuse_untracked(functions)
    return y1, y2


def _with_side_input(
    function: Callable[..., tf.Tensor], training: Any, side_input: Any, name: str
) -> Callable[[tf.Tensor], tf.Tensor]:
    if side_input is None or not tf.nest.flatten(side_input):
        return callables.bind(function, training)
    # The caller may change the containers before the replay.
    side_input = tf.nest.map_structure(lambda leaf: leaf, side_input)
    containers = mutations.Containers({"side_input": side_input})
    guard = mutations.Guard(containers.others, name)
    bound = callables.bind(function, training, side_input)

    @tf_internals.unconverted
    def guarded(stream: tf.Tensor) -> tf.Tensor:
        with guard.run():
            residual = bound(stream)
        if written := containers.changes():
            raise ValueError(
                f"{name} writes to its argument {min(written)}, but a reversible step can pass on "
                "nothing besides its result. Compute that outside, or use recompute_grad."
            )
        return residual

    return guarded
