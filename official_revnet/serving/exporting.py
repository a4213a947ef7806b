"""Runs `revnet export`."""

import random
from collections.abc import Callable, Iterator
from pathlib import Path

import tensorflow as tf

from official_revnet.errors import InputError
from official_revnet.files import image_files, staging
from official_revnet.garden.storage import model_dirs
from official_revnet.serving import onnx_files, predictors, saved_models, tflite_files, trained


def export(
    model_dir: str,
    out: Path,
    int8: bool,
    calibration: Path | None,
    warn: Callable[[str], None],
    checkpoint: str | None = None,
) -> str:
    """Chooses the format by the suffix of `out`. Returns the checkpoint that it exported."""
    target = {".tflite": trained.TFLITE, ".onnx": trained.ONNX}.get(out.suffix.lower())
    if target:
        writer = tflite_files if target == trained.TFLITE else onnx_files
        writer.check_task(model_dirs.read(model_dir).config.task)
    with staging.staged(out) as path:
        model = trained.load(model_dir, warn, checkpoint, target)
        if target is None:
            saved_models.write(model, path)
        elif target == trained.ONNX:
            onnx_files.write(model, path)
        elif calibration:
            tflite_files.write(model, path, _prepared(model, image_files.expand([calibration])))
        else:
            tflite_files.write(model, path, tflite_files.validation_images(model) if int8 else None)
    return model.checkpoint


def _prepared(model: trained.Trained, paths: list[Path]) -> Iterator[tf.Tensor]:
    random.Random(0).shuffle(paths)  # Only the first are used, and folders sort by class.
    for path in paths:
        try:
            image = image_files.read(path)
        except image_files.UnreadableImageError as error:
            raise InputError(f"{path}: {error}. Remove it from --calibration.") from error
        yield model.interface.prepare(predictors.pixels(image, model.interface))[0]
