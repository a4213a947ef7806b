"""Reads YAML files and `--params_override` into YAML nodes, which keep values as typed."""

import dataclasses
import re
from pathlib import Path

import tensorflow as tf
import yaml

from official_revnet.errors import InputError
from official_revnet.files import text_files

_KEY = r"[A-Za-z_][\w.]*(?:\[\d+\])?"
_ASSIGNMENT = re.compile(
    rf"""\s*(?P<key>{_KEY})\s*=\s*
    (?P<value>(?:"[^"]*"|'[^']*'|.)*?)
    \s*(?:,(?=\s*{_KEY}\s*=)|,?\s*$)""",
    re.VERBOSE | re.DOTALL,
)
_MAP, _SEQ, _STR = (f"tag:yaml.org,2002:{name}" for name in ("map", "seq", "str"))


@dataclasses.dataclass(frozen=True)
class Source:
    """Changes to a config: one mapping for a file, and one per assignment for `a.b=1,c=2`."""

    name: str
    mappings: list[yaml.Node]
    has_lines: bool = False

    def place(self, node: yaml.Node) -> str:
        return f"{self.name}, line {node.start_mark.line + 1}" if self.has_lines else self.name


def from_file(path: str) -> Source:
    try:
        with tf.io.gfile.GFile(
            path if "://" in path else str(Path(path).expanduser()), "rb"
        ) as file:
            data = file.read()
    except tf.errors.OpError as error:
        raise InputError(f"Cannot read the config file {path}: {error.message}") from error
    # Bytes of another encoding do no harm in comments. In a value they are refused later.
    text = text_files.decode(data, errors="replace")
    return Source(path, _compose(text, path), has_lines=True)


def from_override(text: str) -> Source:
    """Takes what Model Garden does: assignments, YAML or JSON text, or the name of a file."""
    name = "--params_override"
    if _ASSIGNMENT.match(text):
        return Source(name, _assignments(text, name))
    mappings = _compose(text, name)
    if mappings and isinstance(mappings[0], yaml.ScalarNode):
        return from_file(text.strip())
    return Source(name, mappings)


def _compose(text: str, name: str) -> list[yaml.Node]:
    try:
        documents = list(yaml.compose_all(text, yaml.SafeLoader))
    except yaml.MarkedYAMLError as error:
        line = (error.problem_mark or error.context_mark).line  # type: ignore[union-attr]
        problem = f"this is not valid YAML ({error.problem}). Check indentation, colons and quotes."
        if "\t" in "".join(text.splitlines()[line : line + 1]):
            problem = "YAML does not allow tabs here. Use spaces."
        raise InputError(f"{name}, line {line + 1}: {problem}") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{name} is not YAML text ({error}). Save it as UTF-8.") from error
    documents = [node for node in documents if not node.tag.endswith(":null")]
    if len(documents) > 1:
        raise InputError(
            f"{name} holds {len(documents)} YAML documents. Remove the `---` between them, or give "
            "each its own --config_file."
        )
    return documents


def _assignments(text: str, name: str) -> list[yaml.Node]:
    values: dict[str, yaml.Node] = {}
    position = 0
    while match := _ASSIGNMENT.match(text, position):
        key, position = match["key"], match.end()
        if key in values:
            raise InputError(f"{name}: {key} is set twice. Keep one.")
        values[key] = _value(match["value"], f"{name} {key}")
    return [_nested(key.split("."), value) for key, value in _join_indexed(values, name).items()]


def _value(text: str, name: str) -> yaml.Node:
    if text.startswith(("[", "{", '"', "'")):
        return _compose(text, name)[0]
    return yaml.ScalarNode(_STR, text)  # Not parsed, so that `*.tfrecord` stays a path.


def _join_indexed(values: dict[str, yaml.Node], name: str) -> dict[str, yaml.Node]:
    """Makes one list of `size[0]=1,size[1]=2`."""
    joined = {key: value for key, value in values.items() if "[" not in key}
    for stem in {key.partition("[")[0] for key in values if "[" in key}:
        keys = [f"{stem}[{i}]" for i in range(sum(key.startswith(f"{stem}[") for key in values))]
        if stem in joined or not all(key in values for key in keys):
            raise InputError(f"{name}: give every element of {stem} once, or write {stem}=[...].")
        joined[stem] = yaml.SequenceNode(_SEQ, [values[key] for key in keys])
    return joined


def _nested(keys: list[str], node: yaml.Node) -> yaml.Node:
    for key in reversed(keys):
        node = yaml.MappingNode(_MAP, [(yaml.ScalarNode(_STR, key), node)])
    return node
