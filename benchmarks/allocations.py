"""Reads the CPU allocator's trace.

The allocator's own peak counts whole chunks, whose slack depends on what the process did earlier.
Its trace gives the bytes that were asked for, which do not.
"""

import itertools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.tsl.profiler.protobuf import xplane_pb2


def peak(step: Callable[[], object]) -> int:
    """Returns the most bytes that `step` holds at once, beyond what exists before it."""
    options = tf.profiler.experimental.ProfilerOptions(python_tracer_level=0, device_tracer_level=0)
    with tempfile.TemporaryDirectory() as folder:
        with tf.profiler.experimental.Profile(folder, options):
            step()
        trace = xplane_pb2.XSpace.FromString(next(Path(folder).rglob("*.xplane.pb")).read_bytes())
    sizes: dict[int, int] = {}
    changes = []
    for _, is_allocation, address, size in sorted(_allocator_events(trace)):
        changes.append(size if is_allocation else -sizes.pop(address, 0))
        if is_allocation:
            sizes[address] = size
    assert changes, "The allocator left no trace."
    return max(itertools.accumulate(changes))


def _allocator_events(trace: Any) -> Iterator[tuple[int, bool, int, int]]:
    for plane in trace.planes:
        names = {key: metadata.name for key, metadata in plane.event_metadata.items()}
        stat_ids = {metadata.name: key for key, metadata in plane.stat_metadata.items()}
        for line in plane.lines:
            for event in line.events:
                name = names[event.metadata_id]
                if name in ("MemoryAllocation", "MemoryDeallocation"):
                    stats = {s.metadata_id: s.int64_value or s.uint64_value for s in event.stats}
                    yield (
                        line.timestamp_ns * 1000 + event.offset_ps,
                        name == "MemoryAllocation",
                        stats[stat_ids["addr"]],
                        stats[stat_ids["requested_bytes"]],
                    )
