"""`revnet export`."""

import argparse
from collections.abc import Sequence

from official_revnet.cli import parsers, terminal
from official_revnet.files import staging
from official_revnet.jobs.arguments import to_path, to_path_or_url

# A SavedModel folder of such a name would pass for a format that it is not.
_OTHER_FORMATS = (
    ".bin .ckpt .engine .gguf .h5 .hdf5 .json .keras .lite .mlmodel .mlpackage .npz .ort .pb .pkl "
    ".pt .pth .safetensors .tar .torchscript .trt .xml .zip"
)


def main(arguments: Sequence[str]) -> None:
    options = _parse(arguments)
    with terminal.session() as console:
        staging.refuse_taken(out := options.out)
        from official_revnet import registry_imports  # noqa: F401
        from official_revnet.serving import exporting

        run, which = options.model_dir, options.checkpoint
        path = exporting.export(run, out, options.int8, options.calibration, console.warn, which)
        console.say(f"Exported {path} to {out}")


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = parsers.new("export", "Exports a run's checkpoint.", "runs/data model.onnx")
    add = parser.add_argument
    add("model_dir", type=to_path_or_url)
    add("out", type=to_path, help="NAME.tflite, NAME.onnx, or a new folder for a SavedModel")
    parsers.add_checkpoint_flag(parser)
    add("--int8", action="store_true", help="quantize a TFLite file")
    add(
        "--calibration",
        type=to_path,
        metavar="FOLDER",
        help="sample images for --int8 (default: the run's validation data)",
    )
    options = parser.parse_args(arguments)
    if (suffix := options.out.suffix.lower()) in _OTHER_FORMATS.split():
        parser.error(
            f"{suffix} files are not written. End OUT with .tflite or .onnx, or name a folder "
            "for a SavedModel"
        )
    if options.int8 and suffix != ".tflite":
        parser.error("--int8 is for TFLite. End OUT with .tflite")
    if options.calibration and not options.int8:
        parser.error("--calibration is for --int8. Add that")
    return options
