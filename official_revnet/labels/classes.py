"""One class for each image. The guess is a probability for each class."""

from collections.abc import Callable, Sequence

import numpy as np

from official_revnet.images.drawing import Mark
from official_revnet.labels import base, examples
from official_revnet.labels.findings import Finding
from official_revnet.labels.interface import CLASSIFIER, Interface
from official_revnet.labels.record_values import Values
from official_revnet.shapes.windows import Size

_LABEL = "image/class/label"


class _Scorer(base.Scorer[int, np.ndarray]):
    _in_top_k = 0

    def add(self, truth: int, guess: np.ndarray) -> list[base.Mistake]:
        best = int(guess.argmax())
        self.confusion.counts[truth, best] += 1
        self._in_top_k += int(np.sum(guess > guess[truth]) < self._interface.top_k)
        caption = f"is {self._names[truth]}\ntaken for {self._names[best]} ({guess[best]:.2f})"
        return [] if best == truth else [base.Mistake(float(guess[best] - guess[truth]), caption)]

    def scores(self) -> base.Scores:
        counts = self.confusion.counts
        right = sum(count for (true, guess), count in counts.items() if true == guess)
        hits = {"accuracy": right, f"top_{self._interface.top_k}_accuracy": self._in_top_k}
        overall = {name: count / counts.total() for name, count in hits.items()}
        return base.Scores(overall, self.confusion.by_label())


class Classes(base.LabelKind[int, np.ndarray]):
    task, model, main_score = examples.CLASSIFICATION, CLASSIFIER, "accuracy"
    scorer = _Scorer
    has_places, strong_imbalance = False, 10

    def encode(self, example: examples.Example, frame: base.Frame) -> base.Encoded:
        assert example.label is not None
        return base.Encoded({_LABEL: [example.label]}, [example.label])

    def is_in(self, values: Values) -> bool:
        return _LABEL in values

    def decode(self, values: Values, size: Size) -> int:
        return values[_LABEL][0]

    def relabel(self, truth: int, new_label: Callable[[int], int]) -> int:
        return new_label(truth)

    def describe(self, truth: int, names: Sequence[str]) -> tuple[list[Mark], str]:
        return [], names[truth]

    def read_outputs(self, outputs: base.Outputs, interface: Interface, size: Size) -> np.ndarray:
        return outputs["probs"]

    def list_findings(
        self, guess: np.ndarray, names: Sequence[str], size: Size, top_k: int, threshold: float
    ) -> list[Finding]:
        best = np.argsort(-guess, kind="stable")[:top_k].tolist()
        return [Finding(label, names[label], float(guess[label])) for label in best]
