"""`revnet export`."""

import argparse
from collections.abc import Sequence

from official_revnet.cli import terminal
from official_revnet.files import staging


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="revnet export", description="Exports a run's newest checkpoint."
    )
    parser.add_argument("model_dir", type=terminal.path_or_url)
    parser.add_argument(
        "out", type=terminal.path, help="a new folder for a SavedModel, or a file NAME.tflite"
    )
    parser.add_argument("--int8", action="store_true", help="quantize a TFLite file")
    parser.add_argument(
        "--calibration",
        type=terminal.path,
        metavar="FOLDER",
        help="sample images for --int8 (default: the run's validation data)",
    )
    options = parser.parse_args(arguments)
    if options.int8 and options.out.suffix.lower() != ".tflite":
        parser.error("--int8 is for TFLite. End OUT with .tflite")
    if options.calibration and not options.int8:
        parser.error("--calibration is for --int8. Add that")
    with terminal.session() as console:
        staging.refuse_taken(options.out)
        from official_revnet import registry_imports  # noqa: F401
        from official_revnet.serving import exporting

        checkpoint = exporting.export(
            options.model_dir, options.out, options.int8, options.calibration, console.warn
        )
        console.say(f"Exported {checkpoint} to {options.out}")
