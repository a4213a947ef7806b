"""Turns any arguments or results into a flat list of tensors, and back."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import tensorflow as tf


class Nest:
    """A copy of a nest, from which the tensors that can have gradients are taken and put back."""

    def __init__(self, structure: Any) -> None:
        self._skeleton = tf.nest.map_structure(lambda _: None, structure)
        # tf.nest sees only a leaf in a dataclass.
        self._leaves = [
            _Record(leaf) if is_record(leaf) else leaf for leaf in tf.nest.flatten(structure)
        ]

    def extract(self) -> list[tf.Tensor]:
        """Hands the tensors over: from here on, this keeps none of them alive."""
        self._parts: dict[int, tuple[Any, list[Any]]] = {}
        tensors = []
        for index, leaf in enumerate(self._leaves):
            if isinstance(leaf, _Record):
                tensors += leaf.fields.extract()
            composite = isinstance(leaf, tf.__internal__.CompositeTensor)
            if isinstance(leaf, tf.Variable) or not (composite or isinstance(leaf, tf.Tensor)):
                continue
            parts = tf.nest.flatten(leaf, expand_composites=True)
            tensors += [part for part in parts if _has_gradient(part)]
            others = [None if _has_gradient(part) else part for part in parts]
            self._parts[index] = (tf.type_spec_from_value(leaf) if composite else None, others)
            self._leaves[index] = None
        return tensors

    def fill(self, tensors: Iterable[tf.Tensor]) -> Any:
        remaining, leaves = iter(tensors), list(self._leaves)
        for index, leaf in enumerate(leaves):
            if isinstance(leaf, _Record):
                leaves[index] = leaf.fill(remaining)
            elif index in self._parts:
                spec, others = self._parts[index]
                parts = [next(remaining) if part is None else part for part in others]
                leaves[index] = tf.nest.pack_sequence_as(spec, parts, expand_composites=True)
        return tf.nest.pack_sequence_as(self._skeleton, leaves)


def _has_gradient(tensor: tf.Tensor) -> bool:
    return tensor.dtype.is_floating or tensor.dtype.is_complex


class _Record:
    """A dataclass instance that holds tensors."""

    def __init__(self, instance: Any) -> None:
        self._type = type(instance)
        self.fields = Nest(_fields(instance))

    def fill(self, tensors: Iterable[tf.Tensor]) -> Any:
        instance = object.__new__(self._type)
        for name, value in self.fields.fill(tensors).items():
            object.__setattr__(instance, name, value)  # It may be frozen.
        return instance


def is_record(value: object) -> bool:
    """Says whether `value` is a dataclass instance that holds tensors."""
    if not dataclasses.is_dataclass(value) or isinstance(value, type):
        return False
    leaves = tf.nest.flatten(_fields(value))
    return any(tf.is_tensor(leaf) or is_record(leaf) for leaf in leaves)


def _fields(instance: Any) -> dict[str, Any]:
    return {field.name: getattr(instance, field.name) for field in dataclasses.fields(instance)}
