"""Decides which tests share a process, and which start first."""

import pytest

from support import memory

_DENSE_RUNS = {
    *("retinanet_run", "maskrcnn_run", "deeplab_run"),
    *("tiled_retinanet", "tiled_maskrcnn", "tiled_deeplab"),
}
# Their files are short, so neither process is left with much when the other ends.
_LAST = ("config", "data", "images", "scoring", "shapes", "tiling", "weights")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.xdist_group("serving" if _serves(item) else item.path.stem))
    items.sort(key=_rank)


def _serves(item):
    """One process takes all these, so that none waits for a run or loads it a second time."""
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    names = {*item.fixturenames, *(each for each in values if isinstance(each, str))}
    return item.path.parent.name == "serving" or bool(names & _DENSE_RUNS)


def _rank(item):
    # Each measurement of memory also writes out every program that XLA has compiled so far.
    measures_memory = getattr(item.module, "memory", None) is memory
    return not _serves(item), not measures_memory, item.path.parent.name in _LAST
