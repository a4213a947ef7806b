"""Works out what the columns of a CSV file mean, and reads a row by them."""

import dataclasses
import re
from pathlib import Path

from official_revnet.data import examples
from official_revnet.data.formats import annotation_files, splits
from official_revnet.errors import InputError

# Patterns for a header without its case, spaces and punctuation. The likelier come first.
_IMAGE = (
    r"(image|img|file)(name|path|file|filename|url)?s?|path|fname",
    r"(image|img|file)?id|name",
)
_CLASS = (r"(class|label|category)name", r"class(es)?|labels?|category|target", r"name")
_CLASS_NUMBER = r"(class|label|category)(id|index|idx|number)"
_SPLIT = r"split|set|subset|dataset|partition|usage"
_INDEX = r"|index|id|unnamed\d*|row|no"
_LEFT, _TOP = r"xmin|minx|x1|left|xtl|bboxx|bboxleft", r"ymin|miny|y1|top|ytl|bboxy|bboxtop"
_WIDTH, _HEIGHT = r"b?boxw(idth)?|w|width", r"b?boxh(eight)?|h|height"
_BOX_FORMS = {
    "corners": (_LEFT, _TOP, r"xmax|maxx|x2|right|xbr", r"ymax|maxy|y2|bottom|ybr"),
    "a corner and a size": (_LEFT, _TOP, _WIDTH, _HEIGHT),
    "a centre and a size": (
        r"xcent(er|re)|cent(er|re)x|cx|xc",
        r"ycent(er|re)|cent(er|re)y|cy|yc",
        _WIDTH,
        _HEIGHT,
    ),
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
      problem: Why the table cannot be read. It is an error only if the table is chosen.
    """

    header: list[str]
    image: int
    labels: list[int]
    box: list[int]
    box_form: str = "corners"
    size: list[int] = dataclasses.field(default_factory=list)
    split: int | None = None
    problem: str = ""

    @property
    def task(self) -> str:
        return examples.DETECTION if self.box else examples.CLASSIFICATION

    def describe(self) -> str:
        def named(indices: list[int]) -> str:
            return annotation_files.some(self.header[index] for index in indices)

        text = f"{named([self.image])} is the image and {named(self.labels) or 'nothing'} the class"
        return f"{text}, and {named(self.box)} give {self.box_form}" if self.box else text

    def class_of(self, cells: list[str], place: str) -> str:
        """The row's class, or nothing."""
        if self.problem:
            raise InputError(self.problem)
        if any(cells[len(self.header) :]):
            raise InputError(f"{place} has more cells than the header. Quote values with commas.")
        if not self.labels:
            return "object"
        if len(self.labels) == 1:
            name = annotation_files.key(examples.clean_name(cells[self.labels[0]]))
            return "" if name.lower() in _NO_VALUE else name
        marked = [self.header[index] for index in self.labels if _flag(cells[index]) not in _NO]
        if len(marked) > 1:
            raise InputError(
                f"{place} marks the classes {annotation_files.some(marked)}. An image can have "
                "only one. If one column holds the class, name it with --label_column."
            )
        return examples.clean_name(marked[0]) if marked else ""

    def corners(self, cells: list[str], place: str) -> tuple[float, ...] | None:
        if all(cells[index].lower() in _NO_VALUE for index in self.box):
            return None
        x, y, third, fourth = self._numbers(cells, self.box, place)
        if self.box_form == "a corner and a size":
            return x, y, x + third, y + fourth
        if self.box_form == "a centre and a size":
            return x - third / 2, y - fourth / 2, x + third / 2, y + fourth / 2
        return x, y, third, fourth

    def image_size(self, cells: list[str], place: str) -> tuple[int, int] | None:
        if not self.size or not all(cells[index] for index in self.size):
            return None
        width, height = map(round, self._numbers(cells, self.size, place))
        return (width, height) if width and height else None

    def split_of(self, cells: list[str], place: str) -> str | None:
        if self.split is None:
            return None
        if not (split := splits.named(cells[self.split])):
            raise InputError(
                f"{place} has the split {cells[self.split]!r}. Give train, val or test."
            )
        return split

    def _numbers(self, cells: list[str], indices: list[int], place: str) -> list[float]:
        # A comma is a decimal one, except before three digits, where it might mark thousands.
        texts = (re.sub(r"^(0(?=,)|-?\d+(?!,\d{3}$)),(\d+)$", r"\1.\2", cells[i]) for i in indices)
        return [
            annotation_files.number(text, f"{place}: {self.header[index]}")
            for text, index in zip(texts, indices, strict=True)
        ]


def header_among(rows: list[list[str]], width: int) -> int | None:
    """Which of the rows before the first known image is the header, if any is.

    A title may stand above it, and rows of missing images below.
    """
    known = "|".join([*_IMAGE, *_CLASS])
    wide = [
        index
        for index, row in enumerate(rows)
        if len(row) >= width and sum(map(bool, row)) > 1 and not _has_data(row)
    ]
    return next((i for i in wide if _find(rows[i], known) is not None), wide[-1] if wide else None)


def identify_columns(
    path: Path, header: list[str], body: list[list[str]], hits: list[int], label_column: str | None
) -> Columns | None:
    """`hits` counts the names of images in each column of `body`. None if there are no labels."""
    width = max(map(len, body))
    header = header or _usual_header(body[0]) or [f"column {n + 1}" for n in range(width)]
    likely = [index for index, count in enumerate(hits) if 2 * count > max(hits)]
    named = (_find(header, pattern, likely) for pattern in _IMAGE)
    image = next((index for index in named if index is not None), likely[0])
    values = {
        index: {_flag(row[index]) for row in body if row[index:]} - {""}
        for index in range(len(header))
    }
    free = [index for index in values if index != image and values[index]]
    split = _find(header, _SPLIT, [i for i in free if all(map(splits.named, values[i]))])
    columns = Columns(header, image, [], [], split=split)
    for form, patterns in _BOX_FORMS.items():
        box = [index for each in patterns if (index := _find(header, each, free)) is not None]
        if len(box) == 4:
            # Beside corners, a plain width and height may be the box's own or the image's.
            sides = (_find(header, f"(image|img){side}", free) for side in ("width", "height"))
            size = [index for index in sides if index is not None]
            columns = dataclasses.replace(
                columns, box=box, box_form=form, size=size * (len(size) == 2)
            )
            break
    known = f"{_INDEX}|(image|img)?(width|height)|{'|'.join(_IMAGE[:1])}"
    free = [index for index in free if index not in (split, *columns.box)]
    rest = [index for index in free if _find(header, known, [index]) is None]
    if label_column is not None:
        chosen = _find(header, re.escape(_plain(label_column)), free)
        problem = f"{path} has no column {label_column}. Choose from: {', '.join(header)}."
        labels = [] if chosen is None else [chosen]
        return dataclasses.replace(columns, labels=labels, problem="" if labels else problem)
    if not columns.box and (odd := _find(header, _PART_OF_A_BOX, rest)) is not None:
        problem = (
            f"{path} has the column {header[odd]}, but no four that plainly give a box. Name them "
            "xmin, ymin, xmax, ymax; or left, top, width, height; or x_center, y_center, width, "
            "height. To read classes alone, add --label_column."
        )
        return dataclasses.replace(columns, box=[odd] * 4, problem=problem)
    for pattern in (*_CLASS, _CLASS_NUMBER):
        if (label := _find(header, pattern, rest)) is not None:
            return dataclasses.replace(columns, labels=[label])
    if len(rest) == 1 or (rest and all(values[index] <= {*_YES, *_NO} for index in rest)):
        return dataclasses.replace(columns, labels=rest)
    if rest:
        choices = ", ".join(header[index] for index in rest)
        problem = f"In {path}, the class could be in {choices}. Choose one with --label_column."
        return dataclasses.replace(columns, problem=problem)
    return columns if columns.box else None


def _usual_header(row: list[str]) -> list[str]:
    """That of keras-retinanet's files of boxes, which have none."""
    is_number = [bool(re.fullmatch(r"[-\d.]+", cell)) for cell in row]
    if is_number[1:] == [True] * 4 + [False]:
        return ["image", "xmin", "ymin", "xmax", "ymax", "class"]
    return []


def _has_data(row: list[str]) -> bool:
    return any(re.search(r"\.(jpe?g|png|webp|bmp|gif|tiff?)$", cell.lower()) for cell in row)


def _find(header: list[str], pattern: str, among: list[int] | None = None) -> int | None:
    indices = range(len(header)) if among is None else among
    return next(
        (i for i in indices if re.fullmatch(pattern, _plain("".join(header[i : i + 1])))), None
    )


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.lower())


def _flag(cell: str) -> str:
    return annotation_files.key(cell).lower()
