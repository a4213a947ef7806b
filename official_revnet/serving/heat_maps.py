"""Draws where in an image a classifier found a class."""

import numpy as np
from PIL import Image, ImageOps

from official_revnet.errors import InputError
from official_revnet.images.image_sources import ImageSource
from official_revnet.serving.predictors import Predictor

_LONGEST_SIDE = 2048
_COLOUR, _MOST_OPAQUE = (255, 40, 0), 190


def check_supported(predictor: Predictor) -> None:
    if predictor.find_evidence is None:
        raise InputError(
            "--heat_map is for a classifier that runs in tiles. Give a classifier's model "
            "directory, and add --tile_size=2048."
        )


def draw(predictor: Predictor, image: ImageSource, label: int) -> Image.Image:
    """Tints what the network saw: not at all at the class's median logit, and most at its top."""
    assert predictor.find_evidence
    pixels = predictor.pixels_of(image)
    evidence = predictor.find_evidence(pixels, label)[0].numpy()
    above = np.maximum(evidence - np.median(evidence), 0)
    # Squared, so that one peak stands out from much that is slightly above the median.
    opacity = Image.fromarray(np.float32(_MOST_OPAQUE * np.square(above / (above.max() or 1))))
    seen = image.read() if predictor.interface.pads else Image.fromarray(pixels[0].numpy())
    picture = ImageOps.contain(seen, (min(max(seen.size), _LONGEST_SIDE),) * 2).copy()
    picture.paste(
        _COLOUR, (0, 0), opacity.resize(picture.size, Image.Resampling.BILINEAR).convert("L")
    )
    return picture
