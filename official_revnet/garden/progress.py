"""Shows how training is going: a bar on a terminal, and plain lines elsewhere."""

import threading
import time
from collections.abc import Callable
from typing import TextIO

from tqdm import tqdm

_POLL_SECONDS = 0.5
_SECONDS_BETWEEN_LINES = 15


class Progress:
    """Polls the trainer from a thread, since one call of Orbit's loop can last a whole epoch."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._bar: tqdm | None = None
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._thread: threading.Thread | None = None

    def say(self, line: str) -> None:
        """Prints a line, above the bar if there is one."""
        tqdm.write(line, file=self._stream)
        self._stream.flush()

    def start(self, peek: Callable[[], tuple[int, float | None]], steps: int, batch: int) -> None:
        self._peek, self._steps, self._batch = peek, steps, batch
        self._step, self._loss = peek()
        self._timed_steps, self._timed_seconds = 0, 0.0
        self._last_advance: float | None = None
        self._last_line = 0.0
        if self._stream.isatty():
            self._bar = tqdm(
                desc="preparing the first step",
                total=steps,
                initial=self._step,
                file=self._stream,
                dynamic_ncols=True,
                bar_format="{percentage:3.0f}%|{bar}| {desc}",
            )
        self._thread = threading.Thread(target=self._poll, daemon=True)
        self._thread.start()

    def loop_ended(self, loss: float) -> None:
        """Takes the loop's mean loss, which the trainer has by now reset."""
        self._loss = loss
        self._update()

    def paused(self) -> None:
        """Leaves the time since the last step, spent on evaluation, out of the speed."""
        self._last_advance = None

    def stop(self) -> None:
        self._stopped.set()
        if self._thread:
            self._thread.join()
        if self._bar is not None:
            self._bar.close()

    def _poll(self) -> None:
        while not self._stopped.wait(_POLL_SECONDS):
            self._update()

    def _update(self) -> None:
        with self._lock:
            step, loss = self._peek()
            if step == self._step:
                return
            now = time.monotonic()
            if self._last_advance is not None:  # The first step includes tracing.
                self._timed_steps += step - self._step
                self._timed_seconds += now - self._last_advance
            self._step, self._last_advance = step, now
            self._loss = self._loss if loss is None else loss
            if self._bar is not None:
                self._bar.n = step
                self._bar.set_description_str(self._status())
            elif step == self._steps or now - self._last_line > _SECONDS_BETWEEN_LINES:
                self._last_line = now
                self.say(self._status())

    def _status(self) -> str:
        fields = [f"step {self._step}/{self._steps}"]
        if self._loss is not None:
            fields.append(f"loss {self._loss:.4f}")
        if self._timed_steps > 0:
            speed = self._timed_steps / self._timed_seconds
            fields.append(f"{speed * self._batch:.1f} images/s")
            fields.append(f"{tqdm.format_interval((self._steps - self._step) / speed)} left")
        return " | ".join(fields)
