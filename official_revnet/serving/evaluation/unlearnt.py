"""Keeps the images that a model has trained on out of its scores."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from official_revnet.errors import InputError

Item = TypeVar("Item")


class Unlearnt:
    """Filters the images of the source at `path`, by the fingerprints of the `learnt` ones.

    Attributes:
      notes: What a reader of the scores must know.
    """

    def __init__(self, path: Path, learnt: frozenset[bytes] | None) -> None:
        self._path, self._learnt = path, learnt
        self.notes: list[str] = []

    def among(
        self, items: Iterable[Item], fingerprint_of: Callable[[Item], bytes | None]
    ) -> Iterator[Item]:
        """Yields the items that were not learnt. Refuses the source if all were."""
        count = left_out = 0
        for item in items:
            count += 1
            if self._learnt and fingerprint_of(item) in self._learnt:
                left_out += 1
            else:
                yield item
        if left_out and left_out == count:
            raise InputError(
                f"The model has trained on all {count:,} images to be scored in {self._path}. Give "
                "others, or to score training images, add --split=train."
            )
        if left_out:
            self.notes.append(f"Images that the model has trained on are left out: {left_out:,}.")

    def note_that_it_is_unknown(self) -> None:
        self.notes.append(
            "This model does not record which images it has trained on. Any of those in "
            f"{self._path} flatter these scores."
        )
