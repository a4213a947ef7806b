"""Pascal VOC: an XML file of boxes for each image, beside it or in a folder of its own."""

import dataclasses
import re
from pathlib import Path
from typing import NamedTuple

from lxml import etree

from official_revnet.data import readings
from official_revnet.data.formats import annotation_files, rotated_boxes, voc_lists
from official_revnet.data.formats.tree import Tree
from official_revnet.errors import InputError
from official_revnet.files import text_files
from official_revnet.images import listing
from official_revnet.labels import examples

MAX_XML_BYTES = 4 * annotation_files.MIB
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
# An editor that saves in UTF-8 may leave a declaration of UTF-16, so those are not followed.
_DECLARED_ENCODING = re.compile(rb"(?i)\s*<\?xml[^>]*encoding=.(?!utf|unicode)([\w-]+)")


class _Object(NamedTuple):
    name: str
    corners: tuple[float, ...]
    is_difficult: bool
    is_rotated: bool


def find(tree: Tree) -> readings.Reading | None:
    files = [
        path for path in tree.files(".xml") if tree.named(path.stem) and not _is_metadata(path)
    ]
    if not files:
        return None

    def read(task: str, skip: readings.Skip) -> readings.Source:
        pairs, lists = voc_lists.split(tree.pairs(files), "Main", skip)
        # Each file is read twice, so that labels follow the alphabet and no box is held meanwhile.
        found = {(x.name, x.is_rotated) for pair in pairs for x in _parse(Path(pair.origin))[1]}
        names = [examples.BACKGROUND, *sorted({name for name, _ in found})]
        notes = [rotated_boxes.NOTE] * any(is_rotated for _, is_rotated in found)
        every_example = (_labelled(pair, names) for pair in pairs)
        return readings.Source("Pascal VOC", task, names, every_example, notes=notes, files=lists)

    folders = {path.parent for path in files}
    is_standard = all(each == tree.base or each.name.lower() == "annotations" for each in folders)
    certainty = readings.Certainty.SURE if is_standard else readings.Certainty.LIKELY
    description = f"boxes in Pascal VOC files, such as {tree.inside(files[0])}"
    return readings.Reading(description, [examples.DETECTION], read, certainty)


def _is_metadata(path: Path) -> bool:
    """Says whether a file such as `a.tif.xml` describes its image, as ArcGIS has it do."""
    if not listing.has_image_suffix(Path(path.stem)):
        return False
    with text_files.opened(path, errors="replace") as text:
        return "annotation" not in text.read(1024).lower()


def _labelled(pair: examples.Example, names: list[str]) -> examples.Example:
    size, objects = _parse(Path(pair.origin))
    boxes = (examples.Box(names.index(x, 1), at, is_difficult=hard) for x, at, hard, _ in objects)
    return dataclasses.replace(pair, boxes=tuple(boxes), size=size)


def _parse(path: Path) -> tuple[tuple[int, int] | None, list[_Object]]:
    """Returns the stated size, and the objects."""
    root = _root(path)
    width, height = ((root.findtext(f"size/{side}") or "").strip() for side in ("width", "height"))
    objects = []
    for count, element in enumerate(root.findall(".//object"), 1):
        place = f"{path}: object {count}"
        names, boxes = element.findall("name"), element.findall("bndbox")
        name = examples.clean_name("".join(names[0].itertext())) if len(names) == 1 else ""
        if not name or len(boxes) != 1:
            raise InputError(f"{place} needs one <name> and one <bndbox>. Fix or remove it.")
        corners = tuple(
            annotation_files.number(boxes[0].findtext(tag), f"{place}, <{tag}>") for tag in _CORNERS
        )
        rotation = next(iter(element.xpath("attributes/*[name='rotation']/value/text()")), 0)
        degrees = annotation_files.number(rotation, f"{place}, rotation")  # As CVAT states it.
        corners, is_rotated = rotated_boxes.around_turned(corners, degrees), bool(degrees % 180)
        difficult = annotation_files.key(element.findtext("difficult")).lower() in ("1", "true")
        objects.append(_Object(name, corners, difficult, is_rotated))
    return annotation_files.size(width, height, str(path)), objects


def _root(path: Path) -> etree.ElementBase:
    """Parses an XML file, and puts its tags in lower case and without namespaces."""
    annotation_files.check_size(path, MAX_XML_BYTES)
    declared = _DECLARED_ENCODING.match(path.read_bytes())
    with text_files.opened(path, encoding=declared[1].decode() if declared else None) as text:
        body = re.sub(r"\A\s*<\?xml[^>]*>", "", text.read())
    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
    try:
        root = etree.fromstring(body, parser)
    except etree.XMLSyntaxError as error:
        raise InputError(f"{path} is not valid XML ({error.msg}). Fix or remove it.") from error
    if (definitions := root.getroottree().docinfo.internalDTD) and definitions.entities():
        raise InputError(f"{path} defines XML entities, which are not read. Write them out.")
    for element in root.iter(etree.Element):
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "annotation":
        raise InputError(f"{path} starts with <{root.tag}>, not VOC's <annotation>. Move it.")
    return root
