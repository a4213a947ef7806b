"""Shares out groups of images, so that each class is on each side in proportion.

This is iterative stratification (Sechidis et al. 2011): groups with the rarest classes are placed
first. scikit-learn's splitters know only one class for an image, and hold every label in memory.
"""

import collections
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple


class Unit(NamedTuple):
    """Images that stay together, and how many of them have each class, the rarest first."""

    id: int
    size: int
    counts: dict[int, int]


def hold_out(units: Iterable[Unit], totals: Mapping[int, int], share: float) -> Iterator[int]:
    """Yields the units to hold out. They come by their rarest class, and then shuffled."""
    taken = collections.Counter[int]()

    def wanted(label: int) -> int:
        return max(round(totals[label] * share), 1)

    def fits(label: int, count: int) -> bool:
        # A large group may overshoot, but must leave half of its classes for training.
        return taken[label] + count <= min(max(wanted(label), totals[label] / 2), totals[label] - 1)

    for unit in units:
        rarest = next(iter(unit.counts))
        if taken[rarest] < wanted(rarest) and all(map(fits, unit.counts, unit.counts.values())):
            taken.update(unit.counts)
            yield unit.id


def deal(units: Iterable[Unit], folds: int) -> Iterator[tuple[int, int]]:
    """Yields each unit with its fold: that which has least of its rarest class, and of images."""
    taken, sizes = [collections.Counter[int]() for _ in range(folds)], [0] * folds
    for unit in units:
        rarest = next(iter(unit.counts))
        fold = min(range(folds), key=lambda x: (taken[x][rarest], sizes[x]))
        taken[fold].update(unit.counts)
        sizes[fold] += unit.size
        yield unit.id, fold
