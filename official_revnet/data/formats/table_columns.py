"""Works out what the columns of a CSV file mean, and reads a row by them."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

from official_revnet.data.formats import annotation_files, splits
from official_revnet.data.readings import Choices
from official_revnet.errors import InputError
from official_revnet.images import listing
from official_revnet.labels import examples

# Patterns for a header without its case, spaces and punctuation. The likelier come first.
_IMAGE = (
    r"(image|img|file)(name|path|file|filename|url)?s?|path|fname",
    r"(image|img|file)?id|name",
)
_CLASS = (r"(class|label|category)name", r"class(es)?|labels?|category|target", r"name")
_CLASS_NUMBER = r"(class|label|category)(id|index|idx|number)"
_SPLIT = r".*split.*|set|subset|dataset|partition|usage|phase|stage|fold"
_NUMBERED = "(id|no|nr|num|number|code)"
# What a split must keep together, the widest first.
GROUPS = (
    *(f"{x}({_NUMBERED}|name)?" for x in ("patient", "subject", "participant", "case", "study")),
    f"(specimen|lesion){_NUMBERED}",
    *(f"{x}({_NUMBERED}|name)?" for x in ("slide", "scene", "video")),
)
_MAY_BE_A_CLASS = "(subject|case|study|scene)(name)?"
FOLDS = (r"(k|cv)?fold(id|no|number|index)?",)
_INDEX = r"|index|id|unnamed\d*|row|no"
_OF_A_BOX = r"(b?box|bb|obj|object|rect|roi)"
_LEFT, _TOP = r"xmin|minx|x1|left|xtl|b?boxx", r"ymin|miny|y1|top|ytl|b?boxy"
_WIDTH, _HEIGHT = r"w|width", r"h|height"
_CENTRE = "{0}cent(er|re)|cent(er|re){0}|c{0}|{0}c"
_BOX_FORMS = {
    "corners": (_LEFT, _TOP, r"xmax|maxx|x2|right|xbr", r"ymax|maxy|y2|bottom|ybr"),
    "a corner and a size": (_LEFT, _TOP, _WIDTH, _HEIGHT),
    "a centre and a size": (_CENTRE.format("x"), _CENTRE.format("y"), _WIDTH, _HEIGHT),
}
_PART_OF_A_BOX = rf"x|y|b?box(es)?|x0|y0|x3|{_LEFT}|encodedpixels|rle|regionshapeattributes"
_NO_VALUE = ("", "nan", "n/a", "#n/a", "null")
_YES, _NO = ("1", "true"), ("0", "false", "")


@dataclasses.dataclass(frozen=True)
class Columns:
    """Where a table has what.

    Attributes:
      labels: One column of classes; or several, each named for a class and holding 0 or 1; or none.
      box: Four columns in one of `_BOX_FORMS`, or none.
      size: The columns of the image's width and height, or none.
      is_plain: Whether the header says that these are labels.
      problem: Why the table cannot be read. It is an error only if the table is chosen.
    """

    header: list[str]
    image: int
    labels: list[int]
    box: list[int]
    box_form: str
    size: list[int]
    split: int | None
    has_labels: bool = True
    is_plain: bool = True
    problem: str = ""

    @property
    def task(self) -> str:
        return examples.DETECTION if self.box else examples.CLASSIFICATION

    def describe(self) -> str:
        def named(indices: list[int]) -> str:
            return annotation_files.some(self.header[index] for index in indices)

        text = f"{named([self.image])} is the image and {named(self.labels) or 'nothing'} the class"
        return f"{text}, and {named(self.box)} give {self.box_form}" if self.box else text

    def classes_of(self, cells: list[str], place: str, splits_cells: bool) -> list[str]:
        """Returns the row's classes. With `splits_cells`, `a|b` is two."""
        if self.problem:
            raise InputError(self.problem)
        if any(cells[len(self.header) :]):
            raise InputError(f"{place} has more cells than the header. Quote values with commas.")
        if not self.labels:
            return ["object"]
        if len(self.labels) > 1:
            marked = (self.header[index] for index in self.labels if _flag(cells[index]) not in _NO)
            return [*map(examples.clean_name, marked)]
        parts = cells[self.labels[0]].split("|") if splits_cells else [cells[self.labels[0]]]
        names = (annotation_files.key(examples.clean_name(each)) for each in parts)
        return [*dict.fromkeys(name for name in names if name.lower() not in _NO_VALUE)]

    def find(self, patterns: Sequence[str], has_labels: bool) -> int | None:
        """Finds a column besides that of the image and, if it `has_labels`, those of the labels."""
        taken = [self.image, self.split, *self.labels * has_labels]
        among = [index for index in range(len(self.header)) if index not in taken]
        found = (_find(self.header, pattern, among) for pattern in patterns)
        return next((index for index in found if index is not None), None)

    def corners(self, cells: list[str], place: str) -> tuple[float, ...] | None:
        if all(cells[index].lower() in _NO_VALUE for index in self.box):
            return None
        texts = ((_with_point(cells[i]), f"{place}: {self.header[i]}") for i in self.box)
        x, y, third, fourth = (annotation_files.number(text, what) for text, what in texts)
        if self.box_form == "a corner and a size":
            return x, y, x + third, y + fourth
        if self.box_form == "a centre and a size":
            return x - third / 2, y - fourth / 2, x + third / 2, y + fourth / 2
        return x, y, third, fourth

    def image_size(self, cells: list[str], place: str) -> tuple[int, int] | None:
        width, height = [_with_point(cells[index]) for index in self.size] or ("", "")
        return annotation_files.size(width, height, place)

    def split_of(self, cells: list[str], place: str) -> str | None:
        cell = "" if self.split is None else cells[self.split]
        if self.split is not None and not splits.named(cell):
            raise InputError(f"{place} has the split {cell!r}. Give train, val or test.")
        return splits.named(cell)


