"""What every kind of label must be able to do.

A kind has two types of its own. Its *truth* is the label of one image, such as a class's number.
Its *guess* is what a model makes of one image, such as a probability for each class.
"""

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from official_revnet.images.drawing import Mark
from official_revnet.labels.examples import Example
from official_revnet.labels.findings import Finding
from official_revnet.labels.interface import Interface
from official_revnet.labels.record_values import Values
from official_revnet.scoring.confusion import Confusion
from official_revnet.shapes.windows import Size, Window
from official_revnet.tiling.grid import Grid

Truth = TypeVar("Truth")
Guess = TypeVar("Guess")
# Model Garden's outputs for one image, without the batch's dimension.
Outputs = Mapping[str, np.ndarray]


class Frame(NamedTuple):
    """An image's size before and after it is scaled down, and whether it is stored for tiles.

    Attributes:
      part: If only a window of the scaled image is used, that one.
    """

    original: Size
    size: Size
    is_for_tiles: bool
    part: Window | None = None


@dataclasses.dataclass
class Encoded:
    """One image's labels, as a record holds them.

    Attributes:
      labels: That of the image, or of each object, or of each class that its pixels have.
      dropped: Why each box that was left out was.
      cut_boxes: How many boxes lost much of their area to the image's edges.
    """

    values: Values = dataclasses.field(default_factory=dict)
    labels: list[int] = dataclasses.field(default_factory=list)
    dropped: list[str] = dataclasses.field(default_factory=list)
    cut_boxes: int = 0


class Mistake(NamedTuple):
    """How far off a model is on one image, in words too. In tiles, it is about one `crop`."""

    badness: float
    caption: str
    crop: Window | None = None


class Result(NamedTuple):
    """How a model did on one image. `row` has its cells in the table of all, by column."""

    row: dict[str, Any]
    mistakes: list[Mistake]


class Scores(NamedTuple):
    """`overall` has the names of `metrics.json`. A score is -1 where there is nothing to score."""

    overall: dict[str, float]
    by_label: dict[int, dict[str, float]]


class Scorer(abc.ABC, Generic[Truth, Guess]):
    """Compares a model's guesses with the truth, one image at a time.

    Args:
      threshold: As that of an `Interface`.
    """

    def __init__(self, interface: Interface, threshold: float) -> None:
        self._interface, self._names, self._threshold = interface, interface.class_names, threshold
        self.confusion = Confusion(len(self._names))
        self.has_matrix = not interface.has_several_labels

    @abc.abstractmethod
    def add(self, truth: Truth, guess: Guess) -> Result: ...

    @abc.abstractmethod
    def scores(self) -> Scores: ...

    def fit_threshold(self) -> float | None:
        """Returns a detector's best threshold for these images. Call it before `scores`."""
        return None

    def ranked(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Returns a classifier's truth and probabilities, by image and class, for its curves."""
        return None


class LabelKind(abc.ABC, Generic[Truth, Guess]):
    """One kind of label.

    Attributes:
      task: Its name in `--task`.
      model: What a model that guesses it is called, in messages and in an export.
      main_score: The score that chooses the best checkpoint.
      class_scores: Those that `evaluate` gives for each class, besides precision and recall.
      unit: What is counted for each class.
      has_places: Whether it marks parts of the image. Label 0 is then the background.
      strong_imbalance: From the commonest class to the rarest, the factor that gets a warning.
    """

    task: str
    model: str
    main_score: str
    scorer: type[Scorer[Truth, Guess]]
    class_scores: tuple[str, ...] = ()
    unit: str = "images"
    has_places: bool = True
    strong_imbalance: int | None = None

    @abc.abstractmethod
    def encode(self, example: Example, frame: Frame) -> Encoded:
        """Returns the features that Model Garden's decoder reads. Raises `UnusableError`."""

    @abc.abstractmethod
    def is_in(self, values: Values) -> bool:
        """Says whether a record may have this kind of label."""

    @abc.abstractmethod
    def decode(self, values: Values, size: Size) -> Truth:
        """Returns the label in the record of an image of this size."""

    @abc.abstractmethod
    def relabel(self, truth: Truth, new_label: Callable[[int], int]) -> Truth:
        """Returns the label with other numbers for its classes."""

    @abc.abstractmethod
    def describe(self, truth: Truth, names: Sequence[str]) -> tuple[list[Mark], str]:
        """Returns what to draw on the image, and what to write under it."""

    @abc.abstractmethod
    def read_outputs(self, outputs: Outputs, interface: Interface, size: Size) -> Guess:
        """Returns a model's guess for an image of this size."""

    @abc.abstractmethod
    def list_findings(
        self, guess: Guess, names: Sequence[str], size: Size, top_k: int, threshold: float
    ) -> list[Finding]:
        """Returns the findings, the best first. `top_k` limits a single label's classes."""

    def cut(self, truth: Truth, window: Window) -> Values:
        """Returns the features of one piece of the image, if the label `has_places`."""
        raise NotImplementedError

    def shows_something(self, values: Values) -> bool:
        """Says whether a piece has more than background, if the label `has_places`."""
        raise NotImplementedError

    def new_merger(self, tiles: Grid, class_count: int) -> Any:
        """Returns an object to `add` each tile's guess to, whose `result` is the image's."""
        raise NotImplementedError

    def named_classes(self, names: Sequence[str]) -> dict[int, str]:
        """Returns the classes by label, without the background."""
        return dict(list(enumerate(names))[self.has_places :])


def unique_names(names: Sequence[str]) -> dict[str, int]:
    """Returns each label by its class's name. A name that is taken gets the label after it."""
    labels: dict[str, int] = {}
    for label, name in enumerate(names):
        labels[f"{name} ({label})" if name in labels else name] = label
    return labels
