"""Keeps the terminal for our own messages, and sends all other output to a log file.

Much of TensorFlow's output is written from C++, so this moves the file descriptors.
"""

import contextlib
import gc
import logging
import os
import shutil
import signal
import sys
import tempfile
import traceback
from collections.abc import Iterator
from pathlib import Path

from official_revnet.cli import crash_reporter
from official_revnet.errors import InputError, Stopped, UsageError
from official_revnet.jobs import consoles
from official_revnet.jobs.process_state import tune_tensorflow

_STDOUT, _STDERR = 1, 2
# Tracing makes millions of lasting objects. At Python's 700 they are searched again and again.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000
# Gin adds such a line to an error for each configurable function that it passes through.
_GIN_TRAILER = "\n  In call to configurable"
_KILLED = "error: The process crashed or was killed. Out of memory is the usual cause"
_AFTER_A_STEP = (
    ": lower the batch or the image size, or train with --memory=SIZE. Whatever was saved before "
    "is intact."
)


class _Signalled(KeyboardInterrupt):
    """Ends a command as Ctrl-C does, so that no handler of errors takes it for one."""


class Terminal(consoles.Console):
    """Shows our own output, and sends all other output to a log file."""

    is_a_command = True

    def __init__(self, verbose: bool, takes_steps: bool) -> None:
        self._verbose = verbose
        self._if_killed = _KILLED + (_AFTER_A_STEP if takes_steps else ".")
        self.out = os.fdopen(os.dup(_STDOUT), "w", errors="replace")
        self.err = os.fdopen(os.dup(_STDERR), "w", errors="replace")
        descriptor, name = tempfile.mkstemp(prefix="revnet-", suffix=".log")
        os.close(descriptor)
        self.log = self.scratch_log = Path(name)
        self.crash_reporter = crash_reporter.CrashReporter(self.err)
        self._redirect()

    def keep_log(self, path: Path) -> None:
        """Goes on logging at the end of `path`."""
        path.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("rb") as so_far, path.open("ab") as file:
            shutil.copyfileobj(so_far, file)
        self.log = path
        self._redirect()

    def _redirect(self) -> None:
        log = "" if self._verbose else f" The log is {self.log}"
        self.crash_reporter.set(self._if_killed + log)
        if self._verbose:
            return
        with self.log.open("ab") as file:
            for stream, descriptor in ((sys.stdout, _STDOUT), (sys.stderr, _STDERR)):
                stream.flush()
                os.dup2(file.fileno(), descriptor)


@contextlib.contextmanager
def session(verbose: bool = False, takes_steps: bool = False) -> Iterator[Terminal]:
    """Wraps a command, from before it imports TensorFlow. An error becomes an exit status.

    Args:
      takes_steps: Whether it runs train steps. Those wait inside TensorFlow, for other workers
        too, where a handler of signals would never run.
    """
    for number in () if takes_steps else (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # Under nohup, one is ignored.
            signal.signal(number, _interrupt)
    tune_tensorflow()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    terminal = Terminal(verbose, takes_steps)
    logging.getLogger().setLevel(logging.INFO)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    status = 0
    try:
        with consoles.using(terminal):
            yield terminal
    except InputError as error:
        terminal.warn(f"error: {str(error).partition(_GIN_TRAILER)[0]}")
        status = 2 if isinstance(error, UsageError) else 1
    except (Stopped, KeyboardInterrupt) as error:
        number = error.args[0] if isinstance(error, _Signalled) else signal.SIGINT
        stopped = error if isinstance(error, Stopped) else Stopped(number)
        terminal.warn(str(stopped))
        status = stopped.exit_status
    except BrokenPipeError:  # As after `| head`.
        status = 128 + signal.SIGPIPE
    except Exception:
        terminal.warn(traceback.format_exc() + ("" if verbose else f"The log is {terminal.log}"))
        sys.exit(1)
    finally:
        terminal.crash_reporter.withdraw()
    terminal.scratch_log.unlink(missing_ok=True)
    if status:
        sys.exit(status)


def _interrupt(number: int, _: object) -> None:
    signal.signal(number, signal.SIG_DFL)  # A second one ends the process at once.
    raise _Signalled(number)
