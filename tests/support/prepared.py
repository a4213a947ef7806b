"""Prepares data, and reads it back with Model Garden's own decoders."""

import csv
import types

import numpy as np
import tensorflow as tf
from official.vision.dataloaders import classification_input, segmentation_input, tf_example_decoder

from official_revnet import registry_imports  # noqa: F401
from official_revnet.config import loading
from official_revnet.data import preparation, records, summary
from official_revnet.labels import label_kinds
from support import datasets


def prepare(source, name="out", **request):
    out = source.parent / name
    report = preparation.prepare(source, out, preparation.Request(**request))
    loading.load(report.recipe.experiment, [str(out / "experiment.yaml")])
    return out


def described(source, name="out", **request):
    """Prepares data, and returns its folder and the summary."""
    out = source.parent / name
    report = preparation.prepare(source, out, preparation.Request(**request))
    return out, "\n".join(summary.describe(report, out))


def written(out, *splits):
    """The records of these splits, or of all, each as an image with its labels."""
    stream = (records.read(out, split) for split in splits or ("train", "val", "test"))
    return [as_fields(label_kinds.decode_record(values)) for each in stream for values in each]


def as_fields(one):
    """Names the truth for its kind: `label`, `objects` or `regions`."""
    field = {
        label_kinds.CLASSES: "label",
        label_kinds.SEVERAL_CLASSES: "labels",
        label_kinds.CLASS_MAPS: "regions",
    }.get(one.kind)
    truth = {field: one.truth} if field else vars(one.truth)
    fields = {"label": None, "objects": [], "regions": None, **truth}
    return types.SimpleNamespace(name=one.name, image=one.image.read(), **fields)


def fates(out):
    """By the name of each file in the report, its fate and the split or reason."""
    with (out / "files.tsv").open(newline="") as file:
        rows = list(csv.reader(file, csv.excel_tab))[1:]
    assert len(rows) == len({name for name, *_ in rows})
    return {name: (fate, detail) for name, fate, detail in rows}


def names(out):
    return (out / "classes.txt").read_text().splitlines()


def classified(out, split):
    """Each image, with the name of its class."""
    decoded = map(classification_input.Decoder().decode, datasets.raw_records(out, split))
    return [
        (tf.io.decode_jpeg(each["image/encoded"]).numpy(), names(out)[each["image/class/label"]])
        for each in decoded
    ]


def detected(out, *splits, include_mask=False):
    decode = tf_example_decoder.TfExampleDecoder(include_mask).decode
    return [decode(record) for split in splits for record in datasets.raw_records(out, split)]


def objects_in(out, *splits):
    """Comparable with `scene_objects`."""
    return sorted(
        (names(out)[label], tuple(np.round(box.numpy()[[1, 0, 3, 2]] * ([96, 64] * 2)).tolist()))
        for each in detected(out, *splits)
        for label, box in zip(each["groundtruth_classes"], each["groundtruth_boxes"], strict=True)
    )


def scene_objects(count):
    return sorted(each for index in range(count) for each in datasets.scene(index)[2])


def masked(out, *splits):
    """Each image, with its mask."""
    records = (record for split in splits for record in datasets.raw_records(out, split))
    return [
        (
            tf.io.decode_jpeg(each["image/encoded"]).numpy(),
            tf.io.decode_png(each["image/segmentation/class/encoded"], channels=1).numpy()[..., 0],
        )
        for each in map(segmentation_input.Decoder().decode, records)
    ]


def counts(out):
    splits = (split for split in ("train", "val", "test") if any(out.glob(f"{split}-*")))
    return {split: len([*datasets.raw_records(out, split)]) for split in splits}
