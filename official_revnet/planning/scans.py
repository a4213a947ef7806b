"""Plans a classifier that scans. A device then holds one window or one crop, whatever the batch."""

import dataclasses
import math
from typing import Any

import tensorflow as tf
from official.core.config_definitions import ExperimentConfig

from official_revnet.garden.fields import trainer_fields
from official_revnet.garden.step import TrainStep
from official_revnet.modeling import place_head
from official_revnet.reversible.replay import passes
from official_revnet.scanning.cutting import Cutter


def as_one_window(config: ExperimentConfig, replicas: int) -> ExperimentConfig:
    """Returns a scanning config for one window on each device, and any other as it is."""
    model = config.task.model
    if not model.get("scans"):
        return config
    size = [min(side, model.backbone.revnet.tile_size) for side in model.input_size[:2]]
    batch = {"global_batch_size": replicas}
    task = {"model": {"input_size": [*size, 3]}, "train_data": batch, "validation_data": batch}
    config = config.replace(task=task)
    return config.replace(
        trainer={"accumulation_steps": 1} if trainer_fields.can_accumulate(config) else {}
    )


def build_step(config: ExperimentConfig) -> TrainStep:
    """Returns a step that can be traced, and that takes the memory which the config's own does."""
    if not config.task.model.get("scans"):
        return TrainStep.build(config)
    in_graph: dict[str, Any] = {"scans": False, "pad_to_input_size": True, "averages_padding": True}
    # Until the first scan has chosen the pool, there must be room for the more demanding.
    in_graph |= {"pooling": place_head.AVERAGE} if config.task.model.may_average else {}
    step = _WindowThenCrop.build(config.replace(task={"model": in_graph}))
    step.model.input_spec = None  # It is to take the crop too.
    return step


@dataclasses.dataclass
class _WindowThenCrop(TrainStep):
    """Runs a window forward, and then trains on the largest piece that a scan could learn from."""

    def __call__(self, batch: Any) -> tf.Tensor:
        pixels, labels = batch
        head, side = self.model.head(), max(pixels.shape[1:3])
        if count := place_head.PLACES_POOLED.get(head.pooling):
            # A window is taken in place of crops only if it is smaller than they are together.
            cutter = Cutter(self.model.tiling().last_margins, self.model.backbone.tile_size)
            side = math.ceil(math.sqrt(count * head.width) * cutter.crop_side)
        with passes.forward_only():
            scanned = self.model(pixels, training=False)
        with tf.control_dependencies([scanned]):
            piece = tf.identity(pixels)[:, :side, :side]
        return super().__call__((piece, labels))
