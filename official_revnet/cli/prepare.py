"""`revnet prepare`."""

import argparse
import shlex
from collections.abc import Sequence
from pathlib import Path

from official_revnet.cli import terminal
from official_revnet.data import examples, preparation

_FROM_SCRATCH = (
    "The experiment trains from scratch. With --pretrained it starts from ImageNet weights, which "
    "usually scores higher."
)


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="revnet prepare",
        description="Writes TFRecords, class names and an experiment.yaml that fits the data.",
    )
    parser.add_argument(
        "source", type=terminal.path, help="class folders, Pascal VOC, COCO JSON or IDX files"
    )
    parser.add_argument("out", type=terminal.path, help="a new folder")
    parser.add_argument("--task", choices=examples.TASKS, help="if the data has labels for several")
    parser.add_argument("--seed", type=int, default=0, help="for the shuffle and the split")
    parser.add_argument(
        "--pretrained",
        metavar="NAME",
        help="fine-tune ImageNet weights: alone, those that suit the data; or as "
        "--pretrained=NAME, a ResNet on huggingface.co or in a folder or .safetensors file",
    )
    # Alone, the flag must not take the path after it for its value.
    options = parser.parse_args(
        ["--pretrained=" if each == "--pretrained" else each for each in arguments]
    )
    with terminal.session() as console:
        report = preparation.prepare(
            options.source, options.out, options.task, options.seed, console.out, options.pretrained
        )
        if options.pretrained is None:
            console.say(_FROM_SCRATCH)
        console.say(_summary(report, options.out))


def _summary(report: preparation.Report, out: Path) -> str:
    counts = ", ".join(f"{count:,} {split}" for split, count in report.census.examples.items())
    source, skips = report.source, report.skips
    lines = [f"{source.format}, for {source.task}: {report.class_count} classes; {counts} images"]
    if skips.count:
        lines.append(f"Skipped {skips.count:,}, all listed in {out / preparation.SKIPPED_FILE}:")
        lines += [f"  {line}" for line in skips.first]
    flags = {
        "experiment": report.experiment,
        "config_file": out / "experiment.yaml",
        "model_dir": Path("runs", out.resolve().name),
    }
    command = " ".join(f"--{name}={shlex.quote(str(value))}" for name, value in flags.items())
    return "\n".join([*lines, "Train with:", f"  revnet train {command}"])
