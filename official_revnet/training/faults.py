"""Explains the ways in which a run can end early."""

import contextlib
import re
import signal
import threading
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from official_revnet.errors import DISK_FULL, InputError
from official_revnet.garden.tasks import inputs
from official_revnet.hardware import devices

_LOST_WORKER = (
    tf.errors.UnavailableError,
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
)
_KEPT = "The last checkpoint is intact"


class StopRequest:
    """Notes a signal to stop, so that the run can save first. A second one is not held back."""

    def __init__(self) -> None:
        self.signal_number = 0

    @contextlib.contextmanager
    def listening(self, owns_process: bool) -> Iterator[None]:
        """Handles the signals. A second one ends a command, or else goes to the earlier handler."""
        is_main = threading.current_thread() is threading.main_thread()
        numbers = [signal.SIGINT, signal.SIGTERM] if is_main else []
        if is_main and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under nohup.
            numbers.append(signal.SIGHUP)
        # A handler that was not set from Python is None, and could not be put back.
        earlier = {
            each: handler for each in numbers if (handler := signal.getsignal(each)) is not None
        }

        def note(number: int, _: Any) -> None:
            self.signal_number = number
            signal.signal(
                number, signal.SIG_DFL if owns_process else earlier[signal.Signals(number)]
            )

        for number in earlier:
            signal.signal(number, note)
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)


@contextlib.contextmanager
def explained(model_dir: str, has_peers: bool) -> Iterator[None]:
    """Turns the errors that a user can act on into `InputError`."""
    try:
        yield
    except (tf.errors.OpError, OSError, RuntimeError, MemoryError) as error:
        text = str(error)
        if full := DISK_FULL.search(text):
            problem = (
                f"Cannot write to {model_dir}: {full[0]}. {_KEPT}. Free some space, or lower "
                "trainer.max_to_keep, then run the same command to go on."
            )
        elif devices.is_out_of_memory(error) and "IteratorGetNext" in text:
            raise InputError(inputs.OUT_OF_MEMORY) from error
        elif devices.is_out_of_memory(error):
            problem = (
                f"Out of memory. {_KEPT}. Train with --memory=auto, or lower global_batch_size or "
                "task.model.input_size, or set runtime.mixed_precision_dtype."
            )
        elif isinstance(error, PermissionError | tf.errors.PermissionDeniedError):
            problem = f"{text}. Choose a --model_dir that you can write to."
        elif has_peers and (isinstance(error, _LOST_WORKER) or "Collective ops is aborted" in text):
            problem = f"Another worker was lost. {_KEPT}. Run the same command on every worker."
        elif stream := re.search(r"A stream of .*? exact off\.", text):
            problem = stream[0]
        elif text.startswith("The loss value is"):  # Model Garden's recovery has given up.
            problem = f"Training diverged. {text} Lower the learning rate, then run again."
        else:
            raise
        raise InputError(problem) from error
