"""Runs an exported classifier, RetinaNet or segmenter on an image, as `revnet predict` does.

    python run_onnx.py model.onnx photo.jpg

It needs only onnxruntime, opencv-python and pillow, and for a TIFF file tifffile and imagecodecs.
It holds the image whole. `predict` takes any function that runs the network, so it serves a TFLite
file too.
"""

import itertools
import json
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageOps

# The contents of revnet.json.
Facts = dict[str, Any]
# Maps a batch of one prepared image to the outputs, by name.
Network = Callable[[np.ndarray], dict[str, np.ndarray]]
TILE_OVERLAP = 0.25
# The numbers of two tags.
ORIENTATION, NO_DATA = 274, 42113


class Box(NamedTuple):
    """`corners` are left, top, right and bottom in the image's pixels."""

    name: str
    score: float
    corners: np.ndarray


def open_onnx(path: str) -> tuple[Network, Facts]:
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    names = [each.name for each in session.get_outputs()]

    def network(inputs: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(names, session.run(names, {"inputs": inputs}), strict=True))

    return network, json.loads(session.get_modelmeta().custom_metadata_map["revnet.json"])


def predict(network: Network, facts: Facts, path: str, threshold: float | None = None) -> Any:
    """Returns each class's probability, or the boxes, or the label of each pixel.

    With two classes, the second counts if its probability reaches `facts["threshold"]`. With
    several labels an image, each does.
    """
    threshold = facts.get("threshold", 0.5) if threshold is None else threshold
    (image, full_size), in_tiles = read_image(path, facts), facts.get("tile_size")
    if facts["kind"] == "classifier":
        probabilities = run(network, facts, image)[0]["probs"]
        return dict(zip(facts["class_names"], probabilities.tolist(), strict=True))
    if facts["kind"] == "detector":
        scales = np.tile(np.divide(full_size, image.size), 2)
        boxes = (detect_in_tiles if in_tiles else detect)(network, facts, image)
        sure = (x._replace(corners=x.corners * scales) for x in boxes if x.score >= threshold)
        return sorted(sure, key=lambda x: -x.score)
    found = (
        segment_in_tiles(network, facts, image)
        if in_tiles
        else find_logits(network, facts, image).argmax(-1)
    )
    labels = Image.fromarray(found.astype(np.int32)).resize(image.size, Image.Resampling.NEAREST)
    return np.asarray(labels.resize(full_size, Image.Resampling.NEAREST))


