"""What a user of a model must know about it. Every export carries this as JSON."""

import dataclasses

from official_revnet.files import manifest, stored_json
from official_revnet.images.fitting import Fitting
from official_revnet.labels import examples
from official_revnet.scoring import thresholds

FILE_NAME = "revnet.json"
CLASSIFIER, DETECTOR, SEGMENTER = "classifier", "detector", "segmenter"


@dataclasses.dataclass(frozen=True)
class Scan:
    """How a classifier scans an image. The last four are the fields of its tiles' `Margins`."""

    pooling: str
    skips_blank: bool
    cell: int
    before: int
    after: int
    needs_parity: bool


@dataclasses.dataclass(frozen=True, kw_only=True)
class Interface(Fitting):
    """How to prepare a model's input, and how to read and score its output.

    Attributes:
      normalized_boxes: Boxes are shares of the image, not pixels of the network's input.
      rescaled_logits: A segmenter's output has the image's size, not the input's.
      has_several_labels: A classifier's probabilities are each class's own, and need not add up.
      threshold: The least score of a box, of the second of two classes, or of each of several.
      top_k: That of a classifier's top-k accuracy.
      boxes_scored: How many boxes of a class count for AP, if the run set that itself.
      ignored_label: Pixels that have it are not scored.
      step: That of the checkpoint.
      held_out: If `prepare` made the val split of the training data, how.
      chosen_on_test: If a test split chose this checkpoint as the best, how many images it has.
      training_precision: The 16-bit type of training and its validation, if it had one.
      scan: For a classifier that scans. It takes any size, so its `input_size` is one pixel.
    """

    kind: str
    class_names: list[str]
    normalized_boxes: bool = False
    rescaled_logits: bool = False
    has_several_labels: bool = False
    threshold: float = thresholds.USUAL
    top_k: int = 5
    boxes_scored: int | None = None
    ignored_label: int = examples.IGNORED_PIXEL
    step: int | None = None
    held_out: manifest.HeldOut | None = None
    chosen_on_test: int | None = None
    training_precision: str | None = None
    scan: Scan | None = None

    @property
    def takes_pixels(self) -> bool:
        """Whether the network gets 8-bit images, and normalizes them by itself."""
        return self.kind == CLASSIFIER and bool(self.tile_size or self.pads)

    @property
    def cuts_tiles(self) -> bool:
        """Whether an image is cut into tiles before the network gets it."""
        return self.kind != CLASSIFIER and bool(self.tile_size)

    def to_json(self) -> str:
        return stored_json.to_text(self)

    @staticmethod
    def from_json(text: bytes, place: object) -> "Interface":
        return stored_json.parse(Interface, text, place, "Export the model again.")

    def for_prepared_inputs(self) -> "Interface":
        """Returns the interface of the bare network, which knows nothing of the image's size."""
        return dataclasses.replace(self, normalized_boxes=False, rescaled_logits=False)
