"""What a user of an exported model must know about it. Every export carries this as JSON."""

import dataclasses
import json
from typing import Any

import numpy as np
import tensorflow as tf
from official.vision.ops import preprocess_ops

from official_revnet.errors import InputError
from official_revnet.files import pixel_scale
from official_revnet.garden.scoring import coco_scores
from official_revnet.garden.storage import model_dirs
from official_revnet.garden.tasks import kinds, large_images

FILE_NAME = "revnet.json"
FORMAT = 1
# These are written only where they are set, since earlier releases refuse a field they do not know.
_LATER_FIELDS = (
    "pixels",
    "chosen_on_test",
    "training_precision",
    "boxes_scored",
    "tile_size",
    "pads",
)


@dataclasses.dataclass(frozen=True)
class Interface:
    """How to prepare a model's input and read its output.

    Attributes:
      input_size: The network's height, width and channels.
      mean: Per channel, of pixels from 0 to 255. It is subtracted before `stddev` divides.
      crop_fraction: A central square of this share of the shorter side is cut out first.
      keeps_aspect: The image is scaled to fit and padded below or on the right, not stretched.
      normalized_boxes: Boxes are shares of the image, not pixels of the network's input.
      rescaled_logits: A segmenter's output has the image's size, not the input's.
      mean_image: If given, it is subtracted too, from the pixels of the resized image.
      size_limit: If the training images were scaled down, the fields of that `SizeLimit`.
      top_k: That of a classifier's top-k accuracy.
      step: That of the checkpoint.
      pixels: If the training images had a scale of their own, the fields of that `Pixels`.
      chosen_on_test: If a test split chose this checkpoint as the best, how many images it has.
      training_precision: The 16-bit type of training and its validation, if it had one.
      boxes_scored: How many boxes of a class count for AP, if the run set that itself.
      tile_size: If a classifier runs its backbone in tiles, their size. For another model, the
        longer side of the tiles into which an image is cut, each to be run as an image of its own.
      pads: A classifier's image is never scaled. A smaller one than the input is padded.
    """

    kind: str
    class_names: list[str]
    input_size: list[int]
    mean: list[float]
    stddev: list[float]
    crop_fraction: float | None = None
    resize_method: str = "bilinear"
    keeps_aspect: bool = False
    normalized_boxes: bool = False
    rescaled_logits: bool = False
    mean_image: list[Any] | None = None
    size_limit: dict[str, Any] | None = None
    top_k: int = 5
    step: int | None = None
    pixels: dict[str, Any] | None = None
    chosen_on_test: int | None = None
    training_precision: str | None = None
    boxes_scored: int | None = None
    tile_size: int | None = None
    pads: bool = False

    @property
    def takes_pixels(self) -> bool:
        """Whether the network gets 8-bit images, from `fit_pixels`, and not those of `prepare`."""
        return self.kind == kinds.CLASSIFIER and bool(self.tile_size or self.pads)

    @property
    def cuts_tiles(self) -> bool:
        """Whether an image is cut into tiles before the network gets it."""
        return self.kind != kinds.CLASSIFIER and bool(self.tile_size)

    @property
    def pixel_rule(self) -> pixel_scale.Pixels | None:
        """How to turn an image into 8-bit RGB, as `prepare` did for the training images."""
        return pixel_scale.from_stored(self.pixels)

    def prepare(self, image: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the network's input, as in evaluation, and its scale against the image."""
        size = self.input_size[:2]
        image = (tf.cast(image, tf.float32) - self.mean) / self.stddev
        if self.keeps_aspect:
            image, info = preprocess_ops.resize_and_crop_image(image, size, size)
            return tf.reshape(image, self.input_size), info[2]
        image = self._central_part(image)
        scale = size / tf.cast(tf.shape(image)[:2], tf.float32)
        image = tf.reshape(tf.image.resize(image, size, self.resize_method), self.input_size)
        if self.mean_image:
            image -= tf.constant(self.mean_image) / self.stddev
        return image, scale

    def fit_pixels(self, image: tf.Tensor) -> tf.Tensor:
        """Returns the input of a network that `takes_pixels`, as in evaluation."""
        if self.pads:
            return large_images.padded(image, self.input_size[:2])
        with tf.device("CPU:0"):  # A GPU cannot resize uint8, and would send each channel back.
            image = self._central_part(image)
            return large_images.resized(image, self.input_size[:2], self.resize_method)

    def _central_part(self, image: tf.Tensor) -> tf.Tensor:
        if not self.crop_fraction:
            return image
        shorter = tf.cast(tf.reduce_min(tf.shape(image)[:2]), tf.float32)
        fraction = tf.where(shorter * self.crop_fraction < 1, 1.0, self.crop_fraction)
        return preprocess_ops.center_crop_image(image, fraction)

    def filled_share(self, size: tuple[int, int]) -> np.ndarray:
        """Returns the shares of the input's height and width that an image of `size` fills."""
        ratios = np.divide(size[::-1], self.input_size[:2])
        return ratios / ratios.max() if self.keeps_aspect else np.ones(2)

    def to_json(self) -> str:
        fields = dataclasses.asdict(self).items()
        kept = {name: value for name, value in fields if value or name not in _LATER_FIELDS}
        return json.dumps({"format": FORMAT, **kept}, indent=2) + "\n"


def from_json(text: bytes, place: object) -> Interface:
    try:
        fields = json.loads(text)
        if (version := fields.pop("format")) == FORMAT:
            return Interface(**fields)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{place} is damaged ({error!r}). Export the model again.") from error
    raise InputError(f"{place} has format {version}, not {FORMAT}. Upgrade official_revnet.")


def describe_run(description: model_dirs.Description, step: int) -> Interface:
    """Returns the interface of a run's checkpoint at `step`."""
    task, names = description.config.task, description.class_names or []
    if not (kind := kinds.find(task)):
        raise InputError(
            f"{description.experiment} is not image classification, detection or segmentation. "
            "Export it with Model Garden's own tools."
        )
    if task.get("subtract_mean_image") and description.mean_image is None:
        raise InputError("This run's revnet.json has lost its mean_image. Resume the run.")
    count, precision = task.model.num_classes, description.config.runtime.mixed_precision_dtype
    defaults: dict[str, Any] = {
        "class_names": names if len(names) == count else [str(label) for label in range(count)],
        "input_size": list(task.model.input_size),
        "mean": list(preprocess_ops.MEAN_RGB),
        "stddev": list(preprocess_ops.STDDEV_RGB),
        "mean_image": description.mean_image,
        "size_limit": description.size_limit,
        "step": step,
        "pixels": description.pixels,
        "training_precision": precision if precision in ("float16", "bfloat16") else None,
        "boxes_scored": coco_scores.chosen_limit(task),
        "tile_size": task.get("tile_size"),
    }
    if kind.output == kinds.CLASSIFIER:
        defaults["top_k"] = task.evaluation.top_k
    return Interface(kind.output, **defaults | kind.serving(task))
