"""Makes a `Predictor` of a model directory, a SavedModel, a TFLite file or an ONNX file."""

import contextlib
import dataclasses
import functools
import io
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tf_keras
from PIL import Image

from official_revnet.errors import InputError
from official_revnet.garden import inference
from official_revnet.hardware import gpus
from official_revnet.images import network_inputs
from official_revnet.images.image_sources import Decoded
from official_revnet.labels.interface import CLASSIFIER, DETECTOR, Interface
from official_revnet.runs import model_dirs
from official_revnet.serving import (
    onnx_files,
    saved_models,
    scanning_models,
    signatures,
    tflite_files,
    trained,
)
from official_revnet.serving.predictors import Predictor, full_batch, to_tensor

_loading = threading.Lock()


@contextlib.contextmanager
def _in_float32() -> Iterator[None]:
    """Builds layers in float32 whatever the caller's precision policy is, and restores that."""
    policy = tf_keras.mixed_precision.global_policy()
    tf_keras.mixed_precision.set_global_policy("float32")
    try:
        yield
    finally:
        tf_keras.mixed_precision.set_global_policy(policy)


def open_model(
    model: str,
    warn: Callable[[str], None],
    checkpoint: str | int | None = None,
    tile_size: int | None = None,
) -> Predictor:
    """Loads a model directory or an export. `tile_size` replaces its own; 0 turns tiles off."""
    gpus.check_usable()
    path = Path(model)
    if "://" not in model and not path.exists():
        raise InputError(f"{path} does not exist. Give a model directory, or an export.")
    is_saved_model = (path / tf.saved_model.SAVED_MODEL_FILENAME_PB).is_file()
    if not (path.is_file() or is_saved_model):
        with _loading, _in_float32():
            predictor = _from_run(trained.load(model, warn, checkpoint, tile_size=tile_size))
        return dataclasses.replace(predictor, learnt=model_dirs.read_learnt(model))
    if checkpoint is not None:
        raise InputError(f"{path} is an export, with one set of weights. Choose no checkpoint.")
    export = _from_saved_model(path) if is_saved_model else _from_file(path)
    interface = export.interface
    if tile_size is None or tile_size == interface.tile_size:
        return export
    if interface.kind == CLASSIFIER:
        raise InputError(
            f"{path} is an export, whose tiles are fixed. Remove --tile_size, or give the model "
            "directory."
        )
    if tile_size and interface.tile_size:
        warn(
            f"warning: {path} has a fixed input, so in these tiles it sees objects at "
            f"{interface.tile_size / tile_size:.2g} times their size in training. Its model "
            "directory would keep their size."
        )
    trained.check_tile_size(tile_size)
    changed = dataclasses.replace(interface, tile_size=tile_size or None)
    return dataclasses.replace(export, interface=changed)


def _from_file(path: Path) -> Predictor:
    is_onnx = path.suffix.lower() == onnx_files.SUFFIX
    interface, network = (onnx_files if is_onnx else tflite_files).load(path)

    def run(images: Sequence[Image.Image]) -> Mapping[str, Any]:
        prepared = (
            network_inputs.prepare(to_tensor(each, interface), interface) for each in images
        )
        inputs, infos = map(np.stack, zip(*prepared, strict=True))
        return {**network(inputs), "image_info": infos}

    is_single = not is_onnx or interface.kind == DETECTOR or interface.pads
    return Predictor(interface.for_prepared_inputs(), run, one_at_a_time=is_single)


def _from_run(loaded: trained.Trained) -> Predictor:
    if loaded.interface.scan:
        holder = scanning_models.add_functions(tf.Module(), loaded.module.model, loaded.interface)
        return _from_scans(holder, loaded.interface, loaded.uses_xla)
    is_single = loaded.one_image or loaded.interface.takes_pixels
    batch = 1 if is_single else full_batch(loaded.interface)
    network = inference.CompiledNetwork(loaded.task.task_config, loaded.module.model, batch)

    @functools.cache
    def signature(name: str) -> Any:
        with network.in_use() if loaded.uses_xla else contextlib.nullcontext():
            return signatures.Signatures(loaded, for_users=False).trace(name)

    @functools.cache
    def traced_backbone() -> Any:
        images = tf.TensorSpec([None, *loaded.interface.input_size], tf.float32)
        return tf.function(loaded.module.model.backbone).get_concrete_function(images)

    def backbone(images: tf.Tensor) -> Mapping[str, tf.Tensor]:
        with tracing:  # Only `embed` needs it, so it is traced late, but by one thread.
            function = traced_backbone()
        return function(images)

    tracing = threading.Lock()
    predictor = _from_signatures(loaded.interface, signature, backbone)
    if not loaded.interface.takes_pixels:
        return predictor
    embed, find_evidence = trained.trace_pixel_functions(loaded)
    return dataclasses.replace(predictor, embed=embed, find_evidence=find_evidence)


def _from_saved_model(path: Path) -> Predictor:
    file = path / saved_models.INTERFACE_FILE
    if not file.is_file():
        raise InputError(f"{path} was not written by `revnet export`: it has no {file}.")
    interface = Interface.from_json(file.read_bytes(), file)
    try:
        loaded = tf.saved_model.load(str(path))
    except (OSError, tf.errors.OpError) as error:
        raise InputError(f"{path} is damaged ({error}). Export the model again.") from error
    if interface.scan:
        return _from_scans(loaded, interface)

    def signature(name: str) -> Any:
        if hasattr(loaded, "in_any_tile"):  # Its signatures take only its own size of tile.
            return loaded.in_any_tile.concrete_functions[0]
        return loaded.signatures[name]

    predictor = _from_signatures(interface, signature, loaded.backbone)
    if not interface.takes_pixels:
        return predictor
    return dataclasses.replace(predictor, embed=loaded.embed, find_evidence=loaded.find_evidence)


def _from_scans(holder: Any, interface: Interface, compiles: bool = False) -> Predictor:
    surveyor = scanning_models.to_surveyor(holder, interface, compiles)

    def run(images: Sequence[Image.Image]) -> Mapping[str, Any]:
        return {"probs": [surveyor.survey(Decoded(each)).probabilities for each in images]}

    return Predictor(interface, run, surveyor=surveyor)


def _from_signatures(
    interface: Interface, signature_named: Callable[[str], Any], backbone: Any
) -> Predictor:
    # A classifier takes records, since those of one batch may then differ in size. Large
    # ones come one at a time, and encoding would copy them twice more.
    encodes = interface.kind == CLASSIFIER and not interface.takes_pixels
    name = signatures.RECORDS if encodes else signatures.TENSORS

    def run(images: Sequence[Image.Image]) -> Mapping[str, Any]:
        batch = [_as_record(each) if encodes else to_tensor(each, interface) for each in images]
        return signature_named(name)(tf.stack(batch))

    one_at_a_time = signature_named(name).inputs[0].shape[0] == 1 or interface.takes_pixels
    return Predictor(interface, run, backbone, one_at_a_time, mixes_sizes=encodes)


def _as_record(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "BMP")
    example = tf.train.Example()
    example.features.feature["image/encoded"].bytes_list.value.append(buffer.getvalue())
    return example.SerializeToString()
