"""Writes and runs ONNX files. Like a TFLite file, one takes images that are already prepared."""

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from official_revnet.errors import InputError
from official_revnet.garden.tasks import kinds
from official_revnet.serving import interface, trained

SUFFIX = ".onnx"
_OPSET = 15


def check_task(task_config: object) -> None:
    _extra("tf2onnx")
    if not ((kind := kinds.find(task_config)) and kind.has_onnx):
        raise InputError(
            "ONNX export is for classifiers, segmenters and RetinaNet. For this model, give a "
            "folder as OUT to get a SavedModel."
        )


def write(model: trained.Trained, path: Path) -> None:
    facts = model.interface
    batch = 1 if facts.kind == kinds.DETECTOR else None
    images = tf.TensorSpec([batch, *facts.input_size], tf.float32, "inputs")

    @tf.function
    def serve(inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = model.module.serve(inputs)
        return {name: each for name, each in outputs.items() if name != "image_info"}

    graph, _ = _extra("tf2onnx").convert.from_function(serve, [images], opset=_OPSET)
    graph.metadata_props.add(key=interface.FILE_NAME, value=facts.to_json())
    try:
        _session(contents := graph.SerializeToString())
    except Exception as error:  # The converter only logs an op that it does not know.
        raise InputError(
            f"This model has no ONNX form ({error}). Give a folder as OUT to get a SavedModel."
        ) from error
    path.write_bytes(contents)


def load(path: Path) -> tuple[interface.Interface, Callable[[np.ndarray], dict[str, np.ndarray]]]:
    _extra("onnxruntime")
    try:
        session = _session(path.read_bytes())
        text = session.get_modelmeta().custom_metadata_map[interface.FILE_NAME]
    except Exception as error:  # Its kinds of error share no other base.
        raise InputError(f"{path} is not a whole ONNX file of `revnet export`.") from error
    names = [each.name for each in session.get_outputs()]

    def network(inputs: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(names, session.run(names, {"inputs": inputs}), strict=True))

    return interface.from_json(text.encode(), path), network


def _session(contents: bytes) -> Any:
    return _extra("onnxruntime").InferenceSession(contents, providers=["CPUExecutionProvider"])


def _extra(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        fix = "pip install onnxruntime tf2onnx"
        raise InputError(f"ONNX needs {error.name}. Run `{fix}`.") from error
