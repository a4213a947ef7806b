"""The names and colours of the labels in Pascal VOC's segmentation masks."""

from pathlib import Path

from official_revnet.data import examples
from official_revnet.data.formats import annotation_files


def read(root: Path) -> tuple[list[str], dict[tuple[int, ...], int]]:
    """Takes LabelMe's `class_names.txt`, or CVAT's `labelmap.txt` of `name:r,g,b::` lines."""
    colours = {_standard_colour(label): label for label in range(256)}
    path = annotation_files.child(root, "labelmap.txt", "class_names.txt", "classes.txt")
    if path is None:
        return [], colours
    rows = [line.split(":") for line in annotation_files.lines(path)]
    if path.name.lower() != "labelmap.txt":
        return [examples.clean_name(":".join(row)) for row in rows], colours
    own = {
        tuple(round(annotation_files.number(part, f"{path}: a colour")) for part in parts): label
        for label, row in enumerate(rows)
        if row[1:] and len(parts := row[1].split(",")) == 3
    }
    border = {_standard_colour(examples.IGNORED_PIXEL): examples.IGNORED_PIXEL}
    return [examples.clean_name(row[0]) for row in rows], {**border, **own} if own else colours


def _standard_colour(label: int) -> tuple[int, ...]:
    """The label's bits are dealt to red, green and blue in turn, from their highest bit down."""
    return tuple(
        sum((label >> (3 * turn + channel) & 1) << (7 - turn) for turn in range(3))
        for channel in range(3)
    )