def header_among(rows: list[list[str]], width: int) -> int | None:
    """Returns which of the rows before the first known image is the header, if any is.

    A title may stand above it, and rows of missing images below.
    """
    known = "|".join([*_IMAGE, *_CLASS])
    full = [i for i, row in enumerate(rows) if len(row) >= width and sum(map(bool, row)) > 1]
    wide = [i for i in full if not any(listing.has_image_suffix(Path(x)) for x in rows[i])]
    return next((i for i in wide if _find(rows[i], known) is not None), wide[-1] if wide else None)


def identify_columns(
    path: Path, header: list[str], body: list[list[str]], hits: list[int], choices: Choices
) -> Columns:
    """`hits` counts the images that each column names."""
    width, label_column = max(map(len, body)), choices.label_column
    header = header or next(filter(None, map(_usual_header, body)), [])
    is_headless, header = not header, header or [f"column {n + 1}" for n in range(width)]
    likely = [index for index, count in enumerate(hits) if 2 * count > max(hits)]
    named = (_find(header, pattern, likely) for pattern in _IMAGE)
    image = next((index for index in named if index is not None), likely[0])
    values = [{_flag(row[i]) for row in body if row[i:]} - {""} for i in range(len(header))]
    free = [index for index in range(len(header)) if index != image and values[index]]
    unnamed = [i for i in free if _plain(header[i]) != _plain(label_column or "?")]
    split = next((i for i in unnamed if _holds_splits(header[i], values[i])), None)
    boxes = {form: _box_columns(header, patterns, free) for form, patterns in _BOX_FORMS.items()}
    form, box = next(((form, box) for form, box in boxes.items() if len(box) == 4), ("", []))
    # Beside corners, a plain width and height may be the box's own or the image's.
    sides = (_find(header, f"(image|img){side}", free) for side in ("width", "height"))
    size = [index for index in sides if index is not None]
    columns = Columns(header, image, [], box, form, size * (len(size) == 2), split)
    known = f"{_INDEX}|(image|img)?(width|height)|{'|'.join(_IMAGE[:1])}"
    free = [index for index in free if index not in (split, *columns.box)]
    rest = [index for index in free if _find(header, known, [index]) is None]
    if choices.group_column:
        rest = [index for index in rest if _plain(header[index]) != _plain(choices.group_column)]
    rest = _without_groups(header, values, rest, has_boxes=bool(columns.box))
    if label_column is not None:
        chosen = _find(header, as_pattern(label_column), free)
        problem = f"{path} has no column {label_column}. Choose from: {', '.join(header)}."
        labels = [] if chosen is None else [chosen]
        return dataclasses.replace(columns, labels=labels, problem="" if labels else problem)
    odd = _find(header, _PART_OF_A_BOX, rest)
    numeric = [i for i in rest if all(map(_is_number, values[i])) and values[i] - {*_YES, *_NO}]
    if is_headless and len(numeric) >= 4:
        odd = numeric[0]
    if not columns.box and odd is not None:
        problem = (
            f"{path} has the column {header[odd]}, but no four that plainly give a box. In a "
            "header, name them xmin, ymin, xmax, ymax; or left, top, width, height; or x_center, "
            "y_center, width, height. To read classes alone, add --label_column."
        )
        is_plain = any(_find(header, each) is not None for each in _CLASS) or is_headless
        return dataclasses.replace(columns, box=[odd] * 4, is_plain=is_plain, problem=problem)
    for pattern in (*_CLASS, _CLASS_NUMBER):
        if (label := _find(header, pattern, rest)) is not None:
            return dataclasses.replace(columns, labels=[label])
    if not rest:
        return dataclasses.replace(columns, has_labels=bool(columns.box))
    are_flags = all(values[index] <= {*_YES, *_NO} for index in rest)
    is_plain = bool(columns.box) or (is_headless if len(rest) == 1 else are_flags)
    if not is_plain and body[0][image].isdigit() and _find(header, "|".join(_IMAGE)) != image:
        # Any table may count its rows, as images may be numbered.
        return dataclasses.replace(columns, has_labels=False, header=[])
    if len(rest) == 1 or are_flags:
        return dataclasses.replace(columns, labels=rest, is_plain=is_plain)
    listed = ", ".join(header[index] for index in rest)
    problem = f"In {path}, the class could be in {listed}. Choose one with --label_column."
    return dataclasses.replace(columns, is_plain=is_plain, problem=problem)


