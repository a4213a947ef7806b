"""Notices what a callable writes to its arguments.

It is given copies of lists, dictionaries and dataclasses, so that its replay starts as its first
pass did. `Containers` carries its changes over to the caller's own. Any other object is shared by
both passes, and `Guard` refuses a change that the replay makes for a second time.
"""

import collections
import contextlib
import dataclasses
import types
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from official_revnet.reversible.replay import nests

# An argument may lead to a whole data set, so `Guard` looks only this far.
_MOST_OBJECTS, _MOST_BYTES = 1_000, 2**24
_PLAIN_VALUES = (bool, int, float, complex, str, bytes, type(None), np.generic)
_CODE = (type, types.FunctionType, types.MethodType, types.ModuleType)
_OWNERS = (tf.__internal__.tracking.Trackable, keras.layers.Layer)

# The keys that a container lost, and the items that it gained or replaced.
Change = tuple[list[Any], list[tuple[Any, Any]]]


class Containers:
    """The containers in `arguments` as they are now, by paths such as `state['losses']`.

    Attributes:
      others: Everything in them that is not a container, likewise.
    """

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self.others: dict[str, Any] = {}
        self._containers: dict[str, tuple[Any, dict[Any, Any]]] = {}
        pending = list(arguments.items())
        for path, value in pending:  # Grows as it is read.
            if tf.nest.is_nested(value) or nests.is_record(value):
                self._containers[path] = value, (items := _items(value))
                pending += [(_path(path, value, key), item) for key, item in items.items()]
            else:
                self.others[path] = value

    def changes(self) -> dict[str, Change]:
        """Returns what has been written to the objects since their snapshot."""
        found = {}
        for path, (container, before) in self._containers.items():
            now = _items(container)
            removed = [key for key in before if key not in now]
            written = [(k, v) for k, v in now.items() if k not in before or before[k] is not v]
            if removed or written:
                found[path] = removed, written
        return found

    def apply(self, changes: Mapping[str, Change], name: str) -> None:
        """Repeats the `changes` of a copy."""
        for path, (removed, written) in changes.items():
            container = self._containers[path][0]
            if sum(other is container for other, _ in self._containers.values()) > 1:
                raise ValueError(
                    f"{name} writes to its argument {path}, which it is also given in another "
                    "place, where it would not see the change. Pass that container once."
                )
            _write(container, removed, written)


class Guard:
    """Watches objects that the runs of one call share."""

    def __init__(self, objects: Mapping[str, Any], name: str) -> None:
        self._objects = {path: each for path, each in objects.items() if not tf.is_tensor(each)}
        self._name = name
        self._first_changed: set[str] | None = None

    @contextlib.contextmanager
    def run(self) -> Iterator[None]:
        if self._first_changed == set():
            yield
            return
        before = _snapshot(self._objects)
        yield
        after = _snapshot(self._objects)
        changed = {path for path in before if path in after and before[path] != after[path]}
        if self._first_changed is None:
            self._first_changed = changed
        elif twice := changed & self._first_changed:
            raise ValueError(
                f"{self._name} writes to its argument {min(twice)}, and its replay has done so "
                "again. Return the value instead, or keep it in a tf.Variable."
            )


def _items(value: Any) -> dict[Any, Any]:
    """Returns the elements of a container, or the attributes of any other object."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence):
        return dict(enumerate(value))
    slots = getattr(type(value), "__slots__", ())
    if dataclasses.is_dataclass(value):
        slots = [field.name for field in dataclasses.fields(value)]
    own = {name: getattr(value, name) for name in slots if hasattr(value, name)}
    return {**own, **getattr(value, "__dict__", {})}


def _path(path: str, value: Any, key: Any) -> str:
    return f"{path}[{key!r}]" if isinstance(value, Mapping | Sequence) else f"{path}.{key}"


def _write(container: Any, removed: list[Any], written: list[tuple[Any, Any]]) -> None:
    if not isinstance(container, Mapping | Sequence):
        for key in removed:
            delattr(container, key)
        for key, item in written:
            object.__setattr__(container, key, item)
        return
    target: Any = container
    for key in reversed(removed):
        del target[key]
    for key, item in written:
        if isinstance(container, Sequence) and key == len(container):
            target.append(item)
        else:
            target[key] = item


def _snapshot(objects: Mapping[str, Any]) -> dict[str, Any]:
    """Returns, for each object in reach, a value that changes if the object is written to.

    Replacing one tensor by another is no change: the replay computes the same tensor again.
    """
    states: dict[str, Any] = {}
    pending, seen, size = collections.deque(objects.items()), set[int](), 0
    while pending and len(states) < _MOST_OBJECTS:
        path, value = pending.popleft()
        is_container = isinstance(value, Mapping | Sequence)
        if isinstance(value, _PLAIN_VALUES):
            states[path] = repr(value)
        elif isinstance(value, np.ndarray):
            size += value.nbytes
            is_read = path in objects or size <= _MOST_BYTES
            states[path] = zlib.crc32(value.tobytes()) if is_read else None
        elif isinstance(value, set) or (is_container and len(value) > _MOST_OBJECTS):
            states[path] = len(value)
        elif id(value) not in seen and not tf.is_tensor(value) and not isinstance(value, _CODE):
            seen.add(id(value))
            items = _items(value)
            if isinstance(value, _OWNERS) and not is_container:
                # Layers and modules keep private notes on each call.
                items = {key: item for key, item in items.items() if not key.startswith("_")}
            states[path] = len(items)
            pending += [(_path(path, value, key), item) for key, item in items.items()]
    return states
