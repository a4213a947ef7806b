"""Model Garden's detection and segmentation tasks, with the pyramid and heads recomputed.

Once the backbone keeps little, they would set the peak. Their weights and checkpoints are stock.
"""

import dataclasses
from typing import Any

import tensorflow as tf
import tf_keras
from official.core import task_factory
from official.vision import configs, tasks

from official_revnet.reversible.recompute_grad import recompute_grad

_PARTS = ("decoder", "head", "rpn_head", "detection_head", "mask_head")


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
            parts = tf.nest.flatten([model.checkpoint_items.get(name) for name in _PARTS])
            for part in filter(None, parts):
                # Wrapping the layer itself would move its weights in checkpoints.
                part.call = recompute_grad(part.call)
        return model


@task_factory.register_task_cls(RetinaNetConfig)
class RetinaNetTask(_RecomputedHeads, tasks.RetinaNetTask):
    pass


@task_factory.register_task_cls(MaskRCNNConfig)
class MaskRCNNTask(_RecomputedHeads, tasks.MaskRCNNTask):
    pass


@task_factory.register_task_cls(SegmentationConfig)
class SegmentationTask(_RecomputedHeads, tasks.SemanticSegmentationTask):
    pass
