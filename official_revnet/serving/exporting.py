"""Writes a run as a SavedModel, an ONNX file or a TFLite file."""

import random
from collections.abc import Callable, Iterator
from pathlib import Path

import tensorflow as tf

from official_revnet import errors
from official_revnet.config import loading
from official_revnet.errors import InputError
from official_revnet.files import staging
from official_revnet.hardware import gpus
from official_revnet.images import image_sources, listing, network_inputs
from official_revnet.serving import onnx_files, predictors, saved_models, tflite_files, trained
from official_revnet.tiling import grid


def export(
    model_dir: str,
    out: Path,
    int8: bool,
    calibration: Path | None,
    warn: Callable[[str], None],
    checkpoint: str | int | None = None,
) -> str:
    """Chooses the format by the suffix of `out`. Returns the checkpoint that it exported."""
    gpus.check_usable()
    target = {".tflite": trained.TFLITE, ".onnx": trained.ONNX}.get(out.suffix.lower())
    if target:
        writer = tflite_files if target == trained.TFLITE else onnx_files
        writer.check_task(loading.load_run(model_dir).task)
    with staging.staged(out) as path:
        model = trained.load(model_dir, warn, checkpoint, target, int8)
        if target is None:
            saved_models.write(model, path)
        elif target == trained.ONNX:
            onnx_files.write(model, path)
        elif calibration:
            samples = _read_samples(model, listing.expand([calibration]), warn)
            tflite_files.write(model, path, samples)
        else:
            tflite_files.write(model, path, tflite_files.validation_images(model) if int8 else None)
    if model.interface.cuts_tiles:
        warn(
            f"note: the export itself takes one tile of {model.interface.tile_size} pixels. "
            "`official_revnet.load`, `revnet predict` and tasks/run_onnx.py cut images into tiles."
        )
    return model.checkpoint


def _read_samples(
    model: trained.Trained, paths: list[Path], warn: Callable[[str], None]
) -> Iterator[tf.Tensor]:
    """Yields the images as the network will get them, for calibration."""
    interface = model.interface
    random.Random(0).shuffle(paths)  # Only the first are used, and folders sort by class.
    for path in paths:
        try:
            image = image_sources.open_source(path, interface.pixels, predictors.naming(path, warn))
        except errors.UnreadableImageError as error:
            raise InputError(f"{path}: {error}. Remove it from --calibration.") from error
        if interface.cuts_tiles:
            window = random.Random(path.name).choice(
                grid.Grid(image.size, grid.tile_shape(interface)).windows
            )
            image = image_sources.Decoded(image.read_padded(window, interface.mean_colour))
        pixels = predictors.to_tensor(image.read_within(interface.size_limit), interface)
        yield network_inputs.prepare(pixels, interface)[0]
