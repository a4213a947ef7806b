"""`official_revnet.export`."""

from pathlib import Path

from official_revnet.errors import UsageError
from official_revnet.files import staging
from official_revnet.jobs import arguments, consoles, process_state
from official_revnet.jobs.arguments import PathLike

# A SavedModel folder of such a name would pass for a format that it is not.
_OTHER_FORMATS = (
    ".bin .ckpt .engine .gguf .h5 .hdf5 .json .keras .lite .mlmodel .mlpackage .npz .ort .pb .pkl "
    ".pt .pth .safetensors .tar .torchscript .trt .xml .zip"
)


def export(
    run: PathLike,
    output: PathLike,
    *,
    checkpoint: str | int | None = None,
    int8: bool = False,
    calibration: PathLike | None = None,
) -> Path:
    """Writes a run's checkpoint in a form that loads without this package, as `revnet export` does.

    Args:
      run: A model directory.
      output: `NAME.tflite`, `NAME.onnx`, or a new folder for a SavedModel.
      checkpoint: `"best"`, `"last"` or a step.
      int8: Whether to quantize a TFLite file.
      calibration: A folder of sample images for `int8`. By default the run's validation data.

    Returns:
      The path of the export.

    Raises:
      InputError: If an argument or the run cannot be used. It is a `ValueError`.
    """
    out = arguments.to_path(output)
    if (suffix := out.suffix.lower()) in _OTHER_FORMATS.split():
        raise UsageError(
            f"{suffix} files are not written. End OUT with .tflite or .onnx, or name a folder "
            "for a SavedModel."
        )
    if int8 and suffix != ".tflite":
        raise UsageError("--int8 is for TFLite. End OUT with .tflite.")
    if calibration and not int8:
        raise UsageError("--calibration is for --int8. Add that.")
    staging.refuse_taken(out)
    model_dir = arguments.to_path_or_url(run)
    samples = arguments.to_path(calibration) if calibration else None
    console = consoles.current()
    with process_state.isolated():
        from official_revnet.serving import exporting

        exported = exporting.export(model_dir, out, int8, samples, console.warn, checkpoint)
    console.say(f"Exported {exported} to {out}")
    return out
