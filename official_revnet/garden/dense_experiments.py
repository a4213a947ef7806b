"""Model Garden's detection and segmentation experiments, on RevNet-56 and from scratch."""

from official.core import config_definitions
from official.vision.configs import maskrcnn, retinanet, semantic_segmentation

Experiment = config_definitions.ExperimentConfig


def retinanet_revnetfpn_coco() -> Experiment:
    return _on_revnet(retinanet.retinanet_resnetfpn_coco())


def maskrcnn_revnetfpn_coco() -> Experiment:
    return _on_revnet(maskrcnn.maskrcnn_resnetfpn_coco())


def seg_revnet_pascal() -> Experiment:
    """DeepLabv3."""
    config = _on_revnet(semantic_segmentation.seg_deeplabv3_pascal())
    config.task.model.backbone.revnet.output_stride = 16
    return config


def _on_revnet(config: Experiment) -> Experiment:
    config.runtime.mixed_precision_dtype = None
    config.task.override(
        {
            "init_checkpoint": None,
            "model": {"backbone": {"type": "revnet", "revnet": {"layout": "paper"}}},
            "train_data": {"dtype": "float32"},
            "validation_data": {"dtype": "float32", "drop_remainder": False},
        }
    )
    config.trainer.validation_steps = -1
    return config