def as_pattern(name: str) -> str:
    """Returns the pattern for a header that the user has named."""
    return re.escape(_plain(name))


def _without_groups(
    header: list[str], values: list[set[str]], rest: list[int], has_boxes: bool
) -> list[int]:
    """Returns the columns that may hold the class. One such as `scene` may, unless others do."""
    others = [i for i in rest if _find(header, "|".join([*GROUPS, *FOLDS]), [i]) is None]
    if has_boxes or (others[1:] and all(values[i] <= {*_YES, *_NO} for i in others)):
        return others
    return [
        i for i in rest if i in others or _find(header, _MAY_BE_A_CLASS, [i]) is not None
    ] or rest


def _holds_splits(name: str, values: set[str]) -> bool:
    """Says whether a column gives the split, though some of its values may be wrong."""
    found = {splits.named(value) for value in values if splits.is_bare(value)}
    if re.fullmatch(_SPLIT, _plain(name)):
        return bool(found) or _plain(name) == "split" or all(map(splits.named, values))
    is_plain = len(found) > 1 or all(map(splits.is_bare, values))
    return is_plain and not re.fullmatch("|".join(_CLASS), _plain(name))


def _box_columns(header: list[str], patterns: tuple[str, ...], free: list[int]) -> list[int]:
    """Finds a box's columns. Of two widths, that named as the box's wins, or else the nearer."""
    box: list[int] = []
    for pattern in patterns:
        matches = {i: re.fullmatch(f"{_OF_A_BOX}?({pattern})", _plain(header[i])) for i in free}
        ranked = [
            (not x[1], abs(i - box[-1] - 1) if box else 0, i) for i, x in matches.items() if x
        ]
        box += [min(ranked)[-1]] if ranked else []
    return box


def _usual_header(row: list[str]) -> list[str]:
    """Returns the header that keras-retinanet's files of boxes lack, if `row` is from one."""
    is_usual = list(map(_is_number, row[1:])) == [True] * 4 + [False]
    return ["image", "xmin", "ymin", "xmax", "ymax", "class"] * is_usual


def _with_point(cell: str) -> str:
    """Reads a comma as a decimal one, except before three digits, where it might mark thousands."""
    return re.sub(r"^(0(?=,)|-?\d+(?!,\d{3}$)),(\d+)$", r"\1.\2", cell)


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-\d.,]+", cell))


def _find(header: list[str], pattern: str, among: list[int] | None = None) -> int | None:
    found = (index for index, name in enumerate(header) if re.fullmatch(pattern, _plain(name)))
    return next((index for index in found if among is None or index in among), None)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.lower())


def _flag(cell: str) -> str:
    return annotation_files.key(cell).lower()
