"""Any number of classes for each image. The guess is each class's own probability."""

from collections.abc import Callable, Sequence

import numpy as np

from official_revnet.images.drawing import Mark
from official_revnet.labels import base, examples
from official_revnet.labels.class_scorer import ClassScorer
from official_revnet.labels.classes import LABEL
from official_revnet.labels.findings import Finding
from official_revnet.labels.interface import CLASSIFIER, Interface
from official_revnet.labels.record_values import Values
from official_revnet.scoring import class_scores
from official_revnet.shapes.windows import Size

Labels = tuple[int, ...]
# It tells such a record from others even if the image has one class, or none.
_COUNT = "image/class/count"


class SeveralClasses(base.LabelKind[Labels, np.ndarray]):
    task, model, main_score = (
        examples.MULTILABEL_CLASSIFICATION,
        CLASSIFIER,
        class_scores.MAIN_SCORE,
    )
    scorer, class_scores = ClassScorer, class_scores.BY_CLASS
    has_places = False

    def encode(self, example: examples.Example, frame: base.Frame) -> base.Encoded:
        labels = sorted(example.classes)
        return base.Encoded({_COUNT: [len(labels)]} | ({LABEL: labels} if labels else {}), labels)

    def is_in(self, values: Values) -> bool:
        return _COUNT in values

    def decode(self, values: Values, size: Size) -> Labels:
        return tuple(values.get(LABEL, ()))

    def relabel(self, truth: Labels, new_label: Callable[[int], int]) -> Labels:
        return tuple(map(new_label, truth))

    def describe(self, truth: Labels, names: Sequence[str]) -> tuple[list[Mark], str]:
        return [], " | ".join(names[label] for label in truth) or "nothing"

    def read_outputs(self, outputs: base.Outputs, interface: Interface, size: Size) -> np.ndarray:
        return outputs["probs"]

    def list_findings(
        self, guess: np.ndarray, names: Sequence[str], size: Size, top_k: int, threshold: float
    ) -> list[Finding]:
        taken = class_scores.guess(guess, threshold, has_several=True)
        best = (label for label in np.argsort(-guess, kind="stable").tolist() if taken[label])
        return [Finding(label, names[label], float(guess[label])) for label in best]
