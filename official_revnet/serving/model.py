"""`official_revnet.load`: a trained model, for use from Python."""

import itertools
import logging
import os
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from official_revnet import (
    errors,
    registry_imports,  # noqa: F401
)
from official_revnet.errors import InputError
from official_revnet.images import arrays, image_sources
from official_revnet.images.image_sources import ImageLike, ImageSource
from official_revnet.images.pixel_scale import Pixels
from official_revnet.labels import findings
from official_revnet.labels.findings import Finding
from official_revnet.serving import heat_maps, opening, predictors
from official_revnet.tiling import grid


class Model:
    """A classifier, a detector or a segmenter.

    Its methods take a list of images, or one alone. An image is a path, a PIL image, or an array
    shaped `[height, width]` or `[height, width, channels]`, in RGB order. An array is uint8, or
    has values like those of the training images. Several threads may use one model at once.

    Attributes:
      class_names: By label. A detector's first is the background.
      threshold: The least score of a box, of the second of two classes, or of each of several.
    """

    def __init__(self, predictor: predictors.Predictor) -> None:
        self._predictor, self._interface = predictor, predictor.interface
        self.class_names = list(self._interface.class_names)
        self.threshold = self._interface.threshold

    def predict(
        self,
        images: ImageLike | Iterable[ImageLike],
        top_k: int = 3,
        threshold: float | None = None,
    ) -> list[list[Finding]]:
        """Gives a list of findings for each image, the best first.

        Args:
          top_k: How many classes a classifier gives, unless an image may have several.
          threshold: In place of the model's own.
        """
        threshold = self.threshold if threshold is None else threshold
        if top_k < 1 or not 0 <= threshold <= 1:
            raise InputError("top_k must be at least 1, and threshold from 0 to 1.")
        sized = (((image.size, image.full_size), image) for image in self._read(images))
        with errors.naming_damaged_images():
            return [
                findings.enlarged(found.findings, size, full)
                for (size, full), found in self._predictor.find_each(sized, top_k, threshold)
            ]

    @errors.naming_damaged_images()
    def heat_map(self, image: ImageLike, label: int | str | None = None) -> np.ndarray:
        """Gives a class's logit for each place of one image, as `[rows, columns]` of floats.

        It is for a classifier that runs in tiles. The places are a grid over the image.

        Args:
          label: The class's number or name. By default, the one that `predict` gives first.
        """
        predictor, names = self._predictor, self._interface.class_names
        heat_maps.check_supported(predictor)
        if not (label is None or label in names or label in range(len(names))):
            raise InputError(
                f"label is {label!r}. Give one of `class_names`, or a number below {len(names)}."
            )
        if len(sources := [*itertools.islice(self._read(image), 2)]) != 1:
            raise InputError("heat_map takes one image. Call it for each.")
        (source,) = sources
        if label is not None:
            number = names.index(label) if isinstance(label, str) else int(label)
            return heat_maps.measure(predictor, source, number)
        ((_, found),) = predictor.find_each([(None, source)], 1, self.threshold)
        return heat_maps.measure(predictor, source, found.label, found.survey)

    @errors.naming_damaged_images()
    def embed(self, images: ImageLike | Iterable[ImageLike]) -> np.ndarray:
        """Gives the backbone's last features, averaged over each image: `[images, channels]`."""
        predictor = self._predictor
        if not (predictor.backbone or predictor.surveyor):
            raise InputError(
                "This format has no features. Load the model directory or a SavedModel."
            )
        if predictor.surveyor:
            rows = [predictor.surveyor.embed(each) for each in self._read(images)]
        elif predictor.embed:
            rows = [predictor.embed(predictor.pixels_of(x))[0].numpy() for x in self._read(images)]
        elif self._interface.cuts_tiles:
            rows = [self._embed_in_tiles(image) for image in self._read(images)]
        else:
            rows = [
                _mean_of_part(maps, self._interface.filled_share(image.size))
                for image, maps in predictor.last_maps(self._read(images))
            ]
        if not rows:
            raise InputError("There is no image to embed. Give at least one.")
        return np.stack(rows)

    def _embed_in_tiles(self, image: ImageSource) -> np.ndarray:
        filled = np.minimum(np.divide(image.size, grid.tile_shape(self._interface)), 1)[::-1]
        by_tile = self._predictor.last_maps(self._predictor.tiles_of(image))
        return np.mean([_mean_of_part(maps, filled) for _, maps in by_tile], 0)

    def _read(self, images: Any) -> Iterator[ImageSource]:
        for index, image in enumerate(
            arrays.as_several(images, self._interface.pixels or Pixels())
        ):
            name = image if isinstance(image, str | os.PathLike) else f"image {index}"
            doubts: list[str] = []
            try:
                source = image_sources.open_source(image, self._interface.pixels, doubts.append)
                self._predictor.check(source)
            except errors.UnreadableImageError as error:
                raise InputError(f"{name}: {error}") from error
            for doubt in doubts:
                warnings.warn(f"{name} {doubt}.", stacklevel=1)
            yield source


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
    return Model(
        opening.open_model(place, logging.getLogger(__name__).warning, checkpoint, tile_size)
    )
