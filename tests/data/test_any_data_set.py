"""For a random, untidy data set in any format, nothing is lost or changed without a message.

The grey level of an image's corner tells which photo it shows, so each record can be compared with
the truth whatever became of its name.
"""

import collections
import dataclasses
import json
import random
import re

import numpy as np
import pytest
from PIL import Image
from support import datasets
from support.datasets import put, scene
from support.prepared import counts, described, fates, names, written

_STEP = 8
_STRAYS = {
    "notes.txt": "to do",
    "results.csv": "epoch,loss\n0,1.5\n",
    "settings.json": "{broken",
    "README.md": "# Data",
    ".DS_Store": "",
    "clip.mp4": "",
    "empty.jpg": "",
}


@dataclasses.dataclass(frozen=True)
class Entry:
    """One file of a photo. Its labels call it `name`, and it is saved as `file_name`."""

    photo: int
    split: str
    name: str
    file_name: str

    @property
    def kind(self):
        return scene(self.photo)[2][0][0] if self.photo > 1 else ("blue", "red")[self.photo]

    @property
    def objects(self):
        return sorted(scene(self.photo)[2])

    def save(self, folder):
        image = scene(self.photo)[0]
        image.paste((_STEP * self.photo + 20,) * 3, (88, 56, 96, 64))
        put(folder / f"{self.file_name}.jpg", image)


def class_folders(root, entries):
    for each in entries:
        each.save(root / each.split / each.kind)


def table(root, entries, header, rows_of):
    for each in entries:
        each.save(root / "images")
    rows = [f"{x.name}.jpg,{x.split or 'train'},{row}" for x in entries for row in rows_of(x)]
    put(root / "labels.csv", "\n".join([f"image,split,{header}", *rows]))


def class_table(root, entries):
    table(root, entries, "label", lambda each: [each.kind])


def box_table(root, entries):
    def rows_of(entry):
        return [",".join([name, *map(str, corners)]) for name, corners in entry.objects]

    table(root, entries, "label,xmin,ymin,xmax,ymax", rows_of)


def voc(root, entries):
    for each in entries:
        each.save(root / each.split / "JPEGImages")
        put(root / each.split / f"Annotations/{each.name}.xml", datasets.voc_xml(each.objects))


def yolo(root, entries):
    put(root / "data.yaml", "names: [blue, red]")
    for each in entries:
        each.save(root / "images" / each.split)
        put(root / "labels" / each.split / f"{each.name}.txt", datasets.yolo_text(each.objects))


def coco(root, entries):
    for split in {each.split for each in entries}:
        data = datasets.coco_dict(0)
        for number, each in enumerate(x for x in entries if x.split == split):
            each.save(root / split)
            data["images"].append({"id": number, "file_name": f"{each.name}.jpg"})
            own = datasets.coco_dict(each.photo + 1)["annotations"][-2:]
            data["annotations"] += [{**one, "image_id": number} for one in own]
        put(root / split / "_annotations.coco.json", json.dumps(data))


def masks(root, entries):
    for each in entries:
        each.save(root / each.split / "images")
        put(root / each.split / f"masks/{each.name}.png", scene(each.photo)[1])


def untidy_entries(draw, splits):
    """Returns some photos, copies of a few under other names, and a few files renamed."""
    count = draw.randint(14, 20)
    entries = [Entry(n, splits[n // 2 % len(splits)], f"p{n}", f"p{n}") for n in range(count)]
    for number, each in enumerate(draw.sample(entries[6:], draw.randint(1, 4))):
        entries.append(Entry(each.photo, draw.choice(splits), f"c{number}", f"c{number}"))
    for index in draw.sample(range(6, len(entries)), draw.randint(0, 3)):
        name = draw.choice([f"new{index}", entries[index].name.upper()])
        entries[index] = dataclasses.replace(entries[index], file_name=name)
    return entries


def photo_of(record):
    return round((np.mean(record.image.crop((90, 58, 96, 64)).convert("L")) - 20) / _STEP)


def is_true(record, truth, class_names):
    if record.label is not None:
        return class_names[record.label] == truth.kind
    if record.regions is not None:
        return np.array_equal(record.regions, scene(truth.photo)[1])
    found = [(class_names[x.label], tuple(np.round(x.box).tolist())) for x in record.objects]
    return sorted(found) == truth.objects


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("write", [class_folders, class_table, box_table, voc, yolo, coco, masks])
def test_counts_add_up_and_records_are_true(write, seed, tmp_path):
    draw, source = random.Random(f"{write.__name__} {seed}"), tmp_path / "source"
    splits = [[""], ["train", "val"], ["train", "val", "test"]][seed % 3]
    write(source, entries := untidy_entries(draw, splits))
    folders = sorted({path.parent for path in source.rglob("*")})
    for name in draw.sample(sorted(_STRAYS), 4):
        put(draw.choice(folders) / name, _STRAYS[name])
    put(source / "logo.jpg", Image.effect_mandelbrot((40, 40), (-2, -1, 1, 1), 50))

    out, text = described(source)

    report = fates(out)
    assert set(report) == {str(x.relative_to(source)) for x in source.rglob("*") if x.is_file()}
    assert all(why for fate, why in report.values() if fate == "left out")
    total, parts = re.search(r"(\d+) files, listed in .*: (.*)", text).groups()
    by_fate = collections.Counter(fate for fate, _ in report.values())
    assert sorted(map(int, re.findall(r"\d+", parts))) == sorted(by_fate.values())
    assert int(total) == len(report)
    assert collections.Counter(x for fate, x in report.values() if fate == "written") == counts(out)

    by_stem = {name.rpartition("/")[2][:-4]: x for name, x in report.items() if ".jpg" in name}
    held_out = {each.photo for each in entries if each.split in ("val", "test")}
    lost = [each for each in entries if each.name != each.file_name.lower()]
    lost = [] if write is class_folders else lost
    assert ("Some labels match no image" in text) == bool(lost)
    for each in entries:
        may_be_left_out = each in lost or (each.split == "train" and each.photo in held_out)
        fate, split = by_stem[each.file_name]
        assert fate == "written" or may_be_left_out
        assert fate != "written" or each.split in (split, "")

    shown, wrong = collections.defaultdict(set), 0
    for split in counts(out):
        for record in written(out, split):
            shown[split == "train"].add(photo := photo_of(record))
            wrong += not is_true(record, entries[photo], names(out))
    # In YOLO, an image that has lost its label file shows no object. That was reported above.
    assert wrong <= len(lost) * (write is yolo)
    assert not shown[True] & shown[False]
