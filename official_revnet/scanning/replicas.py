"""Runs a function on pieces of an image, one piece for each device of this process at a time.

So all devices share one image, and none waits for another's larger one. The function is traced
once, for any size. XLA would compile it anew for each, so only a few sizes get XLA.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from official_revnet.scanning import reading

Item = TypeVar("Item")
# Images that share a size have no more shapes of windows than this, in all their orientations.
_MOST_UNUSUAL_SHAPES_COMPILED = 8


class OnReplicas:
    """Call it with pairs of an item and the function's arrays, of which the first is the pixels.

    Args:
      function: Takes and returns batches of one. It must have no effect if all its arrays are zero,
        which is what a device gets that has no piece.
      specs: Those of its arguments.
      is_usual: If XLA is to be used, says whether a height and width deserve it in any case.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        specs: Sequence[tf.TensorSpec],
        is_usual: Callable[[tuple[int, ...]], bool] | None = None,
    ) -> None:
        self._strategy, self._is_usual = tf.distribute.get_strategy(), is_usual
        self._count = count_local(self._strategy)
        self._unusual: set[tuple[int, ...]] = set()
        self._plain = self._on_each(function, specs)
        compiled = tf.function(function, jit_compile=True, autograph=False)
        # Given a `tf.function`, a strategy would put all replicas into that one program.
        self._compiled = self._on_each(lambda *arrays: compiled(*arrays), specs)

    def __call__(
        self, jobs: Iterable[tuple[Item, Sequence[np.ndarray]]]
    ) -> Iterator[tuple[Item, list[np.ndarray]]]:
        """Yields each item with the function's results for it."""
        stream = iter(jobs)
        while turn := list(itertools.islice(stream, self._count)):
            arguments = [arrays for _, arrays in turn]
            compiles = all(self._may_compile(arrays[0].shape[:2]) for arrays in arguments)
            if idle := self._count - len(turn):
                arguments += [[np.zeros_like(each) for each in arguments[0]]] * idle
            batches = [[reading.on_host(each[None]) for each in arrays] for arrays in arguments]
            results = (self._compiled if compiles else self._plain)(batches)
            for (item, _), own in zip(turn, results, strict=False):
                yield item, [each.numpy()[0] for each in own]

    def _may_compile(self, shape: tuple[int, ...]) -> bool:
        if not self._is_usual or self._is_usual(shape):
            return bool(self._is_usual)
        if len(self._unusual) < _MOST_UNUSUAL_SHAPES_COMPILED:
            self._unusual.add(shape)
        return shape in self._unusual

    def _on_each(self, function: Callable[..., Any], specs: Sequence[tf.TensorSpec]) -> Any:
        strategy = self._strategy

        def run(by_replica: list[list[tf.Tensor]]) -> Any:
            own = strategy.experimental_distribute_values_from_function(
                lambda context: by_replica[context.replica_id_in_sync_group % self._count]
            )
            return strategy.experimental_local_results(strategy.run(function, own))

        return tf.function(run, [[list(specs)] * self._count], autograph=False)


def count_local(strategy: tf.distribute.Strategy) -> int:
    """Returns how many replicas this process has."""
    return len(strategy.extended.worker_devices) if strategy.num_replicas_in_sync > 1 else 1
