"""Writes TFLite files. As with TFLite's own metadata, ours is a zip archive at the file's end."""

import itertools
import tempfile
import threading
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf

from official_revnet.errors import InputError
from official_revnet.garden.tasks import inputs, kinds
from official_revnet.labels.interface import DETECTOR, FILE_NAME, Interface
from official_revnet.serving import saved_models, trained

_CALIBRATION_IMAGES = 200


def check_task(task_config: object) -> None:
    if not ((kind := kinds.find(task_config)) and kind.has_tflite):
        raise InputError(
            "TFLite export is for classifiers and RetinaNet. For this model, give a folder as OUT "
            "to get a SavedModel."
        )


def write(model: trained.Trained, path: Path, calibration: Iterable[tf.Tensor] | None) -> None:
    """Writes the file. Given prepared `calibration` images, it computes in int8 inside."""
    signatures = model.module.get_inference_signatures({"tflite": saved_models.DEFAULT_SIGNATURE})
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(saved_models.weights_only(model.module.model), folder, signatures)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        converter.allow_custom_ops = model.interface.kind == DETECTOR
        if calibration is not None:
            images = list(itertools.islice(calibration, _CALIBRATION_IMAGES))
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converter.representative_dataset = lambda: ([image[None]] for image in images)
        path.write_bytes(converter.convert())
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(FILE_NAME, model.interface.to_json())


def validation_images(model: trained.Trained) -> Iterator[tf.Tensor]:
    try:
        pipeline = inputs.Pipeline(model.task, "validation_data")
        dataset = pipeline.build()
        pipeline.check_first_records()
    except InputError as error:
        raise InputError(
            f"int8 needs sample images, and the run's validation data cannot be read: {error}\n"
            "Or give --calibration=FOLDER."
        ) from error
    return iter(dataset.map(lambda images, _: images).unbatch())


def load(path: Path) -> tuple[Interface, Callable[[np.ndarray], dict[str, np.ndarray]]]:
    try:
        with zipfile.ZipFile(path) as archive:
            interface = Interface.from_json(archive.read(FILE_NAME), path)
    except (zipfile.BadZipFile, KeyError) as error:
        raise InputError(f"{path} is not a whole TFLite file of `revnet export`.") from error
    runner = tf.lite.Interpreter(str(path)).get_signature_runner()
    running = threading.Lock()

    def network(inputs: np.ndarray) -> dict[str, np.ndarray]:
        with running:  # An interpreter has one set of buffers.
            return runner(inputs=inputs)

    return interface, network
