"""Pascal VOC: an XML file of boxes or a PNG of labels for each image, and lists of the splits."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from official_revnet.data import examples
from official_revnet.data.formats import annotation_files, voc_classes
from official_revnet.data.formats.annotation_files import child
from official_revnet.errors import InputError
from official_revnet.files import image_files

FORMAT = "Pascal VOC"
MAX_XML_BYTES = 4 * annotation_files.MIB
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_DECLARATION = re.compile(r"\A\s*<\?xml.*?\?>", re.DOTALL | re.IGNORECASE)
_DECLARED_ENCODING = re.compile(rb"\A\s*<\?xml[^>]*encoding\s*=\s*[\"']([\w-]+)", re.IGNORECASE)


def read(root: Path, task: str | None, skip: examples.Skip) -> examples.Source | None:
    images = _by_stem(child(root, "JPEGImages", "images") or root, is_image=True)
    labelled = {
        examples.DETECTION: _by_stem(child(root, "Annotations") or root, is_image=False),
        examples.SEMANTIC_SEGMENTATION: _by_stem(child(root, "SegmentationClass"), is_image=True),
    }
    offered = [name for name, files in labelled.items() if files]
    if not (images and offered):
        return None
    task = examples.choose_task(task, offered, FORMAT)
    detects = task == examples.DETECTION
    lists = child(child(root, "ImageSets"), "Main" if detects else "Segmentation")
    pairs = _pairs(images, labelled[task], lists, skip)
    if detects:
        names = [examples.BACKGROUND]
        return examples.Source(FORMAT, task, names, _with_boxes(list(pairs), names))
    names, colours = voc_classes.read(root)
    masked = (examples.Example(name, split, image, mask=mask) for name, split, image, mask in pairs)
    return examples.Source(FORMAT, task, names, masked, colours)


def _by_stem(folder: Path | None, is_image: bool) -> dict[str, Path]:
    paths = image_files.entries(folder) if folder and folder.is_dir() else []
    found: dict[str, Path] = {}
    for path in paths:
        if image_files.has_image_suffix(path) if is_image else path.suffix.lower() == ".xml":
            other = found.setdefault(examples.clean_name(path.stem), path)
            if other is not path:
                found[examples.clean_name(path.name)] = path  # Reported as having no partner.
    return found


def _pairs(
    images: dict[str, Path], labels: dict[str, Path], lists: Path | None, skip: examples.Skip
) -> Iterator[tuple[str, str, Path, Path]]:
    """Yields each example's name, split, image and label file."""
    splits = _listed(lists) or dict.fromkeys(sorted({*images, *labels}), "train")
    for name, split in splits.items():
        if name not in images:
            skip(labels.get(name, name), "has no image of the same name")
        elif name not in labels:
            skip(images[name], "has no annotation of the same name")
        else:
            yield name, split, images[name], labels[name]
    for name in sorted(labels.keys() - splits.keys()):
        skip(labels[name], f"is in no list of {lists}")


def _listed(lists: Path | None) -> dict[str, str]:
    splits = {}
    # A later list wins: trainval repeats val, and no held-out image may be trained on.
    for word in ("trainval", "train", "test", "valid", "validation", "val"):
        if path := child(lists, f"{word}.txt"):
            for line in annotation_files.lines(path):
                file = Path(line.replace("\\", "/"))
                name = file.stem if image_files.has_image_suffix(file) else file.name
                splits[examples.clean_name(name)] = examples.split_named(word) or word
    return splits


def _with_boxes(
    pairs: list[tuple[str, str, Path, Path]], class_names: list[str]
) -> Iterator[examples.Example]:
    """Reads each file twice, so that labels follow the alphabet and no box is held meanwhile."""
    found = {name for *_, path in pairs for name, _ in _parse(path)[1]}
    class_names += sorted(found)
    labels = {name: label for label, name in enumerate(class_names)}
    for name, split, image, path in pairs:
        size, objects = _parse(path)
        boxes = tuple(examples.Box(labels[each], corners) for each, corners in objects)
        yield examples.Example(name, split, image, boxes=boxes, size=size)


def _parse(path: Path) -> tuple[tuple[int, int] | None, list[tuple[str, tuple[float, ...]]]]:
    """The image's stated size, and each object's class and corners."""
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
        objects.append((name, corners))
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
