"""Adds up the weights' gradients from the pieces of an image that have any."""

import contextlib
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import tensorflow as tf

from official_revnet.scanning import reading, scanner
from official_revnet.scanning.cutting import Piece


class GradientSums:
    """Each replica's sum of gradients. Make it in the strategy's scope.

    Attributes:
      variables: Those that hold the sums.
    """

    def __init__(self, weights: Sequence[tf.Variable]) -> None:
        self.variables = [
            tf.Variable(
                lambda each=each: tf.zeros(each.shape, each.dtype),
                trainable=False,
                synchronization=tf.VariableSynchronization.ON_READ,
                aggregation=tf.VariableAggregation.SUM,
            )
            for each in weights
        ]
        self._places = {id(each): place for place, each in enumerate(weights)}

    def add(self, pairs: Iterable[tuple[tf.Tensor, tf.Variable]]) -> None:
        """Takes gradients, each with its weight."""
        for gradient, weight in pairs:
            self.variables[self._places[id(weight)]].assign_add(gradient, read_value=False)

    def take(self) -> list[tf.Tensor]:
        """Returns this replica's sums, and starts them anew."""
        sums = [tf.convert_to_tensor(each) for each in self.variables]
        for each in self.variables:
            each.assign(tf.zeros(each.shape, each.dtype), read_value=False)
        return sums


class Learner:
    """Runs pieces forward and backward. Inside a piece, the stages reverse or recompute as usual.

    Args:
      add_piece: Takes a batch of 8-bit pixels, and the gradient of its places' `width` scores.
    """

    def __init__(
        self,
        add_piece: Callable[[tf.Tensor, tf.Tensor], None],
        width: int,
        settings: scanner.Settings,
    ) -> None:
        def backward(pixels: tf.Tensor, upstream: tf.Tensor) -> list[tf.Tensor]:
            add_piece(pixels, upstream)
            return []

        upstream = tf.TensorSpec([1, None, None, width], tf.float32)
        self._backward = settings.on_replicas(backward, scanner.PIXELS, upstream)
        self._settings = settings

    def learn(self, image: reading.View, pieces: Iterable[tuple[Piece, np.ndarray]]) -> None:
        """Adds to the sums. Each piece comes with the gradient of its map of scores."""

        def read(job: tuple[Piece, np.ndarray]) -> tuple[None, list[np.ndarray]]:
            return None, [image.read(job[0].window), job[1]]

        with contextlib.closing(reading.ahead(read, pieces, self._settings.threads)) as stream:
            for _ in self._backward(stream):
                self._settings.go_on()
