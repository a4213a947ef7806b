"""Finds how much memory this process may use: the machine's, a container's, or `--memory`."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

import psutil

from official_revnet.errors import InputError

# By the controller's name in /proc/self/cgroup, which is empty in version 2.
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}
ALLOCATOR_LIMIT = "TF_CPU_BFC_MEM_LIMIT_IN_MB"
_UNITS = {"mib": 2**20, "gib": 2**30, "mb": 10**6, "gb": 10**9, "m": 2**20, "g": 2**30}
# For what a run holds besides tensors: its graphs, and the records that it shuffles.
_HEADROOM = 2**30


def parse_size(text: str | None, alternatives: str = "") -> int:
    """Returns the bytes that `--memory` stands for."""
    match = re.fullmatch(r"\s*(\d+\.?\d*)\s*([a-z]+)\s*", (text or "").lower())
    if not match or match[2] not in _UNITS or not float(match[1]):
        problem = f"is {text!r}" if text else "is missing"
        raise InputError(
            f"--memory {problem}. Give a size with its unit, such as 16GiB{alternatives}."
        )
    return int(float(match[1]) * _UNITS[match[2]])


def free_for_tensors() -> int:
    """Returns the free bytes of the machine and the container, within the allocator's limit."""
    free = min(psutil.virtual_memory().available, in_bytes() - psutil.Process().memory_info().rss)
    limit = int(os.environ.get(ALLOCATOR_LIMIT, 0)) * 2**20 or free
    return min(max(free - _HEADROOM, free // 4), limit)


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
