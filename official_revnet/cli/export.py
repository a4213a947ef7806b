"""`revnet export`."""

import argparse
from collections.abc import Sequence

from official_revnet.cli import parsers, terminal
from official_revnet.jobs.export import export


def main(arguments: Sequence[str]) -> None:
    flags = vars(_parse(arguments))
    with terminal.session():
        export(flags.pop("model_dir"), flags.pop("out"), **flags)


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = parsers.new("export", "Exports a run's checkpoint.", "runs/data model.onnx")
    add = parser.add_argument
    add("model_dir")
    add("out", help="NAME.tflite, NAME.onnx, or a new folder for a SavedModel")
    parsers.add_checkpoint_flag(parser)
    add("--int8", action="store_true", help="quantize a TFLite file")
    add(
        "--calibration",
        metavar="FOLDER",
        help="sample images for --int8 (default: the run's validation data)",
    )
    return parser.parse_args(arguments)
