"""Runs an exported classifier, RetinaNet or segmenter on an image, as `revnet predict` does.

    python run_onnx.py model.onnx photo.jpg

It needs only onnxruntime, opencv-python and pillow. `predict` takes any function that runs the
network, so it serves a TFLite file too.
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


def predict(network: Network, facts: Facts, path: str, threshold: float = 0.5) -> Any:
    """Returns each class's probability, or the boxes, or the label of each pixel."""
    image, in_tiles = read_image(path, facts), facts.get("tile_size")
    if facts["kind"] == "classifier":
        probabilities = run(network, facts, image)[0]["probs"]
        return dict(zip(facts["class_names"], probabilities.tolist(), strict=True))
    if facts["kind"] == "detector":
        boxes = (detect_in_tiles if in_tiles else detect)(network, facts, image)
        return sorted((x for x in boxes if x.score >= threshold), key=lambda x: -x.score)
    if in_tiles:
        return segment_in_tiles(network, facts, image)
    labels = Image.fromarray(find_logits(network, facts, image).argmax(-1).astype(np.int32))
    return np.asarray(labels.resize(image.size, Image.Resampling.NEAREST))


def read_image(path: str, facts: Facts) -> Image.Image:
    """Returns upright 8-bit RGB, by the rule of the training images."""
    rule = facts.get("pixels") or {"bits": None, "fourth_band": "alpha"}
    image: Image.Image = Image.open(path)
    deep = None if image.format == "JPEG" else cv2.imread(path, cv2.IMREAD_UNCHANGED)
    if deep is not None and deep.dtype != np.uint8:  # Pillow keeps only 8 bits of each colour.
        white = 1 if deep.dtype.kind == "f" else 2 ** (rule["bits"] or 16) - 1
        values = np.round(np.minimum(deep / white, 1) * 255)
        if values.ndim == 3:  # OpenCV puts blue first.
            values = np.dstack([values[..., 2::-1], deep[..., 3:] // 256])
        info, image = image.info, Image.fromarray(values.astype(np.uint8))
        image.info = info
    image = ImageOps.exif_transpose(image)
    is_measured = image.mode == "RGBA" and rule["fourth_band"] == "ignored"
    if image.has_transparency_data and not is_measured:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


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
