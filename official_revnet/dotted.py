"""Reads and sets a config's values by dotted key, such as `trainer.train_steps`."""

import functools
from collections.abc import Mapping
from typing import Any


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Returns the plain values of nested blocks by dotted key, with tuples as lists."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = _with_lists(value)
    return flat


def read(config: Any, key: str) -> Any:
    """Returns the value or block at `key`, or None if a block on the way is absent."""
    return functools.reduce(lambda block, name: getattr(block, name, None), key.split("."), config)


def assign(config: Any, key: str, value: Any) -> None:
    """Sets the value at `key`, unless the block that would hold it is absent."""
    parent, _, name = key.rpartition(".")
    if (block := read(config, parent) if parent else config) is not None:
        setattr(block, name, value)


def _with_lists(value: Any) -> Any:
    """Turns tuples into lists, as YAML and JSON read them back."""
    if isinstance(value, Mapping):
        return {name: _with_lists(each) for name, each in value.items()}
    return [*map(_with_lists, value)] if isinstance(value, list | tuple) else value


def nest(changes: Mapping[str, Any], tree: dict[str, Any] | None = None) -> dict[str, Any]:
    """Turns dotted keys into blocks, and merges those that share a block."""
    tree = {} if tree is None else tree
    for key, value in changes.items():
        name, _, rest = key.partition(".")
        inner = {rest: value} if rest else value
        tree[name] = nest(inner, tree.get(name)) if isinstance(inner, Mapping) else inner
    return tree
