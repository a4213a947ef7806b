"""What differs between classification, RetinaNet, Mask R-CNN and segmentation, in one table."""

import dataclasses
from collections.abc import Callable, Container, Iterable
from typing import Any

from official.vision import configs
from official.vision.ops import preprocess_ops

from official_revnet.garden.tasks import (
    classification_rules,
    dense_rules,
    large_images,
    small_images,
)
from official_revnet.labels import label_kinds
from official_revnet.labels.base import LabelKind
from official_revnet.labels.interface import Interface
from official_revnet.scoring import coco_scores


@dataclasses.dataclass(frozen=True)
class Kind:
    """One kind of task.

    Attributes:
      config: The class of its `task:` block.
      model_key: A key of `task.model` that no kind before it in `KINDS` has.
      experiment: The one under which `revnet import` files such a run.
      labels: What it learns from and predicts.
      serving: From the `task:` block, the fields of its `Interface` that it sets.
      settle: Changes defaults in the `task:` block to suit the dotted keys that the user gave.
      conflicts: Yields the keys of each problem in the `task:` block, and its message.
      forgets_first_batch: Whether its evaluation resets the metrics after scoring one batch.
    """

    config: type
    model_key: str
    experiment: str
    labels: LabelKind
    serving: Callable[[Any], dict[str, Any]]
    has_tflite: bool = False
    has_onnx: bool = True
    settle: Callable[[Any, Container[str]], None] = lambda task, given: None
    conflicts: Callable[[Any], Iterable[tuple[list[str], str]]] = lambda task: ()
    forgets_first_batch: bool = False


def _photos(task: Any) -> dict[str, Any]:
    data = task.validation_data
    crop = data.center_crop_fraction if data.aug_crop else None
    return {
        "crop_fraction": crop,
        "resize_method": data.tf_resize_method,
        "tile_size": large_images.tile_size_of(task.model),
        "pads": large_images.keeps_size(task.model),
        "input_size": [1, 1, 3] if task.model.scans else list(task.model.input_size),
        "top_k": task.evaluation.top_k,
        "has_several_labels": task.train_data.is_multilabel,
    }


def _small_images(task: Any) -> dict[str, Any]:
    data = task.validation_data
    mean = [0.0] if task.subtract_mean_image else [*data.mean]
    return {"mean": mean, "stddev": [*data.stddev], "top_k": task.evaluation.top_k}


def _retinanet(task: Any) -> dict[str, Any]:
    return {
        "keeps_aspect": task.train_data.parser.keep_aspect_ratio,
        "normalized_boxes": task.export_config.output_normalized_coordinates,
    }


def _segmentation(task: Any) -> dict[str, Any]:
    feature = task.train_data.image_feature
    return {
        "input_size": [*task.validation_data.output_size, feature.num_channels],
        "mean": list(feature.mean),
        "stddev": list(feature.stddev),
        "keeps_aspect": task.train_data.preserve_aspect_ratio,
        "ignored_label": task.losses.ignore_label,
        "rescaled_logits": task.export_config.rescale_output,
    }


_CLASSIFICATION: dict[str, Any] = {
    "labels": label_kinds.CLASSES,
    "has_tflite": True,
    "settle": classification_rules.settle,
    "conflicts": classification_rules.conflicts,
}
# fmt: off
KINDS = (
    Kind(configs.maskrcnn.MaskRCNNTask, "rpn_head", "maskrcnn_revnetfpn_coco",
         label_kinds.BOXES, lambda task: {"keeps_aspect": True}, has_onnx=False,
         conflicts=dense_rules.tile_conflicts),
    Kind(configs.retinanet.RetinaNetTask, "anchor", "retinanet_revnetfpn_coco",
         label_kinds.BOXES, _retinanet, has_tflite=True,
         conflicts=dense_rules.tile_conflicts),
    Kind(configs.semantic_segmentation.SemanticSegmentationTask, "decoder", "seg_revnet_pascal",
         label_kinds.CLASS_MAPS, _segmentation, forgets_first_batch=True,
         conflicts=dense_rules.segmenter_conflicts),
    Kind(small_images.TaskConfig, "add_head_activation", "revnet_digits",
         serving=_small_images, **_CLASSIFICATION),
    Kind(configs.image_classification.ImageClassificationTask, "add_head_batch_norm",
         "revnet_imagenet", serving=_photos, **_CLASSIFICATION),
)
# fmt: on


def find(task_config: Any) -> Kind | None:
    """Finds a task's kind. Model Garden's others, such as video, have none and only train."""
    return next((kind for kind in KINDS if isinstance(task_config, kind.config)), None)


def classifies(task_config: Any) -> bool:
    return bool((kind := find(task_config)) and kind.labels is label_kinds.CLASSES)


def detects(task_config: Any) -> bool:
    return bool((kind := find(task_config)) and kind.labels is label_kinds.BOXES)


def interface_of(task_config: Any) -> Interface:
    """Returns what a `task:` block of a known kind says of its model. The classes are numbered."""
    kind, model = find(task_config), task_config.model
    assert kind
    usual: dict[str, Any] = {
        "class_names": [str(label) for label in range(model.num_classes)],
        "input_size": list(model.input_size),
        "mean": list(preprocess_ops.MEAN_RGB),
        "stddev": list(preprocess_ops.STDDEV_RGB),
        "boxes_scored": coco_scores.chosen_limit(task_config),
        "tile_size": task_config.get("tile_size"),
    }
    return Interface(kind=kind.labels.model, **usual | kind.serving(task_config))
