"""Writes and runs ONNX files. Like a TFLite file, one takes images that are already prepared."""

import contextlib
import importlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import tensorflow as tf
import tf_keras

from official_revnet.errors import InputError
from official_revnet.garden.tasks import kinds
from official_revnet.labels.interface import DETECTOR, FILE_NAME, Interface
from official_revnet.serving import trained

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
    interface = model.interface
    *size, channels = interface.input_size
    batch = 1 if interface.kind == DETECTOR else None
    shape = [batch, *([None, None] if interface.pads else size), channels]
    graph = _convert(model, tf.TensorSpec(shape, tf.float32, "inputs"))
    graph.metadata_props.add(key=FILE_NAME, value=interface.to_json())
    try:
        _session(contents := graph.SerializeToString())
    except Exception as error:  # The converter only logs an op that it does not know.
        raise InputError(
            f"This model has no ONNX form ({error}). Give a folder as OUT to get a SavedModel."
        ) from error
    path.write_bytes(contents)


def load(path: Path) -> tuple[Interface, Callable[[np.ndarray], dict[str, np.ndarray]]]:
    _extra("onnxruntime")
    try:
        session = _session(path.read_bytes())
        text = session.get_modelmeta().custom_metadata_map[FILE_NAME]
    except Exception as error:  # Its kinds of error share no other base.
        raise InputError(f"{path} is not a whole ONNX file of `revnet export`.") from error
    names = [each.name for each in session.get_outputs()]

    def network(inputs: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(names, session.run(names, {"inputs": inputs}), strict=True))

    return Interface.from_json(text.encode(), path), network


def _convert(model: trained.Trained, images: tf.TensorSpec) -> Any:
    """Converts the network with its kernels as further inputs, and then gives those their values.

    The converter holds dozens of copies of every constant.
    """
    parts = tf.train.TrackableView(model.module.model).descendants()
    layers = [x for x in parts if isinstance(x, tf_keras.layers.Conv2D | tf_keras.layers.Dense)]
    layers = [layer for layer in layers if layer.built]
    # In ONNX's own order of axes. The converter's transposes then cancel those in `serve`.
    kernels = {
        f"kernel_{index}": each.transpose(3, 2, 0, 1) if each.ndim == 4 else each
        for index, each in enumerate(layer.kernel.numpy() for layer in layers)
    }

    @tf.function
    def serve(inputs: tf.Tensor, *given: tf.Tensor) -> dict[str, tf.Tensor]:
        with contextlib.ExitStack() as stack:
            for layer, each in zip(layers, given, strict=True):
                kernel = tf.transpose(each, [2, 3, 1, 0]) if each.shape.rank == 4 else each
                stack.enter_context(mock.patch.dict(vars(layer), kernel=kernel))
            outputs = model.module.serve(inputs)
        return {name: each for name, each in outputs.items() if name != "image_info"}

    specs = [images, *(tf.TensorSpec(x.shape, tf.float32, name) for name, x in kernels.items())]
    # To be able to undo a failed pass, it would copy the whole graph before each one.
    with mock.patch.dict(os.environ, TF2ONNX_CATCH_ERRORS="FALSE"):
        converted, _ = _extra("tf2onnx").convert.from_function(serve, specs, opset=_OPSET)
    graph = converted.graph
    for each in [each for each in graph.input if each.name in kernels]:
        graph.initializer.append(
            _extra("onnx").numpy_helper.from_array(kernels[each.name], each.name)
        )
        graph.input.remove(each)
    return converted


def _session(contents: bytes) -> Any:
    return _extra("onnxruntime").InferenceSession(contents, providers=["CPUExecutionProvider"])


def _extra(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        fix = "pip install onnxruntime tf2onnx"
        raise InputError(f"ONNX needs {error.name}. Run `{fix}`.") from error
