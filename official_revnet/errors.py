"""What commands show without a traceback."""

import contextlib
import re
import signal
from collections.abc import Iterator

# TensorFlow reports these only in the text of its own errors.
DISK_FULL = re.compile(r"No space left|quota exceeded|File too large")


class InputError(ValueError):
    """Something that the user gave, and can fix. The message names the cause and the fix."""


class UsageError(InputError):
    """A flag or an argument has a wrong value, or does not go with another."""


class ConflictError(InputError):
    """Settings contradict one another. `place` is where one of them was set."""

    def __init__(self, place: str, problem: str) -> None:
        super().__init__(f"{place}: {problem}")
        self.problem = problem


class Stopped(Exception):
    """A run has ended early, in good order, on a signal."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(f"Stopped by {signal.Signals(signal_number).name}.")
        self.exit_status = 128 + signal_number


class UnusableError(ValueError):
    """An example must be left out. The message says why."""


class UnreadableImageError(InputError):
    """An image cannot be used. The message gives the reason without the file's name."""


class DamagedImageError(UnreadableImageError):
    """A part of a file cannot be decoded. In a large one, that shows only when it is needed."""

    def __init__(self, reason: str, path: object) -> None:
        super().__init__(reason)
        self.path = path


@contextlib.contextmanager
def naming_damaged_images() -> Iterator[None]:
    try:
        yield
    except DamagedImageError as error:
        raise InputError(f"{error.path}: {error}") from error


def diverged(what: str, step: int) -> InputError:
    return InputError(
        f"Training diverged: {what} at step {step}. That state was not saved. Lower the learning "
        "rate, lengthen the warm-up or set the optimizer's global_clipnorm, then run again. In "
        "float16, try bfloat16; with `exact` under XLA, a stream may have left its range."
    )
