"""The fields that the plugin adds to a classifier's `task.model` block."""

import dataclasses
from typing import Any

from official.vision.configs import image_classification


@dataclasses.dataclass
class _Fields(image_classification.ImageClassificationModel):
    """Model Garden's block, and our fields.

    Attributes:
      pooling: How the last feature map is pooled. `best` suits a small finding in a large image.
      level: The level of our backbone that the head reads, by default the last.
      scans: Reads each image from the host, at its own size, and learns from it as `scanning` does.
      skips_blank: Whether a scan leaves out the places that see nothing but one colour.
      turns_images: Whether a scan in training also turns the images, if it mirrors them.
      fits_head: Whether a new run starts its head, and chooses any `level`, from one scan.
      may_average: Whether that scan puts `average` for `pooling`, if it does much better.
      pad_to_input_size: Pads each image to `input_size`, in place of cropping and scaling it.
      averages_padding: Whether `average` counts that padding too.
      fits_threshold: For two classes or several labels, whether each validation fits a threshold.
      class_weights: How much an image of each class counts in the loss. With several labels, how
        much more than an image without that label.
    """

    pooling: str = "average"
    level: int | None = None
    scans: bool = False
    skips_blank: bool = True
    turns_images: bool = False
    fits_head: bool = False
    may_average: bool = False
    pad_to_input_size: bool = False
    averages_padding: bool = False
    fits_threshold: bool = False
    class_weights: list[float] | None = None


DEFAULTS = {name: getattr(_Fields, name) for name in _Fields.__annotations__}


def add_fields() -> None:
    """Extends Model Garden's config class in place: its experiments would never use a subclass."""
    stock = image_classification.ImageClassificationModel
    stock.__annotations__ = {**stock.__annotations__, **_Fields.__annotations__}
    for name in ("__dataclass_fields__", "__init__", "__repr__", "__eq__", *DEFAULTS):
        setattr(stock, name, getattr(_Fields, name))


def without_unused(task: dict[str, Any]) -> dict[str, Any]:
    """Leaves out our fields where they are at their defaults: Model Garden would refuse them."""
    if not isinstance(model := task.get("model"), dict):
        return task
    kept = {key: value for key, value in model.items() if (key, value) not in DEFAULTS.items()}
    if model.get("pad_to_input_size"):  # A stored run that leaves it out is one that averaged it.
        kept["averages_padding"] = model.get("averages_padding", False)
    return {**task, "model": kept}
