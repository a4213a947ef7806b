"""Runs `revnet` in the tests' own process, which has most of TensorFlow's first calls behind it.

The arguments, the streams and the exit status are a real command's. Signals, environment variables,
peak memory and the order of imports need `commands`.
"""

import contextlib
import os
import signal
import sys
import tempfile
from pathlib import Path
from unittest import mock

import tensorflow as tf
from absl.testing import flagsaver

from official_revnet.cli import main, terminal
from official_revnet.jobs import process_state
from support import commands


def revnet(*arguments, cwd=None, cpus=1):
    """`cpus` is how many of this process's two virtual CPUs the command sees."""
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("out", "err")]
        with (
            contextlib.chdir(cwd or folder),
            process_state.isolated(),
            flagsaver.flagsaver(),
            _seeing_cpus(cpus),
            _signals_restored(),
            _printing_to(files),
            mock.patch.object(sys, "argv", ["revnet", *map(str, arguments)]),
        ):
            try:
                main.main()
                status = 0
            except SystemExit as ending:
                status = ending.code or 0
        return commands.Result(status, *(file.read_text() for file in files))


def train(experiment, model_dir, changes=None, *flags, **options):
    return revnet(
        "train", *commands.training_flags(experiment, model_dir, changes), *flags, **options
    )


def _seeing_cpus(count):
    every = tf.config.list_logical_devices
    return mock.patch.object(
        tf.config, "list_logical_devices", lambda kind=None: every(kind)[:count]
    )


@contextlib.contextmanager
def _signals_restored():
    handlers = {each: signal.getsignal(each) for each in (signal.SIGTERM, signal.SIGHUP)}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def _printing_to(files):
    """Points both descriptors at the files. Leaving closes the terminal's copies, as exit would."""
    with contextlib.ExitStack() as stack:

        class ClosedTerminal(terminal.Terminal):
            def __init__(self, *arguments):
                super().__init__(*arguments)
                stack.enter_context(self.out)
                stack.enter_context(self.err)

        stack.enter_context(mock.patch.object(terminal, "Terminal", ClosedTerminal))
        redirects = contextlib.redirect_stdout, contextlib.redirect_stderr
        for descriptor, (path, redirect) in enumerate(zip(files, redirects, strict=True), 1):
            stack.callback(os.close, earlier := os.dup(descriptor))
            stack.callback(os.dup2, earlier, descriptor)
            with path.open("a") as file:
                os.dup2(file.fileno(), descriptor)
            stream = stack.enter_context(os.fdopen(descriptor, "w", closefd=False))
            stack.enter_context(redirect(stream))
        yield
