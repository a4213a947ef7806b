"""Loads a model directory into one of Model Garden's export modules."""

import dataclasses
import json
import math
import posixpath
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from official.core import task_factory
from official.vision.serving import export_base, semantic_segmentation

from official_revnet.errors import InputError
from official_revnet.files import manifest
from official_revnet.garden import backbones, devices, optimizers, same_draws
from official_revnet.garden.config import rules
from official_revnet.garden.storage import checkpoints, choosing, model_dirs, pretrained
from official_revnet.garden.tasks import kinds
from official_revnet.serving import export_modules, interface

TFLITE, ONNX = "tflite", "onnx"
_FLOAT32 = {"mixed_precision_dtype": None}


@dataclasses.dataclass(frozen=True)
class Trained:
    """A loaded run. `module.serve` takes 8-bit images, or for TFLite and ONNX its input.

    Attributes:
      one_image: Whether the module takes only batches of one.
      uses_xla: Whether this machine would train the run with XLA.
    """

    module: export_base.ExportModule
    interface: interface.Interface
    task: Any
    checkpoint: str
    one_image: bool
    uses_xla: bool


def load(
    model_dir: str,
    warn: Callable[[str], None],
    which: str | int | None = None,
    target: str | None = None,
    for_int8: bool = False,
    tile_size: int | None = None,
) -> Trained:
    """Builds the network from plain float32 ops, so that no export needs this package.

    `which` names the checkpoint. `target` is `TFLITE` or `ONNX`, if the model is for one of those.
    `tile_size` replaces the run's own, and 0 turns tiles off.
    """
    description = model_dirs.read(model_dir)
    kind = kinds.find(description.config.task)
    cuts_tiles = tile_size is not None and kind and kind.output != kinds.CLASSIFIER
    tiled = _with_tiles(description.config, None if cuts_tiles else tile_size, target, warn)
    if cuts_tiles and tile_size:
        tiled, tile_size = _at_the_same_scale(tiled, tile_size)
    description = dataclasses.replace(description, config=tiled)
    checkpoint, step, is_best = choosing.choose(model_dir, description, which, warn)
    facts = interface.describe_run(description, step)
    if cuts_tiles:
        facts = dataclasses.replace(facts, tile_size=tile_size or None)
    if is_best:
        facts = dataclasses.replace(
            facts, chosen_on_test=_count_test_images(model_dir, description)
        )
    config = backbones.with_plain_backprop(pretrained.without_weights(description.config))
    config = config.replace(task=_serving_changes(config, target))
    if facts.pads:  # An image may be larger than any in training.
        config = config.replace(task={"model": {"input_size": [None, None, facts.input_size[-1]]}})
    task = task_factory.get_task(config.task)
    model = task.build_model()
    if config.trainer.optimizer_config.ema and not is_best:  # Evaluation uses the averaged weights.
        optimizer = optimizers.create(task, config.replace(runtime=_FLOAT32), model)
        optimizers.restore(optimizer, model, checkpoint)
        with tf.distribute.OneDeviceStrategy("CPU:0").scope():
            optimizer.swap_weights()
    else:
        checkpoints.load_model(model, checkpoint)

    *size, channels = facts.input_size
    nms_version = (config.task.model.get("detection_generator") or {}).get("nms_version")
    one_image = target == TFLITE or facts.rescaled_logits or nms_version == "v1"
    arguments = {
        "params": config,
        "model": model,
        "batch_size": 1 if one_image else None,
        "input_image_size": size,
        "num_channels": channels,
        "input_type": "tflite" if target else "image_tensor",
    }
    if facts.takes_pixels:
        module = export_modules.LargeImageModule(facts, **arguments)
    elif facts.kind == kinds.CLASSIFIER:
        module = export_modules.ClassifierModule(None if target else facts.prepare, **arguments)
    elif facts.kind == kinds.DETECTOR:
        normalized = facts.normalized_boxes and not target
        module = export_modules.DetectorModule(normalized, for_int8, **arguments)
    else:
        module = semantic_segmentation.SegmentationModule(**arguments)
    # Model Garden's default leaves `training` to whatever surrounds the call.
    module.inference_step = lambda images: model(images, training=False)
    stored = (model_dirs.stored_params(model_dir) or {}).get("runtime") or {}
    return Trained(module, facts, task, checkpoint, one_image, devices.would_use_xla(stored))


def trace_pixel_functions(loaded: Trained) -> tuple[Any, Any]:
    """Returns `embed` and `find_evidence` of a classifier that takes pixels, as `tf.function`s."""
    model, images = loaded.module.model, tf.TensorSpec([None, None, None, 3], tf.uint8)
    return (
        tf.function(model.embed, input_signature=[images]),
        tf.function(model.find_evidence, input_signature=[images, tf.TensorSpec([], tf.int32)]),
    )


