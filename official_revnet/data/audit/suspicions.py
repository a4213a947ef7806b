"""Finds what is unlikely to be right in the written records. Each finding is one line."""

import collections
import functools
import re
import unicodedata
from collections.abc import Iterator

from official_revnet.data.census import Census
from official_revnet.data.formats.annotation_files import some
from official_revnet.images import appearance
from official_revnet.labels import label_kinds

_MOST_BOXES_CUT = 0.25
_MOST_FLAT = 0.75
_ODD_LOOKS = {
    appearance.BLACK: ("are nearly black in 8 bits", "Check their range of values"),
    appearance.WHITE: (
        "are nearly white in 8 bits",
        "Check their range of values and their fourth band",
    ),
    appearance.FAINT: ("have hardly any contrast in 8 bits", "Stretch their values over the range"),
    appearance.FLAT: (
        "have only a few colours, unlike the others",
        "If they are masks, move them out",
    ),
}


def find(task: str, class_names: list[str], census: Census) -> list[str]:
    """Returns a warning for each thing about the records that is unlikely to be right."""
    kind = label_kinds.BY_TASK[task]
    classes = kind.named_classes(class_names)
    names = list(classes.values())
    return [
        *_odd_images(census),
        *_alike_names(names),
        *_joined_names(names),
        *_missing_classes(classes, census),
        *_imbalance(kind.strong_imbalance, classes, census),
    ]


def _odd_images(census: Census) -> Iterator[str]:
    for look, (count, first) in census.looks.items():
        # Where most images have few colours, they are drawings.
        if look != appearance.FLAT or count < _MOST_FLAT * census.examples.total():
            problem, advice = _ODD_LOOKS[look]
            yield f"Some images {problem} ({count:,}, such as {first}). {advice}."
    if census.doubts:
        yield f"Some images may be misread ({census.doubts:,}). For example, {census.first_doubt}."
    if census.cut_boxes > _MOST_BOXES_CUT * census.labels.total():
        yield (
            f"Many boxes reach far outside their image ({census.cut_boxes:,}). Check whether their "
            "numbers are corners or sizes, and that they are for images of this size."
        )


def _alike_names(names: list[str]) -> Iterator[str]:
    spellings = collections.defaultdict(set)
    for name in names:
        spellings[unicodedata.normalize("NFKC", name).casefold().strip(".")].add(name)
    for alike in (sorted(each) for each in spellings.values() if len(each) > 1):
        yield f"{' and '.join(alike)} are separate classes. If they are one, spell them alike."


def _joined_names(names: list[str]) -> Iterator[str]:
    """Finds a class such as `nut bolt` or `nut|bolt`, beside `nut` and `bolt`."""
    words = {name: tuple(re.findall(r"[^\W_]+(?:\.\d+)?", name.casefold())) for name in names}
    known = set(words.values())

    @functools.cache
    def is_joined(name: tuple[str, ...]) -> bool:
        cuts = ((name[:at], name[at + (name[at] == "and") :]) for at in range(1, len(name)))
        return any(head in known and (rest in known or is_joined(rest)) for head, rest in cuts)

    short = (name for name in names if len(words[name]) < 100)
    if joined := [repr(x) for x in short if is_joined(words[x]) or re.search(r"\w ?[|;] ?\w", x)]:
        yield (
            f"These classes are named as other classes joined: {some(joined)}. Each is learnt as "
            "a class of its own. For several labels an image, write them as a|b in a table."
        )


def _missing_classes(classes: dict[int, str], census: Census) -> Iterator[str]:
    split = census.validation_split
    trained, scored = census.labels_by_split["train"], census.labels_by_split[split]
    if names := [name for label, name in classes.items() if not trained[label]]:
        yield f"Nothing in train is of these classes, so they cannot be learnt: {some(names)}."
    if names := [name for label, name in classes.items() if trained[label] and not scored[label]]:
        yield f"Nothing in {split} is of these classes, so they are not scored: {some(names)}."


def _imbalance(factor: int | None, classes: dict[int, str], census: Census) -> Iterator[str]:
    ranked = census.labels_by_split["train"].most_common()
    if factor and ranked:
        (common, most), (rare, least) = ranked[0], ranked[-1]
        if most >= factor * least:
            yield (
                f"The classes are unbalanced: train has {most:,} of {classes[common]} but "
                f"{least:,} of {classes[rare]}. Judge a model by its score for each class."
            )
