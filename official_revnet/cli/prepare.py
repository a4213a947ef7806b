"""`revnet prepare`."""

import argparse
import collections
import shlex
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from official_revnet.cli import parsers, terminal
from official_revnet.data import examples, preparation, sources
from official_revnet.data.recipes.wishes import Origin
from official_revnet.jobs.arguments import to_path

_CLASSES_SHOWN = 20
_SMALLEST_IMAGE_SIZE = 8
_FROM_SCRATCH = (
    "The experiment trains from scratch. With --pretrained it starts from ImageNet weights, which "
    "usually scores higher."
)


def main(arguments: Sequence[str]) -> None:
    options = vars(_parse(arguments))
    source, out, run = (options.pop(name) for name in ("source", "out", "init"))
    with terminal.session() as console:
        if run is None:
            report = preparation.prepare(source, out, preparation.Request(**options), console.out)
        else:
            from official_revnet import registry_imports  # noqa: F401
            from official_revnet.garden.storage import adopting

            request = preparation.Request(
                **options, init=Origin(**adopting.read_network_settings(run, console.warn))
            )
            report = preparation.prepare(source, out, request, console.out, adopting.check_fit)
        console.say("\n".join(_summary(report, out)))
        if run is None and options["pretrained"] is None:
            console.say(_FROM_SCRATCH)
        console.say(f"Train with:\n  revnet train {shlex.quote(str(out))}")


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = parsers.new(
        "prepare",
        "Writes TFRecords, class names and an experiment.yaml that fits the data.",
        "photos/ data/ --pretrained",
    )
    add = parser.add_argument
    add("source", type=to_path, help="class folders, VOC, COCO, YOLO, CSV, masks or IDX")
    add("out", type=to_path, help="a new folder")
    add("--task", choices=examples.TASKS, help="if the data has labels for several")
    parsers.add_source_flags(parser, sources.FORMATS)
    add("--seed", type=int, default=0, help="for the shuffle and the split")
    add("--image_size", type=int, metavar="N", help="the longer side of the network's input")
    add("--keep_size", action="store_true", help="store images whole, however large")
    start = parser.add_mutually_exclusive_group()
    start.add_argument(
        "--pretrained",
        metavar="NAME",
        help="fine-tune ImageNet weights: alone, those that suit the data; or as "
        "--pretrained=NAME, a ResNet on huggingface.co or in a folder or .safetensors file",
    )
    start.add_argument(
        "--init", type=to_path, metavar="MODEL_DIR", help="fine-tune that run's backbone"
    )
    # Alone, the flag must not take the path after it for its value.
    options = parser.parse_args(["--pretrained=" if x == "--pretrained" else x for x in arguments])
    if options.image_size is not None and options.image_size < _SMALLEST_IMAGE_SIZE:
        parser.error(f"--image_size must be at least {_SMALLEST_IMAGE_SIZE} pixels")
    return options


def _summary(report: preparation.Report, out: Path) -> Iterator[str]:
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
