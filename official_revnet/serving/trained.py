"""Loads a model directory into one of Model Garden's export modules."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from official.core import task_factory
from official.vision.serving import export_base, semantic_segmentation

from official_revnet.config import loading
from official_revnet.errors import InputError
from official_revnet.garden import backbones, optimizers, pretrained, same_draws
from official_revnet.garden.fields import backbone_fields
from official_revnet.garden.tasks import kinds, large_images
from official_revnet.hardware import devices
from official_revnet.labels import candidates
from official_revnet.labels.interface import CLASSIFIER, DETECTOR, Interface
from official_revnet.runs import best, checkpoints, choosing, descriptions, model_dirs, thresholds
from official_revnet.serving import export_modules, scanning_models
from official_revnet.tiling import grid

TFLITE, ONNX = "tflite", "onnx"
_FLOAT32 = {"mixed_precision_dtype": None}


@dataclasses.dataclass(frozen=True)
class Trained:
    """A loaded run. `module.serve` takes the network's input.

    Unless it is for TFLite or ONNX, a detector's or a segmenter's takes 8-bit images instead.

    Attributes:
      one_image: Whether the module takes only batches of one.
      uses_xla: Whether this machine would train the run with XLA.
    """

    module: export_base.ExportModule
    interface: Interface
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
    description, config = model_dirs.read(model_dir), loading.load_run(model_dir)
    if not kinds.find(config.task):
        raise InputError(
            f"{description.experiment} is not image classification, detection or segmentation. "
            "Export it with Model Garden's own tools."
        )
    cuts_tiles = tile_size is not None and not kinds.classifies(config.task)
    config = _with_tiles(config, None if cuts_tiles else tile_size, target, warn)
    if cuts_tiles and tile_size:
        config, tile_size = _at_the_same_scale(config, tile_size)
    checkpoint, step, is_best = choosing.choose(model_dir, config.trainer, which, warn)
    interface = _describe(description, config, step)
    fitted = (
        best.read_threshold(model_dir, config.trainer)
        if is_best
        else thresholds.read(model_dir, step)
    )
    if fitted is not None:
        interface = dataclasses.replace(interface, threshold=fitted)
    if cuts_tiles:
        interface = dataclasses.replace(interface, tile_size=tile_size or None)
    if is_best:
        count = choosing.count_test_images(model_dir, config.task.validation_data.input_path)
        interface = dataclasses.replace(interface, chosen_on_test=count)
    config = backbones.with_plain_backprop(pretrained.without_weights(config))
    config = config.replace(task=_serving_changes(config, target))
    if interface.pads:  # An image may be larger than any in training.
        config = config.replace(
            task={"model": {"input_size": [None, None, interface.input_size[-1]]}}
        )
    task = task_factory.get_task(config.task)
    model = task.build_model()
    if config.trainer.optimizer_config.ema and not is_best:  # Evaluation uses the averaged weights.
        optimizer = optimizers.create(task, config.replace(runtime=_FLOAT32), model)
        checkpoints.restore_run(optimizer, model, checkpoint)
        with tf.distribute.OneDeviceStrategy("CPU:0").scope():
            optimizer.swap_weights()
    else:
        checkpoints.load_model(model, checkpoint)

    if config.task.model.get("scans"):
        scan = scanning_models.describe(model, config.task.model)
        interface = dataclasses.replace(interface, scan=scan)
    if config.task.model.get("level") is not None:
        model.backbone.trainable = True  # An export's backbone can be fine-tuned in every stage.
    *size, channels = interface.input_size
    nms_version = (config.task.model.get("detection_generator") or {}).get("nms_version")
    one_image = target == TFLITE or interface.rescaled_logits or nms_version == "v1"
    arguments = {
        "params": config,
        "model": model,
        "batch_size": 1 if one_image else None,
        "input_image_size": size,
        "num_channels": channels,
        "input_type": "tflite" if target else "image_tensor",
    }
    if interface.kind == CLASSIFIER:
        module = export_modules.ClassifierModule(interface.pads, **arguments)
    elif interface.kind == DETECTOR:
        normalized = interface.normalized_boxes and not target
        module = export_modules.DetectorModule(normalized, for_int8, **arguments)
    else:
        module = semantic_segmentation.SegmentationModule(**arguments)
    # Model Garden's default leaves `training` to whatever surrounds the call.
    module.inference_step = lambda images: model(images, training=False)
    stored = (model_dirs.stored_params(model_dir) or {}).get("runtime") or {}
    return Trained(module, interface, task, checkpoint, one_image, devices.would_use_xla(stored))


def trace_pixel_functions(loaded: Trained) -> tuple[Any, Any]:
    """Returns `embed` and `find_evidence` of a classifier that takes pixels, as `tf.function`s."""
    model, images = loaded.module.model, tf.TensorSpec([None, None, None, 3], tf.uint8)
    return (
        tf.function(model.embed, input_signature=[images]),
        tf.function(model.find_evidence, input_signature=[images, tf.TensorSpec([], tf.int32)]),
    )


def check_tile_size(tile_size: int) -> None:
    """Refuses a detector's or a segmenter's tile that could show nothing. 0 is no tiles."""
    if tile_size and tile_size < grid.SMALLEST_TILE:
        raise InputError(
            f"--tile_size is {tile_size}. Give at least {grid.SMALLEST_TILE}, or 0 for no tiles."
        )


def _describe(description: descriptions.Description, config: Any, step: int) -> Interface:
    if config.task.get("subtract_mean_image") and description.mean_image is None:
        raise InputError("This run's revnet.json has lost its mean_image. Resume the run.")
    own, names = kinds.interface_of(config.task), description.class_names or []
    precision = config.runtime.mixed_precision_dtype
    return dataclasses.replace(
        own,
        class_names=names if len(names) == len(own.class_names) else own.class_names,
        mean_image=description.mean_image,
        size_limit=description.size_limit,
        pixels=description.pixels,
        held_out=description.held_out,
        step=step,
        training_precision=precision if precision in ("float16", "bfloat16") else None,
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
    if target == TFLITE and large_images.keeps_size(config.task.model):
        raise InputError(
            "This classifier takes images whole, at any size, which a TFLite file cannot. Export "
            "NAME.onnx, or a SavedModel: give a path with no suffix."
        )
    if target and backbone.tile_size:
        warn("warning: this format has no tiles, so the file needs the memory of a whole image.")
        tile_size = 0
    if tile_size and not backbone_fields.revnet_of(config):
        raise InputError("A classifier needs `backbone: revnet` for --tile_size. Remove it.")
    if tile_size is None:
        return config
    config = config.replace(**backbone.changes_for_tiles(tile_size or None))
    # Tiles refuse stochastic depth, which is for training only.
    return config.replace(task={"model": same_draws.zero_drop_rates(config.task.model.as_dict())})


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
        elif target == ONNX and _could_suppress_in_one_op(generator):
            # The same boxes from ONNX's own op, where `v2` is a loop of 4 MB for each class.
            model["detection_generator"] = {"nms_version": "batched"}
        elif not for_tflite and generator.get("nms_version") == "tflite":
            model["detection_generator"] = {"nms_version": "v2"}
    if target and "rescale_output" in (config.task.get("export_config") or {}):
        changes["export_config"] = {"rescale_output": False}
    return {**changes, "model": model, "validation_data": {"dtype": "float32"}}


def _could_suppress_in_one_op(generator: Any) -> bool:
    """Says whether no setting is in use that `nms_version: batched` would ignore."""
    return (
        generator.nms_version in ("v2", "tflite")
        and not generator.use_class_agnostic_nms
        and generator.pre_nms_top_k >= candidates.BEFORE_SUPPRESSION * generator.max_num_detections
    )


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
