"""Keeps a second run out of a model directory that is being trained in."""

import contextlib
import errno
from collections.abc import Iterator
from pathlib import Path

import filelock
import tensorflow as tf

from official_revnet.errors import InputError

_FILE = ".lock"


@contextlib.contextmanager
def exclusive(model_dir: str) -> Iterator[None]:
    """Makes the directory, and holds a lock on it that ends with the process. URLs get no lock."""
    if "://" in model_dir:
        tf.io.gfile.makedirs(model_dir)
        yield
        return
    folder = Path(model_dir)
    created = [each for each in (folder, *folder.parents) if not each.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (lock := filelock.FileLock(folder / _FILE)).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"Another run is training in {folder}. Stop it, or choose another --model_dir."
        ) from None
    except OSError as error:
        if error.errno != errno.ENOLCK:  # Some network file systems have no locks.
            raise InputError(
                f"Cannot use {folder}: {error}. Choose another --model_dir."
            ) from error
    try:
        yield
    finally:
        (folder / _FILE).unlink(missing_ok=True)
        lock.release()
        with contextlib.suppress(OSError):
            for each in created:
                each.rmdir()  # Succeeds only if the run was refused before it wrote anything.
