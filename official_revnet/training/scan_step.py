"""The train step of a classifier that scans: the task's own loss, and `scanning` around it.

An image is scanned into its pool. The task's train step then runs on that pool alone, which gives
the loss and the pool's gradient, and `Learner` carries that on into the backbone. The images of a
batch go one after another, so memory depends neither on their size nor on their number.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tf_keras

from official_revnet.garden import accumulation
from official_revnet.garden.step import TrainStep
from official_revnet.hardware import devices
from official_revnet.images import network_inputs
from official_revnet.scanning import learning, replicas, scanner
from official_revnet.scanning.cutting import Cutter
from official_revnet.training.scan_inputs import Example


def settings_for(config: Any, model: Any, **others: Any) -> scanner.Settings:
    """Returns how an experiment's classifier scans. `others` are further fields."""
    cutter = Cutter(model.tiling().last_margins, model.backbone.tile_size)
    skips_blank, compiles = config.task.model.skips_blank, devices.compiles(config.runtime)
    return scanner.Settings(cutter, skips_blank, compiles, **others)


class _AfterPool:
    """Passes for the model in the task's steps, and takes pools in place of images.

    Attributes:
      probe: Zeros that are added to the pool, so that their gradient is the pool's.
    """

    compiled_metrics = None

    def __init__(self, model: Any) -> None:
        self._model, self._head = model, model.head()
        self.probe = tf.Variable(tf.zeros([self._head.width]))
        self.trainable_variables = [self.probe, *model.trainable_variables]

    @property
    def losses(self) -> list[tf.Tensor]:
        return self._model.losses

    def __call__(self, pooled: tf.Tensor, training: bool) -> tf.Tensor:
        return self._head.logits(pooled + self.probe, training)


class ScanStep:
    """Learns from images and scores them. Make it and call it outside any replica.

    Attributes:
      tally: Of the windows of all images so far.
      sums: The gradients that wait for `apply`.
    """

    def __init__(self, step: TrainStep, settings: scanner.Settings) -> None:
        self._step, self._strategy = step, tf.distribute.get_strategy()
        self._head, self._tiling = step.model.head(), step.model.tiling()
        self._after_pool, self.tally = _AfterPool(step.model), scanner.Tally()
        self._scanner = scanner.Scanner(lambda pixels: [self._scores(pixels, False)], settings)
        self.sums = learning.GradientSums(step.model.trainable_variables)
        step.further_state += self.sums.variables
        layers = self._tiling.layers_for([self._tiling.last_level]) + self._head.layers_before_pool
        self._weights = [weight for layer in layers for weight in layer.trainable_weights]
        self._learner = learning.Learner(self._add_piece, self._head.width, settings)
        self._add_loss = self._everywhere(self._add_loss_on_replica)
        self.apply = self._everywhere(self._apply_on_replica)
        self.take = self._everywhere(self.sums.take)

    def add(self, batch: Iterable[Example], count: int) -> float:
        """Adds the gradients of this worker's `count` images of a batch. Returns their loss."""
        total, cutter = 0.0, self._scanner.settings.cutter
        for image, label in batch:
            pool = self._scanner.pool(image, self._head.pooling, self.tally)
            arguments = pool.result()[None], label[None], np.float32(1 / count)
            loss, gradient = self._add_loss(*map(tf.constant, arguments))
            if self._weights:
                self._learner.learn(image, pool.spread(gradient.numpy(), cutter, image.size))
            total += float(loss) / count
        return total

    def scorer(self, metrics: Sequence[Any]) -> Callable[[Example], Any]:
        """Returns a function that gives the logs of the task's validation step for one image."""
        task = self._step.task
        validate = self._everywhere(lambda *x: task.validation_step(x, self._after_pool, metrics))

        def score(example: Example) -> Any:
            pool = self._scanner.pool(example.image, self._head.pooling, self.tally)
            return validate(tf.constant(pool.result()[None]), tf.constant(example.label[None]))

        return score

    def _scores(self, pixels: tf.Tensor, training: bool) -> tf.Tensor:
        images, level = network_inputs.normalized(pixels), self._tiling.last_level
        return self._head.scores(*self._tiling.in_one_window(images, training, [level]))

    def _add_piece(self, pixels: tf.Tensor, upstream: tf.Tensor) -> None:
        optimizer = self._step.optimizer
        scales = isinstance(optimizer, tf_keras.mixed_precision.LossScaleOptimizer)
        with tf.GradientTape() as tape:
            total = tf.reduce_sum(self._scores(pixels, True) * upstream)
            total = optimizer.get_scaled_loss(total) if scales else total
        gradients = tape.gradient(total, self._weights)
        gradients = optimizer.get_unscaled_gradients(gradients) if scales else gradients
        self.sums.add(zip(gradients, self._weights, strict=True))

    def _add_loss_on_replica(
        self, pooled: tf.Tensor, label: tf.Tensor, share: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Every local replica does this alike, and the task divides by the number of all."""
        step = self._step

        def run(batch: Any, optimizer: Any) -> tf.Tensor:
            # With use_binary_cross_entropy, it branches on a tensor.
            train_step = tf.autograph.to_graph(type(step.task).train_step, recursive=False)
            return train_step(step.task, batch, self._after_pool, optimizer, step.metrics)["loss"]

        loss, pairs = accumulation.capture_gradients(run, (pooled, label), step.optimizer)
        (of_pool, _), *of_weights = pairs
        self.sums.add((share * gradient, weight) for gradient, weight in of_weights)
        return loss, of_pool * share * replicas.count_local(self._strategy)

    def _apply_on_replica(self) -> None:
        pairs = zip(self.sums.take(), self._step.model.trainable_variables, strict=True)
        self._step.optimizer.apply_gradients(list(pairs))

    def _everywhere(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Returns a function that runs this one on each replica, and gives the first's result."""
        strategy = self._strategy

        def run(*arguments: tf.Tensor) -> Any:
            return strategy.experimental_local_results(strategy.run(function, arguments))[0]

        return tf.function(run, autograph=False)
