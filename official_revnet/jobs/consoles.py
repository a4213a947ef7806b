"""Decides where a job's messages go: to a command's terminal, or else to Python's own streams."""

import contextlib
import contextvars
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from tqdm import tqdm


class Console:
    """Prints to `sys.stdout` and `sys.stderr`, which a notebook shows under its cell.

    Attributes:
      out: For results and progress.
      err: For warnings, and for the progress of a job whose results a program may read.
      is_a_command: Whether the process exists for this one job.
    """

    is_a_command = False

    def __init__(self) -> None:
        self.out: TextIO = sys.stdout
        self.err: TextIO = sys.stderr

    def say(self, line: str) -> None:
        print(line, file=self.out, flush=True)

    def warn(self, message: str) -> None:
        tqdm.write(message, file=self.err)
        self.err.flush()

    def keep_log(self, path: Path) -> None:
        """Does nothing here: only a command collects TensorFlow's output in a file."""


_chosen: contextvars.ContextVar[Console | None] = contextvars.ContextVar("console", default=None)


def current() -> Console:
    """Returns the console of the command that is running, or else Python's own."""
    return _chosen.get() or Console()


@contextlib.contextmanager
def using(console: Console) -> Iterator[None]:
    """Sends the messages of the jobs that run inside to `console`."""
    token = _chosen.set(console)
    try:
        yield
    finally:
        _chosen.reset(token)
