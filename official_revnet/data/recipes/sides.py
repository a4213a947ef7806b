"""Finds classes that are each other's mirror image, going by their names."""

import re
from collections.abc import Sequence

# These may be part of a word, as in "turnleft". Longer ones come first.
_OPPOSITES = (
    "left|right",
    "counter[ _-]?clockwise|anti[ _-]?clockwise|clockwise",
    "east|west",
    "starboard|port",
    "links|rechts",
    "gauche|droite?",
    "izquierd[ao]|derech[ao]",
    "sinistr[ao]|destr[ao]",
    "左|右",
)
# These count only as a word of their own. OD and OS are the eyes.
_SHORT_OPPOSITES = ("l|r", "lt|rt", "lh|rh", "ccw|cw", "od|os")
_PATTERNS = [*_OPPOSITES, *(f"(?<![a-z])(?:{each})(?![a-z])" for each in _SHORT_OPPOSITES)]
_CAMEL_HUMP = re.compile("(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


def find_mirrored_pair(class_names: Sequence[str]) -> tuple[str, str] | None:
    """Returns two names that differ only in a word for a side, if there are any."""
    spelt = {name: _CAMEL_HUMP.sub(" ", name).lower() for name in class_names}
    for pattern in _PATTERNS:
        by_the_rest: dict[str, str] = {}
        for name, words in spelt.items():
            first = by_the_rest.setdefault(re.sub(pattern, "\0", words), name)
            if spelt[first] != words:
                return first, name
    return None
