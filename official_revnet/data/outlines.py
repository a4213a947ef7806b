"""Draws an object's mask from any of COCO's forms, checking what pycocotools takes on trust."""

from typing import Any

import numpy as np
from PIL import Image
from pycocotools import mask as coco_masks

from official_revnet.data.examples import UnusableError

Size = tuple[int, int]


def draw(outline: Any, labelled: Size, wanted: Size) -> Image.Image:
    """Gives an image of 0 and 1 in the `wanted` size. `outline` is for the `labelled` size."""
    try:
        if isinstance(outline, list):
            runs = _from_polygons(outline, labelled, wanted)
        else:
            runs = _from_runs(outline, *labelled)
        mask = Image.fromarray(np.ascontiguousarray(coco_masks.decode(runs)))
    except (ValueError, TypeError, KeyError, IndexError) as error:
        raise UnusableError(f"has a segmentation that cannot be drawn ({error})") from error
    mask = mask.resize(wanted, Image.Resampling.NEAREST)
    if not mask.getbbox():
        raise UnusableError("has a segmentation of no area")
    return mask


def _from_polygons(outline: list[Any], labelled: Size, wanted: Size) -> Any:
    polygons = [np.asarray(each, np.float64) for each in outline if len(each) >= 6]
    if any(each.size % 2 or not np.isfinite(each).all() for each in polygons):
        raise ValueError("a polygon is not pairs of numbers")
    scaled = (each.reshape(-1, 2) * np.divide(wanted, labelled) for each in polygons)
    reach = 2 * max(wanted)
    inside = [np.clip(each, -reach, reach).ravel().tolist() for each in scaled]
    return coco_masks.merge(coco_masks.frPyObjects(inside, *wanted[::-1]))


def _from_runs(outline: dict[str, Any], width: int, height: int) -> Any:
    if list(outline["size"]) != [height, width]:
        raise ValueError(f"it is for {outline['size']}, not {[height, width]} pixels")
    if not isinstance(counts := outline["counts"], list):
        return outline
    if sum(counts) != width * height or min(counts) < 0:
        raise ValueError("its runs do not add up to the image")
    return coco_masks.frPyObjects(outline, height, width)
