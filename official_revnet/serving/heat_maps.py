"""Finds and draws where in an image a classifier saw a class."""

import numpy as np
from PIL import Image

from official_revnet.errors import InputError
from official_revnet.images import drawing
from official_revnet.images.image_sources import Decoded, ImageSource
from official_revnet.modeling import place_head
from official_revnet.scanning.surveys import Survey
from official_revnet.serving.predictors import Predictor

_LONGEST_SIDE = 2048
_COLOUR, _MOST_OPAQUE = (255, 40, 0), 190
# A class that is no more than the lack of a finding still has some places that are this high.
_LOGIT_OF_CHANCE = 1
# One place of a slide would be less than a pixel of its picture, so it is drawn as a spot.
_SPOTS_ACROSS = 40


def check_supported(predictor: Predictor) -> None:
    if predictor.find_evidence is None and predictor.surveyor is None:
        raise InputError(
            "A heat map is for a classifier that runs in tiles. Give a classifier's model "
            "directory, and add --tile_size=2048."
        )


def measure(
    predictor: Predictor, image: ImageSource, label: int, survey: Survey | None = None
) -> np.ndarray:
    """Returns the class's evidence for each place. A blank one gets the least of the others.

    With a `survey` of the image, its map serves if it is fine enough.
    """
    if survey and survey.coarseness == 1:
        evidence = survey.evidence[..., label].copy()
    elif predictor.surveyor:
        evidence = predictor.surveyor.map_evidence(image, label)
    else:
        assert predictor.find_evidence
        return predictor.find_evidence(predictor.pixels_of(image), label)[0].numpy()
    return np.maximum(
        evidence, evidence.min(where=evidence > -np.inf, initial=np.inf), out=evidence
    )


def draw(
    predictor: Predictor, image: ImageSource, label: int, survey: Survey | None
) -> Image.Image:
    """Tints what the network saw, on one scale for all images: fully from a logit of about 5."""
    import cv2  # Slow to import.

    scan = predictor.interface.scan
    evidence = survey.evidence[..., label] if survey else measure(predictor, image, label)
    if not (scan and scan.pooling == place_head.BEST):
        # Other heads have learnt no logits for single places, so those have no zero of their own.
        evidence = evidence - np.median(evidence[evidence > -np.inf])
    strength = np.tanh(np.maximum(evidence - _LOGIT_OF_CHANCE, 0) / 2)
    side = max(strength.shape) // _SPOTS_ACROSS // 2 * 2 + 1
    spots = cv2.dilate(strength, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side)))
    opacity = Image.fromarray(_MOST_OPAQUE * spots)
    if not predictor.interface.pads:
        image = Decoded(Image.fromarray(predictor.pixels_of(image)[0].numpy()))
    picture = drawing.draw(image, [], _LONGEST_SIDE if max(image.size) > _LONGEST_SIDE else None)
    # The map's last row and column may reach beyond the image.
    covered = np.divide(image.size, survey.cell * survey.coarseness) if survey else opacity.size
    mask = opacity.resize(picture.size, Image.Resampling.BILINEAR, (0, 0, covered[0], covered[1]))
    picture.paste(_COLOUR, (0, 0), mask.convert("L"))
    return picture
