"""Tells from the name of a folder or a file which split it holds."""

import re

_WORDS = {
    "train": "train|training|trainval",
    "val": "val|valid|validate|validation|dev|eval|evaluation",
    "test": "test|testing",
}
_TAIL = "(set|data|dataset|images?|imgs?|labels?|masks?|annot|annotations?|list)?"


def words(name: str) -> list[str]:
    """Cuts `seg_trainImages2017` into seg, train, images and 2017."""
    parts = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+", name)
    return [part.lower() for part in parts]


def named(name: str) -> str | None:
    """Returns the split that a word of `name` stands for, as in `train2017` or `test_set`."""
    own = words(name)
    found = {key for key in _WORDS for word in own if re.fullmatch(f"({_WORDS[key]}){_TAIL}", word)}
    if found == {"train", "val"}:
        return "train"
    return found.pop() if len(found) == 1 else None


def hinted(name: str) -> str | None:
    """Finds a split even inside a word, as in `festival`. Use it only for known split folders."""
    return named(name) or next((split for split in _WORDS if split in name.lower()), None)


def is_bare(name: str) -> bool:
    """Says whether `name` says which split it is and nothing else, unlike `test_tube`."""
    letters = "".join(word for word in words(name) if not word.isdigit())
    return bool(re.fullmatch(f"({'|'.join(_WORDS.values())}){_TAIL}", letters))
