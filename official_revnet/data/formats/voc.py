"""Pascal VOC: an XML file of boxes for each image, beside it or in a folder of its own."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from official_revnet.data import examples
from official_revnet.data.formats import annotation_files, voc_lists
from official_revnet.data.formats.tree import Pair, Tree
from official_revnet.errors import InputError

FORMAT = "Pascal VOC"
MAX_XML_BYTES = 4 * annotation_files.MIB
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_DECLARATION = re.compile(r"\A\s*<\?xml.*?\?>", re.DOTALL | re.IGNORECASE)
_DECLARED_ENCODING = re.compile(rb"\A\s*<\?xml[^>]*encoding\s*=\s*[\"']([\w-]+)", re.IGNORECASE)


def find(tree: Tree) -> examples.Reading | None:
    files = [path for path in tree.files(".xml") if examples.clean_name(path.stem) in tree.images]
    if not files:
        return None
    folders = {path.parent for path in files}

    def read(task: str, skip: examples.Skip) -> examples.Source:
        beside = (path for path in tree.files(".xml") if path.parent in folders)
        pairs = list(voc_lists.split(tree.pairs(beside, skip), "Main", skip))
        names, notes = [examples.BACKGROUND], list[str]()
        return examples.Source(FORMAT, task, names, _examples(pairs, names, notes), notes=notes)

    is_standard = all(each == tree.base or each.name.lower() == "annotations" for each in folders)
    certainty = examples.Certainty.SURE if is_standard else examples.Certainty.LIKELY
    description = f"boxes in Pascal VOC files, such as {tree.inside(files[0])}"
    return examples.Reading(description, [examples.DETECTION], read, certainty)


def _examples(
    pairs: list[Pair], class_names: list[str], notes: list[str]
) -> Iterator[examples.Example]:
    """Reads each file twice, so that labels follow the alphabet and no box is held meanwhile."""
    found = {name for pair in pairs for name, *_ in _parse(pair.labels)[1]}
    class_names += sorted(found)
    labels = {name: label for label, name in enumerate(class_names)}
    difficult = 0
    for name, split, image, path in pairs:
        size, objects = _parse(path)
        boxes = tuple(
            examples.Box(labels[each], at, is_difficult=hard) for each, at, hard in objects
        )
        difficult += sum(box.is_difficult for box in boxes)
        yield examples.Example(name, split, image, boxes=boxes, size=size, origin=str(path))
    if difficult:
        notes.append(f"{difficult:,} boxes are marked difficult. They are learnt, but not scored.")


def _parse(path: Path) -> tuple[tuple[int, int] | None, list[tuple[str, tuple[float, ...], bool]]]:
    """The image's stated size, and each object's class, corners and whether it is difficult."""
    root = _root(path)
    sides = [(root.findtext(f"size/{side}") or "").strip() or 0 for side in ("width", "height")]
    width, height = (round(annotation_files.number(each, f"{path}: <size>")) for each in sides)
    elements = root.findall(".//object")
    annotation_files.check_object_count(len(elements), path)
    objects = []
    for count, element in enumerate(elements, 1):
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
    return (width, height) if width and height else None, objects


def _root(path: Path) -> ElementTree.Element:
    """Parses an XML file, and puts its tags in lower case and without namespaces."""
    annotation_files.check_size(path, MAX_XML_BYTES)
    data = path.read_bytes()
    declared = _DECLARED_ENCODING.match(data)
    text = annotation_files.decode(data, path, declared[1].decode() if declared else None)
    if "<!ENTITY" in text:
        raise InputError(f"{path} defines XML entities, which are not read. Write them out.")
    try:
        root = ElementTree.fromstring(_DECLARATION.sub("", text))
    except ElementTree.ParseError as error:
        raise InputError(f"{path} is not valid XML ({error}). Fix or remove it.") from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "annotation":
        raise InputError(
            f"{path} starts with <{root.tag}>, not Pascal VOC's <annotation>. Move it."
        )
    return root
