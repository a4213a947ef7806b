"""Says in a few lines what `prepare` made of a data set."""

import collections
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from official_revnet.data import examples, preparation

_CLASSES_SHOWN = 20


def describe(report: preparation.Report, out: Path) -> Iterator[str]:
    source, skips, census = report.source, report.skips, report.census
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
    yield from source.notes
    spellings = collections.defaultdict(set)
    for _, name in classes:
        spellings[unicodedata.normalize("NFKC", name).casefold().strip(".")].add(name)
    for alike in (sorted(names) for names in spellings.values() if len(names) > 1):
        yield f"{' and '.join(alike)} are separate classes. If they are one, spell them alike."
    yield "The network's input is {} pixels high and {} wide.".format(*report.input_size)
    if census.shrunk:
        yield f"{census.shrunk:,} images were scaled down to suit it. --keep_size keeps them."
    if skips.count:
        yield f"Skipped {skips.count:,}, all listed in {out / preparation.SKIPPED_FILE}:"
        yield from (f"  {line}" for line in skips.first)
    yield f"Check the labels in {out / preparation.PREVIEW_FILE}."
