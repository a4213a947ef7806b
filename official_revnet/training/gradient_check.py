"""Compares one step of an experiment with plain backpropagation's, and with float32's."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from official.core import config_definitions
from PIL import Image

from official_revnet import errors
from official_revnet.errors import InputError
from official_revnet.garden import backbones, pretrained, same_draws
from official_revnet.garden.step import TrainStep
from official_revnet.garden.tasks import inputs, kinds
from official_revnet.hardware import devices, precision
from official_revnet.images import network_inputs
from official_revnet.images.image_sources import Decoded
from official_revnet.runs import checkpoints, model_dirs
from official_revnet.scanning import reading
from official_revnet.shapes import windows
from official_revnet.training import head_start, scan_inputs, scan_step, seeding

# Dynamic loss scaling starts so high that the first steps overflow.
_LOSS_SCALE = 128
# The reference stores a whole image, so a classifier with tiles is checked on a part of each.
_TILE_IN_SMALLEST_TILES, _PART_IN_TILES = 1.5, 1.25


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Angles between gradients, in degrees, and peaks in bytes.

    Attributes:
      degrees: Between the configured step's and `store`'s.
      to_float32: From the configured step's and from `store`'s to those in true float32. None if
        the experiment is in that itself.
      peak: It counts weights and their gradients, but no optimizer state.
      precision: The type of the operands of the experiment's products.
      part: If only a part of each image was used, its height and width, and the tiles' size.
    """

    degrees: float
    to_float32: tuple[float, float] | None
    peak: int
    store_peak: int
    checkpoint: str | None
    precision: str
    part: tuple[int, int, int] | None = None

    @property
    def rebuilding_matters(self) -> bool:
        """Whether it adds half and a degree to the error that the precision has anyway."""
        configured, store = self.to_float32 or (self.degrees, 0.0)
        return configured > 1.5 * store + 1


def compare(
    config: config_definitions.ExperimentConfig, model_dir: str | None, warn: Callable[[str], None]
) -> Comparison:
    """Compares the steps on one replica's first batch, with the newest weights in `model_dir`."""
    backbone = backbones.find(config)
    backbone.check_config()
    if backbone.policies == ("store",) and not config.task.get("recompute_heads"):
        raise InputError(
            f"There is nothing to check. {backbone.why_only_stored} So its gradients are those of "
            "plain backpropagation already."
        )
    checkpoint = checkpoints.newest(model_dir, warn) if model_dir else None
    if model_dir:
        stored, published = model_dirs.stored_params(model_dir), None
        config = head_start.as_recorded(pretrained.as_recorded(config, stored), stored)
    else:
        config, published = pretrained.fetch(config)
    seeding.seed(config)
    start = _build_step(config)
    task, model = start.task, start.model
    batch = _first_batch(config, task, model)
    pretrained.load_into(model, config, published)
    if checkpoint:
        checkpoints.load_model(model, checkpoint)
    elif config.task.init_checkpoint:
        checkpoint = checkpoints.initialize(config.task, model, warn)
    weights = model.get_weights()
    proposals = same_draws.propose_boxes(start, batch)
    part = _choose_part(config, model, batch)
    start.release()
    if part:
        *size, tile_size = part
        top, left = (
            (whole - side) // 2 for whole, side in zip(batch[0].shape[1:3], size, strict=True)
        )
        batch = tf.image.crop_to_bounding_box(batch[0], top, left, *size), batch[1]
        config = config.replace(**backbone.changes_for_tiles(tile_size))
        config = config.replace(task={"model": {"input_size": list(batch[0].shape[1:])}})

    def step(variant: config_definitions.ExperimentConfig, name: str) -> tuple[np.ndarray, int]:
        try:
            return _measure_step(variant, weights, batch, proposals)
        except tf.errors.OpError as error:
            if not devices.is_out_of_memory(error):
                raise
            raise InputError(
                f"Out of memory: {name} does not fit at this batch size. Lower "
                "task.train_data.global_batch_size for the check."
            ) from error

    grads, peak = step(config, "the configured step")
    if backbone.tile_size:
        if batch[0].dtype == tf.uint8:
            batch = network_inputs.normalized(batch[0]), batch[1]
        config = config.replace(**backbone.changes_for_tiles(None))
    plain = backbones.with_plain_backprop(config)
    store_grads, store_peak = step(plain, "plain backpropagation, the reference,")
    to_float32, products = None, precision.operand_type(config.runtime)
    if products != "float32":
        reference = config.replace(**backbone.changes_for_reference())
        reference = reference.replace(runtime={"mixed_precision_dtype": "float32"})
        with precision.without_tf32():
            truth, _ = step(reference, "the step in float32")
        to_float32 = degrees_between(grads, truth), degrees_between(store_grads, truth)
    degrees = degrees_between(grads, store_grads)
    return Comparison(degrees, to_float32, peak, store_peak, checkpoint, products, part)


