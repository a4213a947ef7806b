"""Scores a classifier, whether an image has one class or several."""

from typing import Any

import numpy as np

from official_revnet.labels import base
from official_revnet.labels.interface import Interface
from official_revnet.scoring import class_scores

_NO_CLASS = "nothing"


class ClassScorer(base.Scorer[Any, np.ndarray]):
    """The truth is a label, or a tuple of them."""

    def __init__(self, interface: Interface, threshold: float) -> None:
        super().__init__(interface, threshold)
        self._has_several, self._in_top_k = interface.has_several_labels, 0
        self._keeps_all = self._has_several or len(self._names) <= class_scores.MOST_CLASSES
        self._columns = [f"score {name}" for name in base.unique_names(self._names)]
        self._images: list[tuple[np.ndarray, np.ndarray]] = []

    def add(self, truth: Any, guess: np.ndarray) -> base.Result:
        true = np.zeros(len(guess), bool)
        true[[*truth] if self._has_several else truth] = True
        taken = class_scores.guess(guess, self._threshold, self._has_several)
        if not self._has_several:
            self.confusion.counts[truth, int(taken.argmax())] += 1
            self._in_top_k += int(np.count_nonzero(guess > guess[truth]) < self._interface.top_k)
        row: dict[str, Any] = {"truth": self._joined(true), "predicted": self._joined(taken)}
        if self._keeps_all:
            self._images.append((true, guess))
            row |= dict(zip(self._columns, guess.tolist(), strict=True))
        else:
            row["score"] = float(guess.max())
        if not (is_wrong := true != taken).any():
            return base.Result(row, [])
        caption = f"is {row['truth'] or _NO_CLASS}\ntaken for {row['predicted'] or _NO_CLASS}"
        caption += "" if self._has_several else f" ({guess[taken][0]:.2f})"
        badness = float(abs(true - guess)[is_wrong].sum())
        return base.Result(row, [base.Mistake(badness, caption)])

    def scores(self) -> base.Scores:
        counts, by_label = self.confusion.counts, self.confusion.by_label()
        if ranked := self.ranked():
            overall, by_label = class_scores.summarize(*ranked, self._threshold, self._has_several)
        else:
            recalls = [row["recall"] for row in by_label.values() if row["count"]]
            right = sum(counts[label, label] for label in by_label)
            overall = {
                "accuracy": right / counts.total(),
                "balanced_accuracy": float(np.mean(recalls)),
            }
        if not self._has_several:
            overall[f"top_{self._interface.top_k}_accuracy"] = self._in_top_k / counts.total()
        return base.Scores(overall, by_label)

    def ranked(self) -> tuple[np.ndarray, np.ndarray] | None:
        if not self._images:
            return None
        truth, probabilities = map(np.stack, zip(*self._images, strict=True))
        return truth, probabilities

    def _joined(self, chosen: np.ndarray) -> str:
        return "|".join(self._names[label] for label in chosen.nonzero()[0].tolist())
