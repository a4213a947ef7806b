"""Runs the commands in this process, and loads and exports each shared run only once."""

import functools
from pathlib import Path

import pytest
import tensorflow as tf
from support import in_process

import official_revnet
from official_revnet.serving import opening

_load, _load_saved = opening.open_model, tf.saved_model.load
_load_once = functools.cache(lambda model: _load(model, lambda warning: None))
_load_saved_once = functools.lru_cache(1)(_load_saved)


def _is_shared(model):
    return any(part.startswith("shared-") for part in Path(model).parts[-2:])


@pytest.fixture(autouse=True)
def shared_models_load_once(monkeypatch):
    """Building and tracing a network takes far longer than running it."""

    def load(model, warn, checkpoint=None, tile_size=None):
        if _is_shared(model) and not checkpoint and tile_size is None:
            return _load_once(model)
        return _load(model, warn, checkpoint, tile_size)

    def load_saved(path):
        return _load_saved_once(path) if _is_shared(path) else _load_saved(path)

    monkeypatch.setattr(opening, "open_model", load)
    monkeypatch.setattr(tf.saved_model, "load", load_saved)


def pytest_runtest_teardown(item, nextitem):
    """Lets go of the loaded models, which hold over a gigabyte."""
    if nextitem is None or nextitem.path.parent != item.path.parent:
        _load_once.cache_clear()
        _load_saved_once.cache_clear()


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
def revnet(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    return functools.partial(in_process.revnet, cwd=tmp_path)
