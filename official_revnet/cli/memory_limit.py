"""The memory limit, for the commands that have yet to take it from `jobs`."""

from official_revnet.jobs.memory_limit import ALLOCATOR_LIMIT, in_bytes, parse_size

__all__ = ["ALLOCATOR_LIMIT", "in_bytes", "parse_size"]
