"""Weights a classifier's loss, if a class is too rare to be learnt otherwise."""

from collections.abc import Sequence

# A class is rare below this share of what an even division would give it.
_RARE = 1 / 3
# A handful of images must not shake the training.
_MOST_WEIGHT = 30


def for_one_label(counts: Sequence[int]) -> list[float] | None:
    """Returns weights that make the classes count alike, and average 1 over the images."""
    present = [*filter(None, counts)]
    if min(present) >= _RARE * sum(present) / len(present):
        return None
    weights = [min(max(present) / count, _MOST_WEIGHT) if count else 1 for count in counts]
    mean = sum(weight * count for weight, count in zip(weights, counts, strict=True)) / sum(counts)
    return [round(weight / mean, 3) for weight in weights]


def for_several_labels(counts: Sequence[int], images: int) -> list[float] | None:
    """Returns, for each label, how many times an image with it counts against one without."""
    if min(filter(None, counts), default=images) >= _RARE * images / 2:
        return None
    odds = ((images - count) / count if count else 1 for count in counts)
    return [round(min(max(each, 1.0), _MOST_WEIGHT), 3) for each in odds]
