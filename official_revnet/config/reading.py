"""Applies one source of YAML nodes to a config, checking each key and value on the way."""

import difflib
import functools
import re
import typing
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import yaml
from official.modeling import hyperparams

from official_revnet.config import rules, scalars, yaml_sources
from official_revnet.config.scalars import WrongValueError
from official_revnet.errors import InputError

_PATH_KEY = re.compile(r".*(_path|_dir|_file|init_checkpoint)")
_annotations_of: Callable[[type], dict[str, Any]] = functools.cache(typing.get_type_hints)
_CHOICE_NEEDED = ("backbone", "decoder", "optimizer", "learning_rate")
_MERGE_TAG = "tag:yaml.org,2002:merge"


class Reader:
    """Applies sources to a config, one after another.

    Attributes:
      places: Where each dotted key was last set.
    """

    def __init__(self, config: hyperparams.Config) -> None:
        self._config = config
        self.places: dict[str, str] = {}
        # Blocks that the `type` beside them did not select when their source had been read.
        self._idle_blocks: list[tuple[str, str]] = []

    def apply(self, source: yaml_sources.Source) -> set[str]:
        """Returns the dotted keys that the source has set."""
        self._source, earlier, self.places = source, self.places, {}
        self._blocks: list[str] = []
        for mapping in source.mappings:
            changes = self._value(mapping, "", self._config, ())
            try:
                self._config.override(changes, is_strict=True)
            except (KeyError, TypeError, AttributeError) as error:
                raise InputError(f"{source.name}: Model Garden refuses this: {error}") from error
        self._idle_blocks += [
            (key, self.places[key]) for key in self._blocks if not self._is_selected(key)
        ]
        own, self.places = set(self.places), earlier | self.places
        return own

    def refuse_idle_blocks(self) -> None:
        """Refuses blocks that no `type` selects. Call it after the last source, which yet may."""
        for key, place in self._idle_blocks:
            if not self._is_selected(key):
                parent, _, name = key.rpartition(".")
                raise InputError(
                    f"{place}: {key} would be ignored, because {parent}.type is "
                    f"{self._get(parent).type}. Set `type: {name}` beside it, or remove it."
                )

    def _get(self, key: str) -> Any:
        value = self._config
        for name in key.split("."):
            value = getattr(value, name, None)
        return value

    def _is_selected(self, key: str) -> bool:
        parent, _, name = key.rpartition(".")
        return getattr(self._get(parent), "type", name) == name

    def _value(self, node: yaml.Node, key: str, present: Any, kinds: tuple[Any, ...]) -> Any:
        """Reads a node, given its field's `present` value and annotated `kinds`."""
        try:
            block = present if isinstance(present, hyperparams.ParamsDict) else _new_block(kinds)
            if scalars.is_null(node):
                return _null(present, kinds)
            if isinstance(node, yaml.MappingNode):
                if block is None and kinds and Any not in kinds:
                    raise WrongValueError("takes a plain value, not a block of keys.")
                return self._mapping(node, key, block)
            if isinstance(block, hyperparams.OneOfConfig) and isinstance(node, yaml.ScalarNode):
                return {"type": _choice(block, node.value)}
            if block is not None and not any(kind is str for kind in kinds):
                names = ", ".join(_keys(block)[:3])
                raise WrongValueError(f"must be a block of `key: value` lines, such as {names}.")
            return self._leaf(node, key, present, kinds)
        except WrongValueError as error:
            raise InputError(f"{self._source.place(node)}: {key or 'the text'} {error}") from error

    def _leaf(self, node: yaml.Node, key: str, present: Any, kinds: tuple[Any, ...]) -> Any:
        # Some of Model Garden's annotations disagree with their own defaults.
        if isinstance(present, bool | int | float | str | list | tuple):
            kinds = (*kinds, type(present))
        if key.endswith("model.input_size"):
            return self._input_size(node, key, present)
        if isinstance(node, yaml.SequenceNode):
            if kinds and not (scalars.takes_list(kinds) or Any in kinds):
                raise WrongValueError("takes one value, not a list.")
            inner = scalars.element_kinds(kinds)
            if isinstance(present, list | tuple):
                inner += tuple({type(each) for each in present if each is not None})
            values = [self._value(each, key, None, inner) for each in node.value]
            return tuple(values) if node.tag.endswith("tuple") else values
        value = scalars.scalar(node, kinds)
        if isinstance(value, str) and _PATH_KEY.fullmatch(key):
            return re.sub(r"(?:^|(?<=,))\s*~(?=/|,|$)", lambda _: str(Path.home()), value)
        return rules.checked(key, value)

    def _input_size(self, node: yaml.Node, key: str, present: Any) -> list[int | None]:
        nodes = node.value if isinstance(node, yaml.SequenceNode) else [node, node]
        size = [rules.checked(key, _size(each)) for each in nodes]
        if len(size) == 2:
            size.append(present[-1] if present else 3)
        if len(size) != 3 and (size or present):
            raise WrongValueError(f"is {size}. Give [height, width, channels].")
        return size

    def _mapping(self, node: yaml.Node, key: str, block: Any) -> dict[str, Any]:
        # A bare Config, such as a table of input paths, takes any key.
        is_open = block is None or type(block) in (hyperparams.Config, hyperparams.ParamsDict)
        annotations = {} if is_open else _annotations_of(type(block))
        result = {}
        for name_node, value_node in self._entries(node, key):
            name = name_node.value
            child = f"{key}.{name}".lstrip(".")
            self.places[child] = place = self._source.place(name_node)
            if not is_open and name not in _keys(block):
                raise InputError(f"{place}: {child} is not a known key. {self._hint(name, block)}")
            kinds = scalars.alternatives(annotations[name]) if name in annotations else ()
            present = None if is_open else getattr(block, name)
            value = self._value(value_node, child, present, kinds)
            if isinstance(block, hyperparams.OneOfConfig):
                if name != "type":
                    self._blocks.append(child)
                elif value is None or value == "":
                    if present and key.endswith(_CHOICE_NEEDED):
                        raise InputError(f"{place}: {child} has no value. Give one, or remove it.")
                    value = None
                else:
                    try:
                        value = _choice(block, value)
                    except WrongValueError as error:
                        raise InputError(f"{place}: {child} {error}") from error
            result[name] = value
        return result

    def _entries(self, node: yaml.Node, key: str) -> Iterator[tuple[yaml.Node, yaml.Node]]:
        """Yields a mapping's own entries, and those that `<<` brings in unless it has its own."""
        seen: set[str] = set()
        for name, value in node.value:
            if not isinstance(name, yaml.ScalarNode):
                raise WrongValueError("has a key that is not a plain name.")
            if name.value in seen:
                child = f"{key}.{name.value}".lstrip(".")
                place = self._source.place(name)
                raise InputError(f"{place}: {child} appears twice. Merge the two into one.")
            seen.add(name.value)
            if name.tag != _MERGE_TAG:
                yield name, value
        for name, value in node.value:
            if name.tag == _MERGE_TAG:
                for merged in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(merged, yaml.MappingNode):
                        raise WrongValueError("merges something that is not a block of keys.")
                    for entry in self._entries(merged, key):
                        if entry[0].value not in seen:
                            seen.add(entry[0].value)
                            yield entry

    def _hint(self, name: str, block: hyperparams.ParamsDict) -> str:
        if close := difflib.get_close_matches(name.lower(), _keys(block), n=1, cutoff=0.75):
            return f"Did you mean {close[0]}?"
        if homes := [
            key for key in _dotted(self._config.as_dict()) if f".{key}".endswith(f".{name}")
        ]:
            return f"Did you mean {homes[0]}? In a file, nest and indent each part of that name."
        return f"The keys there are: {', '.join(_keys(block))}."


