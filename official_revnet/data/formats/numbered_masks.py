"""Masks that give each object a number of its own, as cell segmenters write them."""

import collections
import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from official_revnet.data import readings
from official_revnet.data.formats import mask_values
from official_revnet.errors import UnusableError
from official_revnet.labels import examples
from official_revnet.shapes import lazy_arrays, patches, windows

CLASS_NAMES = [examples.BACKGROUND, "object"]
_MASKS_SAMPLED, _MOST_SAMPLED_OF_A_MASK = 8, (1024, 1024)
_LEAST_SHARE_IN_ONE_REGION = 0.9
# With so many values that each make one region, a mask is suspect however they are numbered.
_MANY_OBJECTS, _SOME_OBJECTS = 6, 3


def seem_so(paths: Sequence[Path]) -> bool:
    """Says whether each value in these masks is one region, and they have too many for classes."""
    regions = []
    for path in paths[:: max(len(paths) // _MASKS_SAMPLED, 1)]:
        with contextlib.suppress(UnusableError):  # It is reported when its turn comes.
            values = _open(path)
            size = lazy_arrays.size_of(values)
            middle = windows.around([side / 2 for side in size], _MOST_SAMPLED_OF_A_MASK, size)
            regions.append(
                {x: patch.pixels for x, patch in _patches(values.read_once(middle), middle, size)}
            )
    counts = {len(each) for each in regions if each}
    count_up = all([*each] == [*range(1, len(each) + 1)] for each in regions)
    is_suspect = max(counts, default=0) >= (
        _SOME_OBJECTS if count_up and len(counts) > 1 else _MANY_OBJECTS
    )
    if not is_suspect:
        return False
    from scipy import ndimage  # Slow to import.

    whole = [ndimage.label(x, np.ones((3, 3)))[1] == 1 for each in regions for x in each.values()]
    return bool(np.mean(whole) >= _LEAST_SHARE_IN_ONE_REGION)


def with_objects(
    pairs: Iterable[examples.Example], skip: readings.Skip
) -> Iterator[examples.Example]:
    """Gives each example the objects of the mask that is its `origin`."""
    for pair in pairs:
        parts = collections.defaultdict(list)
        try:
            size = lazy_arrays.size_of(mask := _open(Path(pair.origin)))
            for window, values in lazy_arrays.parts(mask):
                for value, patch in _patches(values, window, size):
                    parts[value].append(patch)
        except UnusableError as error:
            skip(pair.image, str(error))
            continue
        objects = map(patches.joined, parts.values())
        boxes = (examples.Box(1, (x.left, x.top, x.right, x.bottom), outline=x) for x in objects)
        yield dataclasses.replace(pair, boxes=tuple(boxes), size=size)


def _open(path: Path) -> lazy_arrays.LazyArray:
    return mask_values.as_values(mask_values.open_mask(path), mask_values.Sense(), path)


def _patches(
    values: np.ndarray, window: windows.Window, size: windows.Size
) -> Iterator[tuple[int, patches.Patch]]:
    """Yields each value but the background's, in rising order, with its pixels in this window."""
    from scipy import ndimage

    present, numbers = np.unique(values, return_inverse=True)
    numbers = numbers.reshape(values.shape) + 1
    for number, (rows, columns) in enumerate(ndimage.find_objects(numbers), 1):
        if (value := int(present[number - 1])) > 0 and value != mask_values.COLOURED:
            left, top = window[0] + columns.start, window[1] + rows.start
            yield value, patches.Patch(numbers[rows, columns] == number, left, top, size)
