"""What commands show without a traceback."""

import signal


class InputError(ValueError):
    """Something that the user gave, and can fix. The message names the cause and the fix."""


class Stopped(Exception):
    """A run has ended early, in good order, on a signal."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(f"Stopped by {signal.Signals(signal_number).name}.")
        self.exit_status = 128 + signal_number
