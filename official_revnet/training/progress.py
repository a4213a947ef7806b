"""Shows how training is going: a bar on a terminal, and plain lines elsewhere."""

import math
import time
from typing import TextIO

from tqdm import tqdm

from official_revnet import waiting


class Progress:
    """A run's display.

    Attributes:
      status: For what takes time between the steps. The next step ends it.
    """

    def __init__(self, stream: TextIO) -> None:
        self.out, self.status = stream, waiting.Status(stream)
        self._validation_batches: int | None = None
        self._bar: tqdm | None = None
        self._timed_steps, self._timed_seconds = 0, 0.0
        self._last_update: float | None = None
        self._last_line = -float("inf")
        self._interval, self._validation_steps = 0, 0.0
        self._validation_start, self._validation_seconds = 0.0, 0.0

    def say(self, line: str) -> None:
        """Prints a line, above the bar if there is one."""
        tqdm.write(line, file=self.out)
        self.out.flush()

    def start(self, step: int, steps: int, batch: int) -> None:
        self._step, self._steps, self._batch = step, steps, batch
        self.status.end()
        if self.out.isatty():
            self._bar = tqdm(
                desc=f"step {step}/{steps}",
                total=steps,
                initial=step,
                file=self.out,
                dynamic_ncols=True,
                bar_format="{percentage:3.0f}%|{bar}| {desc}",
            )
        self.status.begin("tracing and running the first step")

    def expect_validations(self, interval: int | None, cost_in_steps: float) -> None:
        """Counts them in the time left: by their estimated cost, until one has been timed."""
        self._interval, self._validation_steps = interval or self._steps, cost_in_steps

    def update(self, step: int, loss: float) -> None:
        self.status.end()
        now = time.monotonic()
        if self._last_update is not None:  # The first step includes tracing.
            self._timed_steps += step - self._step
            self._timed_seconds += now - self._last_update
        self._step, self._last_update = step, now
        if self._bar is not None:
            self._bar.n = step
            self._bar.set_description_str(self._describe(loss))
        elif step == self._steps or now - self._last_line > waiting.SECONDS_BETWEEN_LINES:
            self._last_line = now
            self.say(self._describe(loss))

    def validating(self, batches: int) -> None:
        """Shows how many batches an evaluation has done. It begins with 0."""
        if not batches:
            self.status.begin("validating", "batches", self._validation_batches)
            self._validation_start = time.monotonic()
        self.status.count = batches

    def validated(self) -> None:
        """Ends an evaluation, and leaves its time out of the speed."""
        self.status.end()
        self._validation_batches, self._last_update = self.status.count, None
        self._validation_seconds = time.monotonic() - self._validation_start

    def stop(self) -> None:
        self.status.end()
        if self._bar is not None:
            self._bar.close()

    def _describe(self, loss: float) -> str:
        fields = [f"step {self._step}/{self._steps}", f"loss {loss:.4f}"]
        if self._timed_steps > 0:
            speed = self._timed_steps / self._timed_seconds
            images = speed * self._batch
            fields.append(f"{images:.{1 if images >= 1 else 3}f} images/s")
            fields.append(f"{tqdm.format_interval(self._seconds_left(speed))} left")
        return " | ".join(fields)

    def _seconds_left(self, speed: float) -> float:
        count = (
            self._interval
            and math.ceil(self._steps / self._interval) - (self._step - 1) // self._interval
        )
        each = self._validation_seconds or self._validation_steps / speed
        return (self._steps - self._step) / speed + count * each
