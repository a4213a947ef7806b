"""Gives each layer of a block its own `tf.compat.v1.get_variable` weights."""

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from official_revnet.reversible.compat import tf_internals

# Stands for the block's name, which is chosen only if a variable is ever asked for.
_PLACEHOLDER = "unnamed_revblock"

_blocks_by_graph: weakref.WeakKeyDictionary[tf.Graph, dict[tuple, "BlockVariables"]] = (
    weakref.WeakKeyDictionary()
)


class BlockVariables:
    """The variables of one block, named `revblock/revlayer_<n>/<f or g>/...`."""

    def __init__(self, on_create: Callable[[tf.Variable], None]) -> None:
        self._on_create = on_create
        self._variables: dict[str, tf.Variable] = {}
        self._name: str | None = None

    @classmethod
    def shared_by(cls, functions: Sequence[Callable[..., Any]]) -> "BlockVariables":
        """Returns the same variables for every call with these functions in this variable scope."""
        with tf.init_scope():
            blocks = _blocks_by_graph.setdefault(tf.compat.v1.get_default_graph(), {})
        key = (tf.compat.v1.get_variable_scope().name, *functions)
        # Listed only once it has variables, so that ordinary functions are not kept alive.
        block: BlockVariables = cls(on_create=lambda _: blocks.update({key: block}))
        return blocks.get(key, block)

    def scoped(self, function: Callable[..., Any], path: str) -> Callable[..., Any]:
        @tf_internals.unconverted
        def in_scope(*args: Any) -> Any:
            with tf.compat.v1.variable_scope(
                f"{_PLACEHOLDER}/{path}", custom_getter=self._get, auxiliary_name_scope=False
            ):
                return function(*args)

        return in_scope

    def _get(self, getter: Callable[..., tf.Variable], name: str, **kwargs: Any) -> tf.Variable:
        prefix, _, path = name.rpartition(_PLACEHOLDER)
        if path not in self._variables:
            self._name = self._name or _claim_name(f"{prefix}revblock")
            self._variables[path] = getter(self._name + path, **kwargs)
            self._on_create(self._variables[path])
        return self._variables[path]


def _claim_name(name: str) -> str:
    """Numbers a scope as `default_name` would, so that `reuse=True` finds it again."""
    counts = tf_internals.variable_scope_counts()
    candidates = (f"{name}_{number}" if number else name for number in itertools.count())
    free = next(candidate for candidate in candidates if not counts.get(candidate))
    counts[free] = 1
    return free
