"""Generates small data sets of coloured shapes, in each layout that `revnet prepare` reads."""

import gzip
import json
import struct

import cv2
import numpy as np
import tensorflow as tf
from PIL import Image, ImageDraw

COLOURS = {"blue": (30, 30, 230), "green": (30, 230, 30), "red": (230, 30, 30)}


def put(path, content):
    """Writes text, bytes or an image, and the folders above it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str | bytes):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    else:
        content.save(path)
    return path


def in_12_bits(values):
    return np.round(np.asarray(values) * (4095 / 255)).astype(np.uint16)


def put_in_12_bits(path, image):
    return put(path, cv2.imencode(".png", in_12_bits(image)[..., ::-1])[1].tobytes())


def noisy(colour, size, seed):
    noise = np.random.default_rng(seed).integers(-20, 20, (size[1], size[0], 3))
    return Image.fromarray(np.clip(noise + colour, 0, 255).astype(np.uint8))


def class_folders(root, per_class=10, size=(80, 76)):
    for name, colour in COLOURS.items():
        (root / name).mkdir(parents=True)
        for index in range(per_class):
            noisy(colour, size, index).save(root / name / f"{index}.jpg")
    return root


def scene(index):
    """A 96x64 image, its mask, and its objects: a name and corners for each."""
    random = np.random.default_rng(index)
    image, mask = noisy((120, 120, 120), (96, 64), index), Image.new("P", (96, 64))
    mask.putpalette([value for label in range(256) for value in (label, 255 - label, 7)])
    objects = []
    for half, name in enumerate(random.permutation(["blue", "red"]).tolist()):
        left, top = 48 * half + int(random.integers(2, 14)), int(random.integers(2, 28))
        width, height = random.integers(24, 32, 2).tolist()
        pixels = (left, top, left + width - 1, top + height - 1)
        ImageDraw.Draw(image).rectangle(pixels, COLOURS[name])
        ImageDraw.Draw(mask).rectangle(pixels, 1 if name == "blue" else 2)
        objects.append((name, (left, top, left + width, top + height)))
    return image, mask, objects


def voc_xml(objects, size=(96, 64)):
    box = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    lines = [
        f"<object><name>{name}</name><bndbox>{box.format(*corners)}</bndbox></object>"
        for name, corners in objects
    ]
    stated = "<size><width>{}</width><height>{}</height></size>".format(*size)
    return "\n".join(["<annotation>", stated, *lines, "</annotation>"])


def yolo_text(objects, names=("blue", "red"), as_polygons=False):
    lines = []
    for name, corners in objects:
        left, top, right, bottom = np.divide(corners, [96, 64] * 2)
        box = [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]
        values = [left, top, right, top, right, bottom, left, bottom] if as_polygons else box
        lines.append(f"{names.index(name)} {' '.join(f'{each:.6f}' for each in values)}\n")
    return "".join(lines)


def voc(root, count=5):
    for name in ("JPEGImages", "Annotations", "SegmentationClass"):
        (root / name).mkdir(parents=True)
    for index in range(count):
        image, mask, objects = scene(index)
        image.save(root / f"JPEGImages/{index}.jpg", quality=95)
        mask.save(root / f"SegmentationClass/{index}.png")
        (root / f"Annotations/{index}.xml").write_text(voc_xml(objects))
    return root


def coco_dict(count):
    return coco_labels([scene(index)[2] for index in range(count)], (96, 64), "jpg")


def coco_labels(objects_by_image, size, suffix):
    ids = {"blue": 3, "red": 17}
    annotations = [
        {
            "image_id": index,
            "category_id": ids[name],
            "bbox": [left, top, right - left, bottom - top],
            "segmentation": [[left, top, right, top, right, bottom, left, bottom]],
        }
        for index, objects in enumerate(objects_by_image)
        for name, (left, top, right, bottom) in objects
    ]
    return {
        "images": [
            {"id": index, "file_name": f"{index}.{suffix}", "width": size[0], "height": size[1]}
            for index in range(len(objects_by_image))
        ],
        "annotations": annotations,
        "categories": [{"id": number, "name": name} for name, number in ids.items()],
    }


def coco(root, count=4):
    """Its train and val splits hold the same pixels, for models to overfit.

    Their files differ in a comment, since `prepare` does not train on a copy of a val file.
    """
    (root / "annotations").mkdir(parents=True)
    for split in ("train2017", "val2017"):
        (root / split).mkdir()
        for index in range(count):
            scene(index)[0].save(root / f"{split}/{index}.jpg", quality=95, comment=split)
        (root / f"annotations/instances_{split}.json").write_text(json.dumps(coco_dict(count)))
    return root


def crowd(first, rows=3):
    """Nine scenes in a 288x192 image, as `scene` gives one. Only so many `rows` have objects."""
    image, mask, objects = Image.new("RGB", (288, 192), (120,) * 3), Image.new("L", (288, 192)), []
    for place in range(3 * rows):
        x, y = place % 3 * 96, place // 3 * 64
        part, labels, own = scene(first + place)
        image.paste(part, (x, y))
        mask.paste(Image.fromarray(np.asarray(labels)), (x, y))
        objects += [(name, np.add(box, [x, y] * 2).tolist()) for name, box in own]
    return image, mask, objects


def crowds(root, as_masks=False, rows=3, put_image=put):
    """Two crowded images for training and two for validation, with COCO's labels or with masks."""
    for first, split in ((0, "train"), (20, "val")):
        drawn = [crowd(first + 9 * index, rows) for index in range(2)]
        for index, (image, mask, _) in enumerate(drawn):
            put_image(root / split / f"{'images/' * as_masks}{index}.png", image)
            if as_masks:
                put(root / split / f"masks/{index}.png", mask)
        if not as_masks:
            labels = coco_labels([objects for *_, objects in drawn], (288, 192), "png")
            put(root / f"annotations/instances_{split}.json", json.dumps(labels))
    return root