def degrees_between(first: np.ndarray, second: np.ndarray) -> float:
    """Measures an angle by its chord, which unlike the cosine resolves small ones."""
    first, second = (vector / np.linalg.norm(vector) for vector in (first, second))
    return float(np.degrees(2 * np.arcsin(min(np.linalg.norm(first - second) / 2, 1))))


def _first_batch(config: config_definitions.ExperimentConfig, task: Any, model: Any) -> Any:
    """Returns one replica's. For a classifier that scans, it is the middle of one image."""
    if config.task.model.get("scans"):
        with errors.naming_damaged_images():
            image, label = next(iter(scan_inputs.Examples(config.task, "train_data")))
            side = int(_PART_IN_TILES * _tile_for_parts(config, model))
            middle = windows.around([x / 2 for x in image.size], (side, side), image.size)
            return tf.constant(image.read(middle)[None]), tf.constant(label[None])
    replicas = tf.distribute.InputContext(num_replicas_in_sync=max(config.runtime.num_gpus, 1))
    pipeline = inputs.Pipeline(task, "train_data")
    dataset = pipeline.build(replicas)
    pipeline.check_first_records()
    return next(iter(dataset))


def _tile_for_parts(config: config_definitions.ExperimentConfig, model: Any) -> int:
    backbone = backbones.find(config)
    small = int(_TILE_IN_SMALLEST_TILES * backbone.smallest_tile(model))
    return min(backbone.tile_size or small, small)


def _choose_part(
    config: config_definitions.ExperimentConfig, model: Any, batch: Any
) -> tuple[int, int, int] | None:
    """Returns `Comparison.part`: small enough to be stored, and still cut into several tiles."""
    backbone = backbones.find(config)
    if not (backbone.tile_size and kinds.classifies(config.task)):
        return None
    tile, whole = _tile_for_parts(config, model), list(batch[0].shape[1:3])
    height, width = (min(side, int(_PART_IN_TILES * tile)) for side in whole)
    is_all = [height, width] == whole and not config.task.model.scans
    return None if is_all else (height, width, tile)


def _build_step(config: config_definitions.ExperimentConfig) -> TrainStep:
    """Builds a step without dropout, which would vary, or the L2 term, which hides errors."""
    model = same_draws.zero_drop_rates(config.task.model.as_dict())
    if config.task.model.get("kernel_initializer") == "zeros":
        # Such a head passes no gradient back at first, so there would be nothing to compare.
        model["kernel_initializer"] = "random_uniform"
    task = {"model": model, "losses": {"l2_weight_decay": 0.0}}
    trainer = {"optimizer_config": {"ema": None}}
    runtime = {"loss_scale": _LOSS_SCALE}
    return TrainStep.build(config.replace(task=task, trainer=trainer, runtime=runtime))


def _measure_step(
    config: config_definitions.ExperimentConfig,
    weights: list[np.ndarray],
    batch: Any,
    proposals: same_draws.Proposals | None,
) -> tuple[np.ndarray, int]:
    """Returns the gradients of the task's own train step as one vector, and the step's peak."""
    step, runtime = _build_step(config), config.runtime

    @tf.function(jit_compile=runtime.enable_xla)
    def gradients(batch: Any) -> list[tf.Tensor]:
        return [gradient for gradient, _ in step.gradients(batch)[1]]

    def scan(batch: Any) -> list[tf.Tensor]:
        scans = scan_step.ScanStep(step, scan_step.settings_for(config, step.model))
        image = reading.View(Decoded(Image.fromarray(batch[0][0].numpy())))
        scans.add([scan_inputs.Example(image, batch[1][0].numpy())], 1)
        return scans.take()

    is_scan = config.task.model.get("scans") and step.model.backbone.tile_size
    try:
        step.model.set_weights(weights)
        devices.reset_peak(runtime)
        with same_draws.fixed_sampling(step.model, proposals):
            found = (scan if is_scan else gradients)(batch)
            vector = np.concatenate([np.ravel(each) for each in found], dtype=np.float64)
        peak = devices.peak_bytes(runtime)
    finally:
        step.release()
    if not np.isfinite(vector).all():
        raise InputError(
            "The gradients are not finite. Check the data, and try without "
            "runtime.mixed_precision_dtype. With `exact` under XLA, a stream may be out of range."
        )
    return vector, peak
