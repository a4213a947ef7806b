"""Draws an object's mask from any of COCO's forms, checking what pycocotools takes on trust."""

from typing import Any

import numpy as np
from PIL import Image
from pycocotools import mask as coco_masks

from official_revnet.errors import UnusableError
from official_revnet.shapes import patches
from official_revnet.shapes.windows import Size


def draw(outline: Any, labelled: Size, wanted: Size) -> patches.Patch:
    """Returns the mask in an image of the `wanted` size. `outline` is for the `labelled` size."""
    try:
        if isinstance(outline, patches.Patch):
            mask = outline.resized(wanted)
        elif isinstance(outline, list):
            mask = _from_polygons(outline, labelled, wanted)
        else:
            whole = np.ascontiguousarray(coco_masks.decode(_from_runs(outline, *labelled)))
            scaled = Image.fromarray(whole).resize(wanted, Image.Resampling.NEAREST)
            mask = patches.trimmed(np.asarray(scaled))
    except (ValueError, TypeError, KeyError, IndexError) as error:
        raise UnusableError(f"has a segmentation that cannot be drawn ({error})") from error
    if not mask.pixels.size:
        raise UnusableError("has a segmentation of no area")
    return mask


def _from_polygons(outline: list[Any], labelled: Size, wanted: Size) -> patches.Patch:
    polygons = [np.asarray(each, np.float64) for each in outline if len(each) >= 6]
    if any(each.size % 2 or not np.isfinite(each).all() for each in polygons):
        raise ValueError("a polygon is not pairs of numbers")
    if not polygons:
        raise ValueError("it has no polygon of three points")
    scaled = (each.reshape(-1, 2) * np.divide(wanted, labelled) for each in polygons)
    reach = 2 * max(wanted)
    inside = [np.clip(each, -reach, reach) for each in scaled]
    # Only the part of the image around them is drawn.
    points = np.vstack(inside)
    start = np.clip(points.min(0) - 1, 0, np.subtract(wanted, 1)).astype(int)
    width, height = (np.clip(points.max(0) + 2, start + 1, wanted).astype(int) - start).tolist()
    moved = [(each - start).ravel().tolist() for each in inside]
    runs = coco_masks.merge(coco_masks.frPyObjects(moved, height, width))
    return patches.trimmed(coco_masks.decode(runs), int(start[0]), int(start[1]), wanted)


def _from_runs(outline: dict[str, Any], width: int, height: int) -> Any:
    if list(outline["size"]) != [height, width]:
        raise ValueError(f"it is for {outline['size']}, not {[height, width]} pixels")
    if not isinstance(counts := outline["counts"], list):
        return outline
    if sum(counts) != width * height or min(counts) < 0:
        raise ValueError("its runs do not add up to the image")
    return coco_masks.frPyObjects(outline, height, width)
