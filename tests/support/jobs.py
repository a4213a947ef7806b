"""Trains in the tests' own process, through `official_revnet.train`."""

import contextlib
import io
import signal
from unittest import mock

import official_revnet
from official_revnet.jobs import consoles
from official_revnet.runs import curves
from official_revnet.training import progress
from support import tiny

# This process has two virtual CPUs, which a run would otherwise share its batches among.
ONE_DEVICE = {"runtime.distribution_strategy": "one_device"}
SMALLEST = {
    f"{tiny.REVNET}.filters": [8],
    f"{tiny.REVNET}.block_repeats": [1],
    f"{tiny.REVNET}.backprop": "store",
    "task.model.input_size": [16, 16, 3],
}


def train(folder=None, changes=None, *, stop_at=None, **flags):
    """Returns what the run printed. With `stop_at`, it gets a SIGINT on reaching that step.

    It draws no curves, which would take a tenth of its time. Every command does.
    """
    console = consoles.Console()
    console.out = io.StringIO()
    override = {**ONE_DEVICE, **(changes or {})}
    with consoles.using(console), _interrupting_at(stop_at), mock.patch.object(curves, "plot"):
        official_revnet.train(folder, params_override=override, **flags)
    return console.out.getvalue()


@contextlib.contextmanager
def _interrupting_at(stop_at):
    if stop_at is None:
        yield
        return
    update, sent = progress.Progress.update, []

    def update_and_interrupt(self, step, loss):
        update(self, step, loss)
        if step >= stop_at and not sent:
            sent.append(step)
            signal.raise_signal(signal.SIGINT)

    with (
        mock.patch.object(progress.Progress, "update", update_and_interrupt),
        contextlib.suppress(official_revnet.Stopped),
    ):
        yield
