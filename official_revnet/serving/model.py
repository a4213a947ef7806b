"""`official_revnet.load`: a trained model, for use from Python."""

import logging
import os
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from PIL import Image

from official_revnet import registry_imports  # noqa: F401
from official_revnet.errors import InputError
from official_revnet.files import image_files
from official_revnet.serving import findings, given_images, predictors, tiled
from official_revnet.serving.given_images import ImageLike


class Model:
    """A classifier, a detector or a segmenter.

    Its methods take a list of images, or one alone. An image is a path, a PIL image, or an array
    shaped `[height, width]` or `[height, width, channels]`, in RGB order. An array is uint8, or
    uint16 on the scale of the training images. Several threads may use one model at once.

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
        found = (findings.read(x, self._facts, size, top_k, threshold) for size, x in results)
        if self._facts.cuts_tiles:
            return list(found)
        return [[*map(findings.with_whole_mask, each)] for each in found]

    def embed(self, images: ImageLike | Iterable[ImageLike]) -> np.ndarray:
        """Gives the backbone's last features, averaged over each image: `[images, channels]`."""
        predictor = self._predictor
        if predictor.backbone is None:
            raise InputError(
                "This format has no features. Load the model directory or a SavedModel."
            )
        if predictor.embed:
            rows = [predictor.embed(predictor.pixels_of(x))[0].numpy() for x in self._read(images)]
        elif self._facts.cuts_tiles:
            rows = [self._embed_in_tiles(image) for image in self._read(images)]
        else:
            rows = [
                _mean_of_part(maps, self._facts.filled_share(image.size))
                for image, maps in predictor.last_maps(self._read(images))
            ]
        if not rows:
            raise InputError("There is no image to embed. Give at least one.")
        return np.stack(rows)

    def _embed_in_tiles(self, image: Image.Image) -> np.ndarray:
        tiles = tiled.lay_out(image, self._facts)
        filled = np.minimum(np.divide(image.size, tiles.tile), 1)[::-1]
        by_tile = self._predictor.last_maps(tiled.cut(image, tiles, self._facts))
        return np.mean([_mean_of_part(maps, filled) for _, maps in by_tile], 0)

    def _read(self, images: Any) -> Iterator[Image.Image]:
        for index, image in enumerate(given_images.as_several(images)):
            name = image if isinstance(image, str | os.PathLike) else f"image {index}"
            doubts: list[str] = []
            try:
                rgb = given_images.to_rgb(image, self._facts.pixel_rule, doubts.append)
                self._predictor.check(rgb)
            except image_files.UnreadableImageError as error:
                raise InputError(f"{name}: {error}") from error
            for doubt in doubts:
                warnings.warn(f"{name} {doubt}.", stacklevel=1)
            yield rgb


def _mean_of_part(maps: np.ndarray, shares: np.ndarray) -> np.ndarray:
    height, width = np.ceil(shares * maps.shape[:2]).astype(int)
    return maps[:height, :width].mean((0, 1))


def load(
    model: str | os.PathLike[str],
    checkpoint: str | int | None = None,
    *,
    tile_size: int | None = None,
) -> Model:
    """Loads a model directory, or anything that `revnet export` wrote.

    Args:
      checkpoint: For a model directory: `"best"`, `"last"` or a step.
      tile_size: Works in tiles of this size, in place of the model's own. 0 turns tiles off.
    """
    place = os.path.expanduser(model)  # noqa: PTH111 (It may be a URL.)
    return Model(predictors.load(place, logging.getLogger(__name__).warning, checkpoint, tile_size))
