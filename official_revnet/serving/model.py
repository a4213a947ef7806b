"""`official_revnet.load`: a trained model, for use from Python."""

import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from official_revnet import registry_imports  # noqa: F401
from official_revnet.errors import InputError
from official_revnet.files import image_files
from official_revnet.serving import findings, predictors

ImageLike = str | os.PathLike[str] | Image.Image | np.ndarray


class Model:
    """A classifier, a detector or a segmenter.

    Its methods take a list of images, or one alone. An image is a path, a PIL image, or an array of
    8-bit values shaped `[height, width]` or `[height, width, channels]`, in RGB order.

    Attributes:
      class_names: By label. A detector's first is the background.
    """

    def __init__(self, predictor: predictors.Predictor) -> None:
        self._predictor, self._facts = predictor, predictor.interface
        self.class_names = list(self._facts.class_names)

    def predict(
        self, images: ImageLike | Iterable[ImageLike], top_k: int = 3, threshold: float = 0.5
    ) -> list[list[findings.Finding]]:
        """Gives a list of findings for each image, the best first.

        Args:
          top_k: How many classes a classifier gives.
          threshold: The least score of a detector's box.
        """
        if top_k < 1 or not 0 <= threshold <= 1:
            raise InputError("top_k must be at least 1, and threshold from 0 to 1.")
        results = self._predictor.on_each((image.size, image) for image in self._read(images))
        return [findings.read(x, self._facts, size, top_k, threshold) for size, x in results]

    def embed(self, images: ImageLike | Iterable[ImageLike]) -> np.ndarray:
        """Gives the backbone's last features, averaged over each image: `[images, channels]`."""
        predictor, facts, rows = self._predictor, self._facts, []
        if predictor.backbone is None:
            raise InputError(
                "This format has no features. Load the model directory or a SavedModel."
            )
        for batch in predictor.batches((None, image) for image in self._read(images)):
            small = [predictor.shrunk(image) for _, image in batch]
            inputs = tf.stack([facts.prepare(predictors.pixels(each, facts))[0] for each in small])
            levels = predictor.backbone(inputs)
            for image, maps in zip(small, levels[max(levels, key=int)].numpy(), strict=True):
                height, width = np.ceil(facts.filled_share(image.size) * maps.shape[:2]).astype(int)
                rows.append(maps[:height, :width].mean((0, 1)))
        if not rows:
            raise InputError("There is no image to embed. Give at least one.")
        return np.stack(rows)

    def _read(self, images: Any) -> Iterator[Image.Image]:
        is_one = isinstance(images, str | os.PathLike | Image.Image)
        for index, image in enumerate([images] if is_one or _is_one_array(images) else images):
            try:
                yield self._predictor.check(_to_rgb(image))
            except image_files.UnreadableImageError as error:
                name = image if isinstance(image, str | os.PathLike) else f"image {index}"
                raise InputError(f"{name}: {error}") from error


def load(model: str | os.PathLike[str], checkpoint: str | int | None = None) -> Model:
    """Loads a model directory, or anything that `revnet export` wrote.

    Args:
      checkpoint: For a model directory: `"best"`, `"last"` or a step.
    """
    place = os.path.expanduser(model)  # noqa: PTH111 (It may be a URL.)
    return Model(predictors.load(place, logging.getLogger(__name__).warning, checkpoint))


def _is_one_array(images: Any) -> bool:
    """Three dimensions are a stack of grey images, unless the last could be channels."""
    shape = tuple(getattr(images, "shape", ()))
    return len(shape) == 2 or (len(shape) == 3 and shape[-1] <= 4)


def _to_rgb(image: Any) -> Image.Image:
    if isinstance(image, str | os.PathLike):
        return image_files.read(Path(image).expanduser())
    if isinstance(image, Image.Image):
        return image_files.to_rgb(image_files.upright(image_files.with_orientation(image.copy())))
    array = np.asarray(image)
    if array.dtype != np.uint8 or not _is_one_array(array) or not array.size:
        raise image_files.UnreadableImageError(
            f"is {array.dtype} of shape {array.shape}; give uint8 values from 0 to 255, shaped "
            "[height, width] or [height, width, channels]"
        )
    return image_files.to_rgb(Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array))
