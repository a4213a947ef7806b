"""Builds an output beside its place and moves it there when whole, so none is ever half made."""

import contextlib
import subprocess
import uuid
from collections.abc import Iterator
from pathlib import Path

from official_revnet.errors import InputError

# Removes a folder once it is sent a line, or its input ends because the job was killed.
_REMOVER = 'read -r _; rm -rf -- "$1"'


def refuse_taken(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} exists already. Remove it, or choose another place.")


@contextlib.contextmanager
def staged(out: Path) -> Iterator[Path]:
    """Gives a path at which to make the file or folder."""
    out = out.resolve()
    refuse_taken(out)
    folder = out.with_name(f".{out.name}.unfinished-{uuid.uuid4().hex[:8]}")
    command = ["/bin/sh", "-c", _REMOVER, "sh", str(folder)]
    # In a session of its own, it is out of reach of Ctrl-C.
    remover = subprocess.Popen(
        command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
    )
    try:
        folder.mkdir(parents=True)
        yield folder / out.name
        (folder / out.name).replace(out)
    except OSError as error:
        raise InputError(f"Could not make {out}: {error}. Nothing was kept.") from error
    finally:
        remover.communicate(b"\n")
