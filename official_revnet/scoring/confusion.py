"""Counts what each class was taken for, and gives the scores that follow from that."""

import collections

import numpy as np


class Confusion:
    """Counts of images, objects or pixels.

    Attributes:
      counts: By true and predicted label. Only the pairs that occur are kept.
    """

    def __init__(self, class_count: int) -> None:
        self.counts: collections.Counter[tuple[int, int]] = collections.Counter()
        self._labels = range(class_count)

    def by_label(self) -> dict[int, dict[str, float]]:
        """Returns each label's count, precision, recall and F1. A score without cases is 0."""
        true, predicted = collections.Counter[int](), collections.Counter[int]()
        for (label, guess), count in self.counts.items():
            true[label] += count
            predicted[guess] += count
        return {
            label: {
                "count": true[label],
                "precision": self.counts[label, label] / max(predicted[label], 1),
                "recall": self.counts[label, label] / max(true[label], 1),
                "f1": 2 * self.counts[label, label] / max(true[label] + predicted[label], 1),
            }
            for label in self._labels
        }

    def most_confused(self, limit: int) -> tuple[list[int], np.ndarray]:
        """Returns up to `limit` labels with the most mistakes, and the matrix of those."""
        mistakes = collections.Counter(dict.fromkeys(self._labels, 0))
        for pair, count in self.counts.items():
            mistakes.update(dict.fromkeys(pair, count * (pair[0] != pair[1])))
        labels = sorted(label for label, _ in mistakes.most_common(limit))
        return labels, np.array([[self.counts[row, column] for column in labels] for row in labels])
