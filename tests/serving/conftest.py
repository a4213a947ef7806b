"""Runs the commands in this process, and loads and exports each shared run only once."""

import contextlib
import functools
import importlib
from pathlib import Path

import pytest
from support import commands

import official_revnet
from official_revnet.cli import terminal
from official_revnet.errors import InputError
from official_revnet.jobs import consoles
from official_revnet.serving import opening

_load = opening.open_model
_load_once = functools.cache(lambda model: _load(model, lambda warning: None))


@pytest.fixture(autouse=True)
def shared_models_load_once(monkeypatch):
    """Building and tracing a network takes far longer than running it."""

    def load(model, warn, checkpoint=None, tile_size=None):
        is_shared = any(part.startswith("shared-") for part in Path(model).parts[-2:])
        if is_shared and not checkpoint and tile_size is None:
            return _load_once(model)
        return _load(model, warn, checkpoint, tile_size)

    monkeypatch.setattr(opening, "open_model", load)


def pytest_runtest_teardown(item, nextitem):
    """Lets go of the loaded models, whose memory the later tests' commands need."""
    if nextitem is None or nextitem.path.parent != item.path.parent:
        _load_once.cache_clear()


@pytest.fixture(scope="session")
def exported(once):
    """`exported(run, name)` gives the export of a shared run in the format of that name."""

    def get(run, name):
        def make(folder):
            folder.mkdir()
            official_revnet.export(run, folder / name)

        return once(f"{run.name}-{name}", make) / name

    return get


@pytest.fixture
def revnet(monkeypatch, capsys, tmp_path):
    """Like `commands.revnet`, in `tmp_path` and in this process, whose streams it leaves alone."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(terminal, "session", lambda: contextlib.nullcontext(consoles.Console()))

    def run(command, *arguments):
        capsys.readouterr()
        try:
            importlib.import_module(f"official_revnet.cli.{command}").main([*map(str, arguments)])
        except InputError as error:
            out, err = capsys.readouterr()
            return commands.Result(1, out, f"{err}error: {error}")
        return commands.Result(0, *capsys.readouterr())

    return run
