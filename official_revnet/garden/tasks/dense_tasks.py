"""Model Garden's detection and segmentation tasks, with the pyramid and heads recomputed.

Once the backbone keeps little, they would set the peak. Their weights and checkpoints are stock.
They are scored as `revnet evaluate` scores them. With `tile_size`, all are scored on tiles
of that many of the image's pixels, and a trained model predicts in the same way.
"""

import dataclasses
from typing import Any

import tensorflow as tf
import tf_keras
from official.core import base_task, task_factory
from official.vision import configs, tasks

from official_revnet.garden.tasks import (
    dense_rules,
    detection_limits,
    lean_heads,
    level_losses,
    validation,
)
from official_revnet.garden.tasks import tiled_validation as tiled


@dataclasses.dataclass
class RetinaNetConfig(configs.retinanet.RetinaNetTask):
    recompute_heads: bool = True
    tile_size: int | None = None


@dataclasses.dataclass
class MaskRCNNConfig(configs.maskrcnn.MaskRCNNTask):
    recompute_heads: bool = True
    tile_size: int | None = None


@dataclasses.dataclass
class SegmentationConfig(configs.semantic_segmentation.SemanticSegmentationTask):
    recompute_heads: bool = True
    tile_size: int | None = None


class _RecomputedHeads:
    task_config: Any

    def build_model(self) -> tf_keras.Model:
        model = super().build_model()  # type: ignore[misc]
        if self.task_config.recompute_heads:
            lean_heads.apply_to(model)
        return model


class _ScoredInTiles(base_task.Task):
    """Replaces the stock validation, if the task has a `tile_size`."""

    def build_inputs(self, params: Any, input_context: Any = None, **kwargs: Any) -> Any:
        if self.task_config.tile_size and not params.is_training:
            return tiled.Tiles(self.task_config).read(params, input_context)
        return super().build_inputs(params, input_context, **kwargs)

    def build_metrics(self, training: bool = True) -> list[Any]:
        is_tiled = self.task_config.tile_size and not training
        return [] if is_tiled else super().build_metrics(training)

    def validation_step(self, inputs: Any, model: tf_keras.Model, metrics: Any = None) -> Any:
        if not self.task_config.tile_size:
            return super().validation_step(inputs, model, metrics)
        return {self.loss: 0, "tiles": tiled.Tiles(self.task_config).run(inputs, model)}

    def aggregate_logs(self, state: Any = None, step_outputs: Any = None) -> Any:
        if not self.task_config.tile_size:
            return super().aggregate_logs(state, step_outputs)
        scores = state if isinstance(state, tiled.Scores) else tiled.Scores(self.task_config)
        scores.add(step_outputs["tiles"])
        return scores

    def reduce_aggregated_logs(self, aggregated_logs: Any, global_step: Any = None) -> Any:
        if not self.task_config.tile_size:
            return super().reduce_aggregated_logs(aggregated_logs, global_step)
        return aggregated_logs.result()


class _OwnScoring:
    def build_metrics(self, training: bool = True) -> list[Any]:
        metrics = super().build_metrics(training)  # type: ignore[misc]
        validation.use_own_scorer(self)
        return metrics


class _Detector(_RecomputedHeads, _OwnScoring, _ScoredInTiles):
    def __init__(self, params: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(detection_limits.fit_to_detections(params), *args, **kwargs)


@task_factory.register_task_cls(RetinaNetConfig)
class RetinaNetTask(_Detector, tasks.RetinaNetTask):
    def build_losses(self, outputs: Any, labels: Any, aux_losses: Any = None) -> tuple:
        config = self.task_config
        if not config.recompute_heads or config.model.head.attribute_heads:
            return super().build_losses(outputs, labels, aux_losses)
        dtype = tf_keras.mixed_precision.global_policy().compute_dtype
        total, *parts = level_losses.summed(super().build_losses, outputs, labels, dtype)
        return total + config.losses.loss_weight * tf.reduce_sum(aux_losses or 0.0), *parts


@task_factory.register_task_cls(MaskRCNNConfig)
class MaskRCNNTask(_Detector, tasks.MaskRCNNTask):
    pass


@task_factory.register_task_cls(SegmentationConfig)
class SegmentationTask(
    _RecomputedHeads, _OwnScoring, _ScoredInTiles, tasks.SemanticSegmentationTask
):
    def __init__(self, params: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(dense_rules.with_free_input(params), *args, **kwargs)
