"""Finds how much memory this process may use: the machine's, or less in a container."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

# By the controller's name in /proc/self/cgroup, which is empty in version 2.
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}


def in_bytes(root: Path = Path("/")) -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for file in _limit_files(root):
        with contextlib.suppress(OSError, ValueError):  # No limit is no file, or the word "max".
            limits.append(int(file.read_text()))
    return min(limits)


def _limit_files(root: Path) -> Iterator[Path]:
    """Yields the limit files of this process's group and each above it, up to a container's."""
    listing = root / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controller, name = line.split(":", 2)
        if controller in _LIMIT_FILES:
            group = Path(name.lstrip("/"))
            for each in (group, *group.parents):
                yield root / "sys/fs/cgroup" / controller / each / _LIMIT_FILES[controller]
