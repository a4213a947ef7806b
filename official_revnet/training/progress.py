"""Shows how training is going: a bar on a terminal, and plain lines elsewhere."""

import time
from typing import TextIO

from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 15


class Progress:
    def __init__(self, stream: TextIO) -> None:
        self.out = stream
        self._bar: tqdm | None = None
        self._timed_steps, self._timed_seconds = 0, 0.0
        self._last_update: float | None = None
        self._last_line = -float("inf")

    def say(self, line: str) -> None:
        """Prints a line, above the bar if there is one."""
        tqdm.write(line, file=self.out)
        self.out.flush()

    def start(self, step: int, steps: int, batch: int) -> None:
        self._step, self._steps, self._batch = step, steps, batch
        if self.out.isatty():
            self._bar = tqdm(
                desc="preparing the first step",
                total=steps,
                initial=step,
                file=self.out,
                dynamic_ncols=True,
                bar_format="{percentage:3.0f}%|{bar}| {desc}",
            )

    def update(self, step: int, loss: float) -> None:
        now = time.monotonic()
        if self._last_update is not None:  # The first step includes tracing.
            self._timed_steps += step - self._step
            self._timed_seconds += now - self._last_update
        self._step, self._last_update = step, now
        if self._bar is not None:
            self._bar.n = step
            self._bar.set_description_str(self._status(loss))
        elif step == self._steps or now - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = now
            self.say(self._status(loss))

    def paused(self) -> None:
        """Leaves the time since the last step, spent on evaluation, out of the speed."""
        self._last_update = None

    def stop(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _status(self, loss: float) -> str:
        fields = [f"step {self._step}/{self._steps}", f"loss {loss:.4f}"]
        if self._timed_steps > 0:
            speed = self._timed_steps / self._timed_seconds
            images = speed * self._batch
            fields.append(f"{images:.{1 if images >= 1 else 3}f} images/s")
            fields.append(f"{tqdm.format_interval((self._steps - self._step) / speed)} left")
        return " | ".join(fields)
