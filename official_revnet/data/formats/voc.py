"""Pascal VOC: an XML file of boxes for each image, beside it or in a folder of its own."""

import dataclasses
import re
from pathlib import Path

from lxml import etree

from official_revnet.data import readings
from official_revnet.data.formats import annotation_files, voc_lists
from official_revnet.data.formats.tree import Tree
from official_revnet.errors import InputError
from official_revnet.files import text_files
from official_revnet.labels import examples

MAX_XML_BYTES = 4 * annotation_files.MIB
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
# An editor that saves in UTF-8 may leave a declaration of UTF-16, so those are not followed.
_DECLARED_ENCODING = re.compile(rb"(?i)\s*<\?xml[^>]*encoding=.(?!utf|unicode)([\w-]+)")


def find(tree: Tree) -> readings.Reading | None:
    files = [path for path in tree.files(".xml") if tree.named(path.stem)]
    if not files:
        return None

    def read(task: str, skip: readings.Skip) -> readings.Source:
        pairs, lists = voc_lists.split(tree.pairs(files), "Main", skip)
        # Each file is read twice, so that labels follow the alphabet and no box is held meanwhile.
        found = {name for pair in pairs for name, *_ in _parse(Path(pair.origin))[1]}
        names = [examples.BACKGROUND, *sorted(found)]
        every_example = (_labelled(pair, names) for pair in pairs)
        return readings.Source("Pascal VOC", task, names, every_example, files=lists)

    folders = {path.parent for path in files}
    is_standard = all(each == tree.base or each.name.lower() == "annotations" for each in folders)
    certainty = readings.Certainty.SURE if is_standard else readings.Certainty.LIKELY
    description = f"boxes in Pascal VOC files, such as {tree.inside(files[0])}"
    return readings.Reading(description, [examples.DETECTION], read, certainty)


def _labelled(pair: examples.Example, names: list[str]) -> examples.Example:
    size, objects = _parse(Path(pair.origin))
    boxes = (examples.Box(names.index(x, 1), at, is_difficult=hard) for x, at, hard in objects)
    return dataclasses.replace(pair, boxes=tuple(boxes), size=size)


def _parse(path: Path) -> tuple[tuple[int, int] | None, list[tuple[str, tuple[float, ...], bool]]]:
    """Returns the stated size, and each object's class, corners and whether it is difficult."""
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
        difficult = annotation_files.key(element.findtext("difficult")).lower() in ("1", "true")
        objects.append((name, corners, difficult))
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