MARKED_SIZE, MARK = (520, 90), 24


def marked(seed, mark_at=None, size=MARKED_SIZE):
    """A grey strip, with a red square if that has a place."""
    image = noisy((110, 110, 110), size, seed)
    if mark_at:
        image.paste((255, 0, 0), (*mark_at, mark_at[0] + MARK, mark_at[1] + MARK))
    return image


def marks(root):
    """Ten clean strips and ten marked ones, each of another width, in 12 bits."""
    for index in range(10):
        size, place = (MARKED_SIZE[0] - index, MARKED_SIZE[1]), (20 + 50 * index, 30)
        put_in_12_bits(root / f"clean/{index}.png", marked(index, size=size))
        put_in_12_bits(root / f"marked/{index}.png", marked(10 + index, place, size))


def idx(root, counts=(40, 13), side=28):
    """Each image is as bright as its label is high."""
    root.mkdir(parents=True, exist_ok=True)
    for prefix, count in zip(("train", "t10k"), counts, strict=True):
        labels = (np.arange(count) % 10).astype(np.uint8)
        images = np.repeat(labels * 25, side * side)
        header = struct.pack(">4I", 0x803, count, side, side)
        (root / f"{prefix}-images-idx3-ubyte.gz").write_bytes(
            gzip.compress(header + images.tobytes())
        )
        header = struct.pack(">2I", 0x801, count)
        (root / f"{prefix}-labels-idx1-ubyte").write_bytes(header + labels.tobytes())
    return root


def raw_records(folder, split):
    return tf.data.TFRecordDataset(sorted(map(str, folder.glob(f"{split}-*.tfrecord"))))


def rewrite_record(path, position, change):
    """`change` is given the features of one record."""
    examples = [tf.train.Example.FromString(each.numpy()) for each in tf.data.TFRecordDataset(path)]
    change(examples[position].features.feature)
    with tf.io.TFRecordWriter(str(path)) as writer:
        for example in examples:
            writer.write(example.SerializeToString())
