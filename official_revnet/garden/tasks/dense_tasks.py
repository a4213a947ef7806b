"""Model Garden's detection and segmentation tasks, with the pyramid and heads recomputed.

Once the backbone keeps little, they would set the peak. Their weights and checkpoints are stock.
The detectors are scored as `revnet evaluate` scores them.
"""

import dataclasses
from typing import Any

import tensorflow as tf
import tf_keras
from official.core import task_factory
from official.vision import configs, tasks

from official_revnet.garden.scoring import limits, validation
from official_revnet.garden.tasks import lean_heads, level_losses


@dataclasses.dataclass
class RetinaNetConfig(configs.retinanet.RetinaNetTask):
    recompute_heads: bool = True


@dataclasses.dataclass
class MaskRCNNConfig(configs.maskrcnn.MaskRCNNTask):
    recompute_heads: bool = True


@dataclasses.dataclass
class SegmentationConfig(configs.semantic_segmentation.SemanticSegmentationTask):
    recompute_heads: bool = True


class _RecomputedHeads:
    task_config: Any

    def build_model(self) -> tf_keras.Model:
        model = super().build_model()  # type: ignore[misc]
        if self.task_config.recompute_heads:
            lean_heads.apply_to(model)
        return model


class _OwnScoring:
    def __init__(self, params: Any, *args: Any, **kwargs: Any) -> None:
        fitted = limits.fit_to_detections(params)
        super().__init__(fitted, *args, **kwargs)  # type: ignore[call-arg]

    def build_metrics(self, training: bool = True) -> list[Any]:
        metrics = super().build_metrics(training)  # type: ignore[misc]
        validation.use_own_scorer(self)
        return metrics


@task_factory.register_task_cls(RetinaNetConfig)
class RetinaNetTask(_RecomputedHeads, _OwnScoring, tasks.RetinaNetTask):
    def build_losses(self, outputs: Any, labels: Any, aux_losses: Any = None) -> tuple:
        config = self.task_config
        if not config.recompute_heads or config.model.head.attribute_heads:
            return super().build_losses(outputs, labels, aux_losses)
        dtype = tf_keras.mixed_precision.global_policy().compute_dtype
        total, *parts = level_losses.summed(super().build_losses, outputs, labels, dtype)
        return total + config.losses.loss_weight * tf.reduce_sum(aux_losses or 0.0), *parts


@task_factory.register_task_cls(MaskRCNNConfig)
class MaskRCNNTask(_RecomputedHeads, _OwnScoring, tasks.MaskRCNNTask):
    pass


@task_factory.register_task_cls(SegmentationConfig)
class SegmentationTask(_RecomputedHeads, tasks.SemanticSegmentationTask):
    pass