def read_image(path: str, facts: Facts) -> tuple[Image.Image, tuple[int, int]]:
    """Returns upright 8-bit RGB by the rule of the training images, and the file's own size."""
    rule = facts.get("pixels") or {}
    values, has_alpha, orientation = read_values(path)
    colours = values.shape[2] - has_alpha
    bands = [each - 1 for each in rule.get("bands") or range(1, min(colours, 3) + 1)]
    rgb = values[..., [0] * 3 if colours == 1 and max(bands) < 3 else bands * (3 // len(bands))]
    if values.dtype != np.uint8 or rule.get("scales_8_bits"):
        usual = 1 if values.dtype.kind == "f" else 2 ** (rule.get("bits") or 16) - 1
        low, high = rule.get("range") or (0, usual)
        rgb = np.nan_to_num(np.clip((rgb - np.float64(low)) / (high - low), 0, 1) * 255).round()
    rgb = np.pad(np.ma.filled(rgb, 0), [(0, 0), (0, 0), (0, 3 - rgb.shape[2])])
    if has_alpha and not (colours == 3 and (rule.get("fourth_band") == "ignored" or 3 in bands)):
        opaque = 1 if values.dtype.kind == "f" else np.iinfo(values.dtype).max
        opacity = np.ma.getdata(values)[..., -1:] / opaque
        rgb = np.round(rgb * opacity + 255 * (1 - opacity))
    image = Image.fromarray(rgb.astype(np.uint8))
    image.getexif()[ORIENTATION] = orientation
    image, factor = ImageOps.exif_transpose(image), rule.get("downsample", 1)
    width, height = (side // factor * factor or side for side in image.size)
    return image.reduce(factor, (0, 0, width, height)), image.size


def read_values(path: str) -> tuple[np.ndarray, bool, int]:
    """Returns values by row, column and band, whether the last is opacity, and EXIF's turn."""
    with open(path, "rb") as file:  # noqa: PTH123
        if file.read(2) in (b"II", b"MM"):
            return read_tiff(path)
    image = Image.open(path)
    turn, has_alpha = image.getexif().get(ORIENTATION, 1), image.has_transparency_data
    deep = cv2.imread(path, cv2.IMREAD_UNCHANGED) if image.format == "PNG" else None
    if deep is None or deep.dtype == np.uint8:
        return np.asarray(image.convert("RGBA" if has_alpha else "RGB")), has_alpha, turn
    deep = np.atleast_3d(deep)  # Pillow keeps only 8 bits of a colour. OpenCV puts blue first.
    return np.dstack([deep[..., 2::-1], deep[..., 3:]]), deep.shape[2] == 4, turn


def read_tiff(path: str) -> tuple[np.ndarray, bool, int]:
    """Reads the image whole, if it is the first and its values are plain ones."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        series, page = file.series[0], file.series[0].keyframe
        is_plain = page.photometric in (1, 2) or (page.photometric, page.compression) == (6, 7)
        is_main = series.size == max(each.size for each in file.series)
        if not (is_plain and is_main and page.bitspersample >= 8 and {*series.axes} <= {*"YXSC"}):
            sys.exit(f"{path} needs `revnet predict`. Or save it as one grey or RGB image.")
        values = np.moveaxis(series.asarray(), [series.axes.index(x) for x in "YX"], [0, 1])
        values = values.reshape(*values.shape[:2], -1)
        if NO_DATA in page.tags and values.dtype != np.uint8:
            values = np.ma.masked_equal(values, float(page.tags[NO_DATA].value))
        has_alpha = values.shape[2] in (2, 4) and page.extrasamples[-1:] in ((1,), (2,))
        return values, has_alpha, page.tags.valueof(ORIENTATION, 1)


def run(network: Network, facts: Facts, image: Image.Image) -> tuple[Any, tuple[int, int]]:
    """Returns the outputs, and the width and height of the part of the input that is the image."""
    if limit := facts.get("size_limit"):  # Without this, the later resizing would alias.
        ratios = limit["width"] / image.width, limit["height"] / image.height
        if (scale := max(ratios) if limit["covers"] else min(ratios)) < 0.8:
            size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
            image = image.resize(size, Image.Resampling.BICUBIC, reducing_gap=3)
    height, width, channels = facts["input_size"]
    pixels = np.atleast_3d(np.asarray(image.convert("L" if channels == 1 else "RGB")))
    pixels = (pixels - np.float32(facts["mean"])) / np.float32(facts["stddev"])
    if facts["crop_fraction"]:
        side = facts["crop_fraction"] * min(image.size)
        left, top = (int((each - side) / 2) for each in image.size)
        pixels = pixels[top : top + int(side), left : left + int(side)]
    filled = width, height
    if facts["keeps_aspect"]:
        scale = min(width / image.width, height / image.height)
        filled = round(image.width * scale), round(image.height * scale)
    if not facts.get("pads"):  # Such a classifier takes any size, and pads it by itself.
        pixels = resize(pixels, filled, facts["resize_method"])
        pixels = np.pad(pixels, [(0, height - filled[1]), (0, width - filled[0]), (0, 0)])
    if facts.get("mean_image"):
        pixels = pixels - np.divide(facts["mean_image"], facts["stddev"])
    outputs = network(pixels[None].astype(np.float32))
    return {name: each[0] for name, each in outputs.items()}, filled


def resize(values: np.ndarray, size: tuple[int, int], method: str = "bilinear") -> np.ndarray:
    """Resizes as TensorFlow does. Pillow also smooths, and OpenCV has another bicubic curve."""
    if method not in ("bilinear", "bicubic"):
        sys.exit(f"This model resizes by {method}. Add that method to `resize`.")
    for axis, new in enumerate(size[::-1]):
        if (old := values.shape[axis]) != new:
            x = abs((np.arange(new)[:, None] + 0.5) * old / new - 0.5 - np.arange(old))
            weights = np.maximum(1 - x, 0)
            if method == "bicubic":
                outer = np.where(x < 2, ((2.5 - 0.5 * x) * x - 4) * x + 2, 0)
                weights = np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, outer)
            weights /= weights.sum(1, keepdims=True)
            values = np.moveaxis(np.tensordot(weights, values, (1, axis)), 0, axis)
    return values


def detect(network: Network, facts: Facts, image: Image.Image) -> list[Box]:
    outputs, filled = run(network, facts, image)
    corners = outputs["detection_boxes"][:, [1, 0, 3, 2]] * np.tile(
        np.divide(image.size, filled), 2
    )
    found = zip(outputs["detection_classes"], outputs["detection_scores"], corners, strict=True)
    return [
        Box(facts["class_names"][int(label)], float(score), own)
        for label, score, own in itertools.islice(found, int(outputs["num_detections"]))
        if label and area(own)
    ]


def find_logits(network: Network, facts: Facts, image: Image.Image) -> np.ndarray:
    outputs, (width, height) = run(network, facts, image)
    return outputs["logits"][:height, :width]


def cut_tiles(image: Image.Image, facts: Facts) -> Iterator[tuple[np.ndarray, Image.Image]]:
    """Yields each tile after its corners. An image that is smaller than a tile is padded."""
    sides = facts["input_size"][1::-1]
    width, height = (max(round(each * facts["tile_size"] / max(sides)), 1) for each in sides)

    def starts(length: int, side: int) -> list[int]:
        excess = max(length - side, 0)
        count = math.ceil(excess / int(side * (1 - TILE_OVERLAP))) + 1
        return np.linspace(0, excess, count).round().astype(int).tolist()

    for top, left in itertools.product(starts(image.height, height), starts(image.width, width)):
        tile = Image.new("RGB", (width, height), tuple(round(x) for x in (facts["mean"] * 3)[:3]))
        tile.paste(image, (-left, -top))
        yield np.array([left, top, left + width, top + height]), tile


def segment_in_tiles(network: Network, facts: Facts, image: Image.Image) -> np.ndarray:
    """Adds up the tiles' logits, each fading out towards its edge."""
    total = np.zeros([image.height, image.width, len(facts["class_names"])], np.float32)
    for (left, top, right, bottom), tile in cut_tiles(image, facts):
        ramps = ((np.arange(side) + 0.5) / (TILE_OVERLAP * side) for side in tile.size[::-1])
        weights = np.outer(*(np.minimum(np.minimum(each, each[::-1]), 1) for each in ramps))
        logits = weights[..., None] * resize(find_logits(network, facts, tile), tile.size)
        total[top:bottom, left:right] += logits[: image.height - top, : image.width - left]
    return total.argmax(-1)


def detect_in_tiles(network: Network, facts: Facts, image: Image.Image) -> Iterator[Box]:
    """Yields each object once, from the tile that saw it best, or joined from its parts."""
    whole, windows, views = np.array([0, 0, *image.size]), [], []
    for index, (window, tile) in enumerate(cut_tiles(image, facts)):
        windows.append(window)
        for box in detect(network, facts, tile):
            if area(corners := shared(box.corners + np.tile(window[:2], 2), whole)):
                views.append((index, box._replace(corners=corners)))

    def clearance(corners: np.ndarray, window: np.ndarray) -> float:
        """Returns how far a box stays from a window's edges, other than the image's own."""
        outwards = np.array([-1, -1, 1, 1])
        gaps = (window - corners) * outwards
        return gaps[(whole - window) * outwards > 0].min(initial=math.inf)

    near = 0.02 * min(tile.size)
    for group in group_views(views, windows):
        score = max(box.score for _, box in group)
        sure = [(windows[index], box) for index, box in group if box.score >= score / 4]
        extent, seen = enclosing([box.corners for _, box in sure]), enclosing([x for x, _ in sure])
        if clearance(extent, seen) < near <= max(clearance(extent, each) for each in windows):
            continue  # It is a cut-off part of what another tile saw whole.
        window, box = max(sure, key=lambda view: clearance(extent, view[0]))
        yield box if clearance(extent, window) > 0 else Box(box.name, score, extent)


def group_views(
    views: list[tuple[int, Box]], windows: list[np.ndarray]
) -> list[list[tuple[int, Box]]]:
    """Groups boxes that agree within the area that both of their tiles saw, one from each tile."""
    by_tile, links = [list[tuple[int, Box]]() for _ in windows], []
    for place, (index, box) in enumerate(views):
        by_tile[index].append((place, box))
    for first, second in itertools.combinations(range(len(windows)), 2):
        if not area(both := shared(windows[first], windows[second])):
            continue
        clipped = (
            [(n, box, part) for n, box in by_tile[index] if area(part := shared(box.corners, both))]
            for index in (first, second)
        )
        for (one, box, part), (other, rival, its_part) in itertools.product(*clipped):
            if box.name == rival.name and (common := area(shared(part, its_part))):
                iou = common / (area(part) + area(its_part) - common)
                is_uneven = min(box.score, rival.score) < max(box.score, rival.score) / 4
                links += [(is_uneven, -round(iou, 4), -area(part), one, other)] * (iou >= 0.5)
    groups = [[place] for place in range(len(views))]
    for *_, one, other in sorted(links):
        joined = groups[one] + groups[other]
        if len({views[place][0] for place in joined}) == len(joined):
            for place in joined:
                groups[place] = joined
    return [[views[x] for x in group] for place, group in enumerate(groups) if place == min(group)]


def shared(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.r_[np.maximum(first[:2], second[:2]), np.minimum(first[2:], second[2:])]


def enclosing(boxes: list[np.ndarray]) -> np.ndarray:
    return np.r_[np.min(boxes, 0)[:2], np.max(boxes, 0)[2:]]


def area(corners: np.ndarray) -> float:
    return float(max(corners[2] - corners[0], 0) * max(corners[3] - corners[1], 0))


if __name__ == "__main__":
    print(predict(*open_onnx(sys.argv[1]), sys.argv[2]))
