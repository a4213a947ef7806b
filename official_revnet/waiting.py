"""Shows what a job is busy with, so that long work does not look like a hang."""

import threading
import time
from collections.abc import Iterable, Iterator
from typing import Self, TextIO, TypeVar

from tqdm import tqdm

Item = TypeVar("Item")
SECONDS_BETWEEN_LINES = 15.0
_SECONDS_BETWEEN_REDRAWS = 0.5


class Status:
    """One line that a terminal redraws. Elsewhere it is printed now and then.

    A thread shows it, since tracing and compiling give no chance to. Quick work shows nothing.

    Args:
      stream: Where to show it, or None for nowhere.

    Attributes:
      count: The units that the current stage has done.
    """

    def __init__(self, stream: TextIO | None) -> None:
        self._stream, self._ended = stream, threading.Event()
        self._thread: threading.Thread | None = None
        self.count = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def begin(self, title: str, unit: str = "", total: int | None = None) -> None:
        """Starts a stage of the work, in place of the one before it."""
        self.count, self._stage = 0, (title, unit, total, time.monotonic())
        if self._stream and not self._thread:
            self._ended.clear()
            self._thread = threading.Thread(target=self._show, args=[self._stream], daemon=True)
            self._thread.start()

    def counting(
        self, items: Iterable[Item], title: str, unit: str, total: int | None = None
    ) -> Iterator[Item]:
        """Yields the items, as a stage that counts them."""
        self.begin(title, unit, total)
        for item in items:
            yield item
            self.count += 1

    def end(self) -> None:
        """Takes the line away, until the next `begin`."""
        if thread := self._thread:
            self._ended.set()
            thread.join()
            self._thread = None

    def _show(self, stream: TextIO) -> None:
        if not stream.isatty():
            while not self._ended.wait(SECONDS_BETWEEN_LINES):
                print(f"{self._describe()}\n", end="", file=stream, flush=True)
        elif not self._ended.wait(_SECONDS_BETWEEN_REDRAWS):
            with tqdm(desc=self._describe(), file=stream, leave=False, bar_format="{desc}") as line:
                while not self._ended.wait(_SECONDS_BETWEEN_REDRAWS):
                    line.set_description_str(self._describe())

    def _describe(self) -> str:
        (title, unit, total, start), count = self._stage, self.count
        fields, seconds = [title], time.monotonic() - start
        if unit:
            fields.append(f"{count:,} of {total:,} {unit}" if total else f"{count:,} {unit}")
        fields.append(f"{tqdm.format_interval(seconds)} so far")
        if total and 0 < count < total:
            fields.append(f"{tqdm.format_interval(seconds * (total - count) / count)} left")
        return " | ".join(fields)