def _size(node: yaml.Node) -> int | None:
    if not isinstance(node, yaml.ScalarNode):
        raise WrongValueError("must hold whole numbers: [height, width, channels].")
    return None if scalars.is_null(node) else scalars.scalar(node, (int,))


def _null(present: Any, kinds: tuple[Any, ...]) -> Any:
    if type(None) in kinds or present is None:
        return None
    if isinstance(present, hyperparams.ParamsDict):
        return {}  # A block with all its lines commented out.
    if str in kinds:
        return ""
    raise WrongValueError("has no value. Give one, or remove the line.")


def _new_block(kinds: tuple[Any, ...]) -> hyperparams.ParamsDict | None:
    classes = [k for k in kinds if isinstance(k, type) and issubclass(k, hyperparams.ParamsDict)]
    return classes[0]() if classes else None


def _keys(block: hyperparams.ParamsDict) -> list[str]:
    return [name for name in vars(block) if name not in block.RESERVED_ATTR]


def _choice(block: hyperparams.OneOfConfig, name: str) -> str:
    choices = {key.lower(): key for key in _keys(block) if key != "type"}
    if name.strip().lower() not in choices:
        raise WrongValueError(f"is {name!r}. Choose from: {', '.join(sorted(choices.values()))}.")
    return choices[name.strip().lower()]


def _dotted(values: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for name, value in values.items():
        yield prefix + name
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{name}.")
