"""Says in a few lines what `prepare` made of a data set, and what is wrong with it."""

from collections.abc import Iterator
from pathlib import Path

from official_revnet.data import pixel_choice, preparation, preview
from official_revnet.data.audit import ledger

_CLASSES_SHOWN = 20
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
            "Train is too small to hold a val split out, so test will both choose the best "
            "checkpoint and score it, which flatters the score. For a fair one, add images."
        )
    if report.pixels:
        yield from pixel_choice.describe(report.pixels)
    recipe = report.recipe
    yield recipe.describe_input(census)
    yield from recipe.describe_sizes(census)
    if census.shrunk:
        yield f"{census.shrunk:,} images were scaled down to suit it. --keep_size keeps them."
    yield recipe.describe_augmentation()
    yield from recipe.describe_weights(census, report.class_names)
    files = report.files
    fates = ", ".join(f"{files[fate]:,} {text}" for fate, text in _FATES.items() if files[fate])
    yield f"{files.total():,} files, listed in {out / preparation.FILES_FILE}: {fates}."
    if skips.count:
        yield f"Skipped {skips.count:,}, all listed in {out / preparation.SKIPPED_FILE}:"
        yield from (f"  {line}" for line in skips.samples())
    yield from (f"Warning: {line}" for line in report.warnings)
    yield f"Check the labels in {out / preview.FILE}."


def _classes(report: preparation.Report) -> Iterator[str]:
    source, census = report.source, report.census
    kind = report.recipe.labels
    classes = list(kind.named_classes(report.class_names).items())
    counts = ", ".join(f"{count:,} {split}" for split, count in census.examples.items())
    plural = "es" * (len(classes) > 1)
    yield f"{source.format}, for {source.task}: {len(classes)} class{plural}; {counts} images"
    for label, name in classes[:_CLASSES_SHOWN]:
        yield f"{census.labels[label]:>9,} {kind.unit}  {name}"
    if rest := [census.labels[label] for label, _ in classes[_CLASSES_SHOWN:]]:
        yield f"  and {len(rest):,} more classes, with {min(rest):,} to {max(rest):,} each"
