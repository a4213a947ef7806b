"""Says in a few lines what `prepare` made of a data set, and what is wrong with it."""

import math
from collections.abc import Iterator
from pathlib import Path

from official_revnet.data import examples, preparation, survey
from official_revnet.data.audit import ledger
from official_revnet.files import pixel_scale

_CLASSES_SHOWN = 20
_LEAST_SHARE_FILLED = 0.5
_LEAST_SHRINKING_NAMED, _SHRINKING_THAT_HIDES_FINDINGS = 1.25, 4
# The recipes aim at 16 pixels for the small objects, before they round the input's size.
_SIDE_OF_A_LOST_OBJECT = 14
_FATES = {
    ledger.WRITTEN: "written as images",
    ledger.READ: "read for labels",
    ledger.LEFT_OUT: "left out",
    ledger.DOCUMENT: "documentation",
    ledger.HIDDEN: "hidden",
}


def describe(report: preparation.Report, out: Path) -> Iterator[str]:
    """Yields the lines of the summary, for data that was written to `out`."""
    census, skips = report.census, report.skips
    yield from _classes(report)
    yield from report.source.notes
    if census.difficult_boxes:
        yield f"{census.difficult_boxes:,} boxes are marked difficult: learnt, but not scored."
    if census.validation_split == "test":
        yield (
            "There is no val split, so test will both choose the best checkpoint and score it, "
            "which flatters the score. For a fair one, add a val split."
        )
    if report.pixels:
        yield from _pixels(report.pixels)
    yield "The network's input is {} pixels high and {} wide.".format(*report.input_size)
    if census.pieces:
        yield from _crops(report)
    elif report.tile_size:
        yield from _tiles(report)
    else:
        yield from _shrinking(report)
    if census.shrunk:
        yield f"{census.shrunk:,} images were scaled down to suit it. --keep_size keeps them."
    yield report.augmentation
    files = report.files
    fates = ", ".join(f"{files[fate]:,} {text}" for fate, text in _FATES.items() if files[fate])
    yield f"{files.total():,} files, listed in {out / preparation.FILES_FILE}: {fates}."
    if skips.count:
        yield f"Skipped {skips.count:,}, all listed in {out / preparation.SKIPPED_FILE}:"
        yield from (f"  {line}" for line in skips.samples())
    yield from (f"Warning: {line}" for line in report.warnings)
    yield f"Check the labels in {out / preparation.PREVIEW_FILE}."


def _classes(report: preparation.Report) -> Iterator[str]:
    source, census = report.source, report.census
    first = 0 if source.task == examples.CLASSIFICATION else 1  # The background is no class.
    classes = list(enumerate(report.class_names))[first:]
    counts = ", ".join(f"{count:,} {split}" for split, count in census.examples.items())
    plural = "es" * (len(classes) > 1)
    yield f"{source.format}, for {source.task}: {len(classes)} class{plural}; {counts} images"
    has_objects = source.task in (examples.DETECTION, examples.INSTANCE_SEGMENTATION)
    for label, name in classes[:_CLASSES_SHOWN]:
        yield f"{census.labels[label]:>9,} {'objects' if has_objects else 'images'}  {name}"
    if rest := [census.labels[label] for label, _ in classes[_CLASSES_SHOWN:]]:
        yield f"  and {len(rest):,} more classes, with {min(rest):,} to {max(rest):,} each"


def _shrinking(report: preparation.Report) -> Iterator[str]:
    classifies, size = report.source.task == examples.CLASSIFICATION, report.found.size
    ratios = [own / side for own, side in zip(size, report.input_size[::-1], strict=True)]
    if (factor := min(ratios) if classifies else max(ratios)) < _LEAST_SHRINKING_NAMED:
        return
    yield f"That shrinks the median image, of {size[0]}x{size[1]}, {factor:.1f} times."
    if classifies:
        if factor >= _SHRINKING_THAT_HIDES_FINDINGS:
            yield "If a small finding decides the class, keep every pixel with --tile_size=2048."
    elif sides := _object_sides(report):
        yield (
            f"The median object goes from {sides.median:.0f} to {sides.median / factor:.0f} pixels "
            f"across, and the smallest 5% from {sides.small:.0f} to {sides.small / factor:.0f}."
        )
        if sides.small / factor < _SIDE_OF_A_LOST_OBJECT:
            yield "Objects so small are often lost. To keep every pixel, add --tile_size=512."


def _crops(report: preparation.Report) -> Iterator[str]:
    yield (
        f"Every pixel is kept. An epoch takes {report.census.pieces:,} crops that cover the "
        f"training images, and evaluation and prediction work in tiles of {report.tile_size}."
    )
    sides = report.found.objects
    if report.source.task != examples.SEMANTIC_SEGMENTATION and sides.median > report.input_size[0]:
        yield (
            f"Warning: the median object is {sides.median:.0f} pixels across, so no crop shows it "
            "whole. Raise --tile_size, or leave it out."
        )


def _object_sides(report: preparation.Report) -> survey.ObjectSides | None:
    if report.source.task != examples.SEMANTIC_SEGMENTATION:
        return report.found.objects
    return survey.rank_sides(sides) if (sides := report.census.region_sides) else None


def _tiles(report: preparation.Report) -> Iterator[str]:
    yield (
        f"Every pixel is kept, and the network runs in tiles of {report.tile_size}. It pools by "
        "the maximum, which suits a small finding. If the whole image shows the class, set "
        "`pooling: average` in experiment.yaml."
    )
    filled = report.census.pixels / report.census.examples.total() / math.prod(report.input_size)
    if filled < _LEAST_SHARE_FILLED:
        yield (
            f"Warning: the images fill only {filled:.0%} of that input on average, and the padding "
            "takes as much time as they do. Cut the largest ones up, or turn all the same way."
        )


def _pixels(pixels: pixel_scale.Pixels) -> Iterator[str]:
    if pixels.bits:
        yield f"The 16-bit images use {pixels.bits} bits, so {2**pixels.bits - 1:,} is white."
    if pixels.fourth_band == pixel_scale.IGNORED:
        yield "The fourth band is hardly ever opaque, so it is no transparency. It is left out."