def check_tile_size(tile_size: int) -> None:
    """Refuses a detector's or a segmenter's tile that could show nothing. 0 is no tiles."""
    if tile_size and tile_size < rules.SMALLEST_TILE:
        raise InputError(
            f"--tile_size is {tile_size}. Give at least {rules.SMALLEST_TILE}, or 0 for no tiles."
        )


def _at_the_same_scale(config: Any, tile_size: int) -> tuple[Any, int]:
    """Resizes a network that was trained on tiles, so that objects keep their size in other tiles.

    Returns its config, and the nearest tile that its strides allow.
    """
    check_tile_size(tile_size)
    task = config.task
    if (own := task.get("tile_size")) in (None, tile_size):
        return config, tile_size
    stride, detects = 2 ** max(task.model.get("max_level") or 0, 5), "anchor" in task.model
    old = task.model.input_size[:2] if detects else task.validation_data.output_size
    new = [max(round(side * tile_size / own / stride), 1) * stride for side in old]
    changes: dict[str, Any] = {"model": {"input_size": [*new, task.model.input_size[-1]]}}
    if detects:
        most = task.model.detection_generator.max_num_detections
        most = max(most * math.prod(new) // math.prod(old), most)
        changes["model"]["detection_generator"] = {"max_num_detections": most}
    else:
        changes["validation_data"] = {"output_size": new}
    return config.replace(task=changes), round(own * max(new) / max(old))


def _with_tiles(
    config: Any, tile_size: int | None, target: str | None, warn: Callable[[str], None]
) -> Any:
    """Returns the run's config with the backbone's exact tiles that it is to be served in."""
    backbone = backbones.find(config)
    if target and config.task.model.get("pad_to_input_size"):
        raise InputError(
            "This classifier takes images whole, at any size, which ONNX and TFLite files cannot "
            "do in bounded memory. Export a SavedModel: give a path with no suffix."
        )
    if target and backbone.tile_size:
        warn("warning: this format has no tiles, so the file needs the memory of a whole image.")
        tile_size = 0
    if tile_size and not rules.revnet_of(config):
        raise InputError("A classifier needs `backbone: revnet` for --tile_size. Remove it.")
    if tile_size is None:
        return config
    config = config.replace(**backbone.changes_for_tiles(tile_size or None))
    # Tiles refuse stochastic depth, which is for training only.
    return config.replace(task={"model": same_draws.zero_drop_rates(config.task.model.as_dict())})


def _count_test_images(model_dir: str, description: model_dirs.Description) -> int | None:
    """Returns how many images the run validated on, if those were a prepared test split."""
    records = description.config.task.validation_data.input_path
    if posixpath.basename(str(records)) != manifest.records_pattern("test"):
        return None
    if (prepared := manifest.beside(records)) and prepared.checksum == description.data_checksum:
        return prepared.images.get("test")
    try:  # The data has gone, or changed.
        with tf.io.gfile.GFile(posixpath.join(model_dir, "metrics.json"), "rb") as file:
            return json.loads(file.read()).get("examples")
    except (tf.errors.NotFoundError, ValueError):
        return None


def _serving_changes(config: Any, target: str | None) -> dict[str, Any]:
    """Returns the changes to the `task:` block that serving in the `target` format needs."""
    for_tflite = target == TFLITE
    changes: dict[str, Any] = {"freeze_backbone": False} if "freeze_backbone" in config.task else {}
    model: dict[str, Any] = {"norm_activation": {"use_sync_bn": False}}
    generator = config.task.model.get("detection_generator") or {}
    if "tflite_post_processing" in generator:
        changes["export_config"] = {"output_normalized_coordinates": False} if target else {}
        if for_tflite and generator.get("nms_version") != "tflite":
            model["detection_generator"] = _tflite_suppression(generator)
        elif not for_tflite and generator.get("nms_version") == "tflite":
            model["detection_generator"] = {"nms_version": "v2"}
    if target and "rescale_output" in (config.task.get("export_config") or {}):
        changes["export_config"] = {"rescale_output": False}
    return {**changes, "model": model, "validation_data": {"dtype": "float32"}}


def _tflite_suppression(generator: Any) -> dict[str, Any]:
    """Returns settings for TFLite's own suppression op that keep the boxes of evaluation."""
    settings = {
        "use_regular_nms": True,
        "max_classes_per_detection": 1,
        "max_detections": generator.max_num_detections,
        "detections_per_class": generator.max_num_detections,
        "nms_score_threshold": generator.pre_nms_score_threshold,
        "nms_iou_threshold": generator.nms_iou_threshold,
    }
    return {"nms_version": "tflite", "tflite_post_processing": settings}
