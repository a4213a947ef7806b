"""The two loops over an image's windows.

The first runs each window and keeps only what the collectors ask for. The second, in the backward
pass, runs each window again, gives it the upstream gradient of the outputs that it owns, and adds
up the weights' gradients. Inside a window the stages still reverse or recompute.

That costs one more forward pass, and the overlap is computed by each window that shares it.
"""

import dataclasses
import re
from collections.abc import Callable, Sequence

import tensorflow as tf

from official_revnet.modeling.tiles import windows
from official_revnet.modeling.tiles.collectors import Collector
from official_revnet.modeling.tiles.windows import Grid, Window
from official_revnet.reversible import errors, fences, segment
from official_revnet.reversible.compat import keras_internals, tf_internals
from official_revnet.reversible.replay import passes
from official_revnet.reversible.replay.recordings import Gradient

Tensors = list[tf.Tensor]
_NAME = "tiles"
_CHANGED = (
    "A weight of a backbone with tiles changed between the forward and the backward pass, so its "
    "gradient would be wrong. Take all gradients before you apply any."
)


@dataclasses.dataclass(frozen=True)
class Network:
    """What runs on each window.

    Attributes:
      function: Maps a window's pixels to one map for each collector, all `channels_last`.
      trained, frozen: The variables that it reads. Only the first get gradients.
    """

    function: Callable[[tf.Tensor], Tensors]
    collectors: Sequence[Collector]
    trained: Sequence[tf.Variable]
    frozen: Sequence[tf.Variable]

    def parts(self, pixels: tf.Tensor, window: Window) -> Tensors:
        pairs = zip(self.collectors, self.function(pixels), strict=True)
        return [collector.part(maps, window) for collector, maps in pairs]


@tf_internals.unconverted
def run(network: Network, images: tf.Tensor, grid: Grid) -> Tensors:
    """Returns each collector's result for the whole images."""
    if segment.is_worthwhile():
        totals = _with_replay(network, images, grid)
    else:
        totals = _collect(network, images, grid)
    pairs = zip(network.collectors, totals, strict=True)
    return [collector.result(total, grid) for collector, total in pairs]


def body_of(op: tf.Operation) -> tf.Graph | None:
    """Returns the graph that runs for each window, if `op` is one of these loops."""
    is_ours = op.type == "While" and re.fullmatch(rf"(.*/)?{_NAME}(_\d+)?", op.name)
    return tf_internals.bodies_of(op)[-1] if is_ours else None


def _collect(network: Network, images: tf.Tensor, grid: Grid) -> Tensors:
    def add_window(window: Window, totals: Tensors) -> Tensors:
        parts = network.parts(windows.cut(images, window.corner(), grid.window_size()), window)
        triples = zip(network.collectors, totals, parts, strict=True)
        return [windows.add_at(total, each.corner(window), part) for each, total, part in triples]

    with passes.forward_only():
        return _for_each_window(grid, add_window, [c.zeros(grid) for c in network.collectors])


def _with_replay(network: Network, images: tf.Tensor, grid: Grid) -> Tensors:
    """Returns the totals, whose gradient is the second loop."""
    trained, frozen = _read(network.trained), _read(network.frozen)
    with tf_internals.stop_recording():
        totals = _collect(network, images, grid)
    graph, call_context = tf_internals.current_graph(), keras_internals.capture_call_context()
    is_taped = tf_internals.should_record_backprop(trained)
    is_watched = tf_internals.should_record_backprop([images])

    def backward(_: object, __: object, total_grads: list[Gradient]) -> list[Gradient]:
        # The images' gradient is as large as they are, and a loop computes it even if it is unused.
        only_weights = is_taped and not is_watched and tf_internals.current_graph() is graph
        for_images = images.dtype.is_floating and not only_weights
        with call_context():
            grads = _backpropagate(network, images, grid, total_grads, for_images)
        same = _are_equal([*trained, *frozen], _read([*network.trained, *network.frozen]))
        grads = fences.transform_together(lambda each: errors.require(same, _CHANGED, each), grads)
        return grads[: len(inputs)]

    inputs = [*trained, images] if images.dtype.is_floating else trained
    return segment.Segment(has_user_code=False).finish(inputs, totals, backward, keep_outputs=False)


def _backpropagate(
    network: Network, images: tf.Tensor, grid: Grid, total_grads: list[Gradient], for_images: bool
) -> list[Gradient]:
    """Returns the gradient of each trained weight, and then that of the images or None."""
    variables = [keras_internals.tf_variable(each) for each in network.trained]
    reached: set[int] = set()

    def add_window(window: Window, sums: Tensors) -> Tensors:
        pixels = windows.cut(images, window.corner(), grid.window_size())
        sources = [*variables, pixels] if for_images else variables
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(sources)
            parts = network.parts(pixels, window)
        targets, upstream = [], []
        for collector, part, grad in zip(network.collectors, parts, total_grads, strict=True):
            if grad is not None:
                size = windows.sizes_of(part)[1:3]
                targets.append(part)
                upstream.append(windows.cut(grad, collector.corner(window), size))
        sums = list(sums)
        for place, grad in enumerate(tape.gradient(targets, sources, upstream)):
            if grad is not None:
                reached.add(place)
                if place < len(variables):
                    sums[place] += grad
                else:
                    sums[place] = windows.add_at(sums[place], window.corner(), grad)
        return sums

    zeros = [tf.zeros(each.shape, each.dtype) for each in variables]
    zeros += [tf.zeros_like(images)] if for_images else []
    # Running a window needs no gradient, so the first would start beside the forward loop.
    zeros, total_grads = fences.fence((zeros, total_grads))
    sums = _for_each_window(grid, add_window, zeros) if zeros else []
    return [sums[place] if place in reached else None for place in range(len(variables) + 1)]


def _for_each_window(
    grid: Grid, add_window: Callable[[Window, Tensors], Tensors], totals: Tensors
) -> Tensors:
    @tf_internals.unconverted
    def body(index: tf.Tensor, totals: Tensors) -> tuple[tf.Tensor, Tensors]:
        # No window may start while the one before it still holds memory.
        with tf.control_dependencies(totals):
            index = tf.identity(index)
        added = add_window(grid.window(index), totals)
        for before, after in zip(totals, added, strict=True):
            after.set_shape(before.shape)
        return index + 1, added

    state = tf.constant(0), totals
    return tf.while_loop(
        lambda index, _: index < grid.count, body, state, parallel_iterations=1, name=_NAME
    )[1]


def _read(variables: Sequence[tf.Variable]) -> Tensors:
    """Returns their values in their own type, which mixed precision would cast."""
    return [tf.convert_to_tensor(keras_internals.tf_variable(each)) for each in variables]


def _are_equal(earlier: Tensors, now: Tensors) -> tf.Tensor:
    """Says whether no value has changed. NaN counts as unchanged."""
    pairs = zip(earlier, now, strict=True)
    return ~tf.reduce_any([tf.reduce_any((old != new) & (old == old)) for old, new in pairs])
