"""One class for each image. The guess is a probability for each class."""

from collections.abc import Callable, Sequence

import numpy as np

from official_revnet.images.drawing import Mark
from official_revnet.labels import base, examples
from official_revnet.labels.class_scorer import ClassScorer
from official_revnet.labels.findings import Finding
from official_revnet.labels.interface import CLASSIFIER, Interface
from official_revnet.labels.record_values import Values
from official_revnet.scoring import class_scores
from official_revnet.shapes.windows import Size

LABEL = "image/class/label"


class Classes(base.LabelKind[int, np.ndarray]):
    task, model, main_score = examples.CLASSIFICATION, CLASSIFIER, class_scores.MAIN_SCORE
    scorer, class_scores = ClassScorer, class_scores.BY_CLASS
    has_places, strong_imbalance = False, 10

    def encode(self, example: examples.Example, frame: base.Frame) -> base.Encoded:
        assert example.label is not None
        return base.Encoded({LABEL: [example.label]}, [example.label])

    def is_in(self, values: Values) -> bool:
        return LABEL in values

    def decode(self, values: Values, size: Size) -> int:
        return values[LABEL][0]

    def relabel(self, truth: int, new_label: Callable[[int], int]) -> int:
        return new_label(truth)

    def describe(self, truth: int, names: Sequence[str]) -> tuple[list[Mark], str]:
        return [], names[truth]

    def read_outputs(self, outputs: base.Outputs, interface: Interface, size: Size) -> np.ndarray:
        return outputs["probs"]

    def list_findings(
        self, guess: np.ndarray, names: Sequence[str], size: Size, top_k: int, threshold: float
    ) -> list[Finding]:
        taken = class_scores.guess(guess, threshold, has_several=False)
        best = np.lexsort([-guess, ~taken])[:top_k].tolist()
        return [Finding(label, names[label], float(guess[label])) for label in best]
