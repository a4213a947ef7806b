"""Has the classification task score its validation data as `revnet evaluate` does."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from official_revnet.scoring import class_scores, thresholds


class Recorder:
    """Passes for a metric, to get the labels and the outputs from the stock validation step."""

    def __init__(self, task_config: Any) -> None:
        self._config = task_config
        self.batch: dict[str, tf.Tensor] = {}

    def update_state(self, labels: tf.Tensor, outputs: tf.Tensor) -> None:
        model = self._config.model
        if labels.dtype.is_integer:
            labels = tf.one_hot(tf.reshape(labels, [-1]), model.num_classes)
        if self._config.train_data.is_multilabel:
            outputs = tf.sigmoid(outputs)
        elif not model.output_softmax:
            outputs = tf.nn.softmax(outputs)
        self.batch = {"truth": labels > 0.5, "probabilities": outputs}


def is_scored(task_config: Any) -> bool:
    is_small = task_config.model.num_classes <= class_scores.MOST_CLASSES
    return is_small or task_config.model.fits_threshold


def to_arrays(batch: Mapping[str, Any]) -> list[np.ndarray]:
    """Takes a `Recorder`'s batch, with the tensors of all replicas."""
    return [np.concatenate(tf.nest.flatten(batch[x])) for x in ("truth", "probabilities")]


def summarize(
    batches: list[list[np.ndarray]], task_config: Any, threshold: float | None
) -> dict[str, float]:
    """Returns the scores. Without a `threshold`, it is fitted if the config says so."""
    truth, probabilities = map(np.concatenate, zip(*batches, strict=True))
    has_several = task_config.train_data.is_multilabel
    if threshold is None and task_config.model.fits_threshold:
        threshold = class_scores.fit_threshold(truth, np.nan_to_num(probabilities), has_several)
    own = thresholds.USUAL if threshold is None else threshold
    overall, by_label = class_scores.summarize(truth, probabilities, own, has_several)
    names = class_scores.BY_CLASS
    return overall | {f"{name}/{x}": row[name] for name in names for x, row in by_label.items()}
