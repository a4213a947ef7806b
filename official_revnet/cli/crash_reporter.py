"""Prints an error from a watcher process if this one is killed, as for lack of memory."""

import subprocess
from typing import TextIO

# Prints the last line that it was sent, once the sender has gone.
_SCRIPT = 'while IFS= read -r line; do last=$line; done; [ -z "$last" ] || printf "%s\\n" "$last"'


class CrashReporter:
    def __init__(self, stream: TextIO) -> None:
        self._watcher = subprocess.Popen(
            ["/bin/sh", "-c", _SCRIPT],
            stdin=subprocess.PIPE,
            stdout=stream,
            errors="replace",
            start_new_session=True,  # Out of reach of Ctrl-C.
        )

    def set(self, line: str) -> None:
        print(line, file=self._watcher.stdin, flush=True)

    def withdraw(self) -> None:
        self._watcher.communicate("\n")
