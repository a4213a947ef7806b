"""Model Garden's detection and segmentation recipes, on RevNet-56 and from scratch."""

import dataclasses

from official.core.config_definitions import ExperimentConfig
from official.vision.configs import maskrcnn, retinanet, semantic_segmentation

from official_revnet.garden.tasks import dense_tasks


def retinanet_revnetfpn_coco() -> ExperimentConfig:
    return _on_revnet(retinanet.retinanet_resnetfpn_coco(), dense_tasks.RetinaNetConfig)


def maskrcnn_revnetfpn_coco() -> ExperimentConfig:
    return _on_revnet(maskrcnn.maskrcnn_resnetfpn_coco(), dense_tasks.MaskRCNNConfig)


def seg_revnet_pascal() -> ExperimentConfig:
    """Returns the experiment of DeepLabv3 on a RevNet."""
    stock = semantic_segmentation.seg_deeplabv3_pascal()
    config = _on_revnet(stock, dense_tasks.SegmentationConfig)
    config.task.model.backbone.revnet.output_stride = 16
    config.task.train_data.input_path = "pascal/train*"
    config.task.validation_data.input_path = "pascal/val*"
    # The stock 0.9997 suits statistics that come from a checkpoint.
    config.task.model.norm_activation.norm_momentum = 0.99
    return config


def _on_revnet(config: ExperimentConfig, task_class: type) -> ExperimentConfig:
    fields = dataclasses.fields(config.task)
    config.task = task_class(**{each.name: getattr(config.task, each.name) for each in fields})
    config.runtime.override({"mixed_precision_dtype": None, "enable_xla": False})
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
