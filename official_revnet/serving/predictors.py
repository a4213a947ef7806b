"""Runs a model directory, a SavedModel or a TFLite file on one image at a time."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from official_revnet.errors import InputError
from official_revnet.files import image_files
from official_revnet.serving import interface, saved_models, tflite_files, trained

Outputs = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Predictor:
    """A loaded model. `run` maps a batch of one 8-bit image to Model Garden's outputs."""

    interface: interface.Interface
    run: Callable[[tf.Tensor], Mapping[str, Any]]

    def __call__(self, image: Image.Image) -> Outputs:
        if self.interface.keeps_aspect:
            scale = min(np.divide(self.interface.input_size[:2], image.size[::-1]))
            if min(image.size) * scale <= 0.5:
                raise image_files.UnreadableImageError(
                    f"is {image.width}x{image.height}, and less than a pixel across when scaled "
                    "to fit the network; cut it into pieces"
                )
        outputs = self.run(pixels(image, self.interface)[None])
        return {name: np.asarray(batch)[0] for name, batch in outputs.items()}


def pixels(image: Image.Image, facts: interface.Interface) -> tf.Tensor:
    rgb = tf.constant(np.asarray(image))
    return tf.image.rgb_to_grayscale(rgb) if facts.input_size[-1] == 1 else rgb


def load(model: str, warn: Callable[[str], None]) -> Predictor:
    path = Path(model)
    if path.is_file():
        return _from_tflite(path)
    if (path / tf.saved_model.SAVED_MODEL_FILENAME_PB).is_file():
        return _from_saved_model(path)
    loaded = trained.load(model, warn)
    # Any image size fits this one trace.
    shape = [1, None, None, loaded.interface.input_size[-1]]
    serve = tf.function(lambda x: loaded.module.serve(x), [tf.TensorSpec(shape, tf.uint8)])
    return Predictor(loaded.interface, serve)


def _from_saved_model(path: Path) -> Predictor:
    file = path / saved_models.INTERFACE_FILE
    if not file.is_file():
        raise InputError(f"{path} was not written by `revnet export`: it has no {file}.")
    facts = interface.from_json(file.read_bytes(), file)
    try:
        loaded = tf.saved_model.load(str(path))
    except (OSError, tf.errors.OpError) as error:
        raise InputError(f"{path} is damaged ({error}). Export the model again.") from error
    return Predictor(facts, lambda images: loaded.signatures["image_tensor"](images))


def _from_tflite(path: Path) -> Predictor:
    facts = tflite_files.read_interface(path)
    runner = tf.lite.Interpreter(str(path)).get_signature_runner()

    def run(images: tf.Tensor) -> Outputs:
        prepared, scale = facts.prepare(images[0])
        info = [images.shape[1:3], facts.input_size[:2], scale, [0, 0]]
        return {**runner(inputs=prepared[None].numpy()), "image_info": np.array([info])}

    return Predictor(dataclasses.replace(facts, normalized_boxes=False), run)
