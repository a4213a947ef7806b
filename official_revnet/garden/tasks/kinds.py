"""What differs between classification, RetinaNet, Mask R-CNN and segmentation, in one table."""

import dataclasses
from collections.abc import Callable, Container, Iterable
from typing import Any

from official.vision import configs

from official_revnet.garden.config import dense_rules
from official_revnet.garden.tasks import classification_rules, large_images, small_images

CLASSIFIER, DETECTOR, SEGMENTER = "classifier", "detector", "segmenter"
SCORES = {CLASSIFIER: "accuracy", DETECTOR: "AP", SEGMENTER: "mean_iou"}


@dataclasses.dataclass(frozen=True)
class Kind:
    """One kind of task.

    Attributes:
      config: The class of its `task:` block.
      model_key: A key of `task.model` that no kind before it in `KINDS` has.
      experiment: The one under which `revnet import` files such a run.
      output: What its predictions are.
      serving: From the `task:` block, the fields of an export's `Interface` that it sets.
      settle: Changes defaults in the `task:` block to suit the dotted keys that the user gave.
      conflicts: Yields the keys of each problem in the `task:` block, and its message.
      forgets_first_batch: Whether its evaluation resets the metrics after scoring one batch.
    """

    config: type
    model_key: str
    experiment: str
    output: str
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
        "pads": task.model.pad_to_input_size,
    }


def _small_images(task: Any) -> dict[str, Any]:
    data = task.validation_data
    return {"mean": [0.0] if task.subtract_mean_image else [*data.mean], "stddev": [*data.stddev]}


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
        "rescaled_logits": task.export_config.rescale_output,
    }


_CLASSIFICATION: dict[str, Any] = {
    "output": CLASSIFIER,
    "has_tflite": True,
    "settle": classification_rules.settle,
    "conflicts": classification_rules.conflicts,
}
# fmt: off
KINDS = (
    Kind(configs.maskrcnn.MaskRCNNTask, "rpn_head", "maskrcnn_revnetfpn_coco",
         DETECTOR, lambda task: {"keeps_aspect": True}, has_onnx=False,
         conflicts=dense_rules.tile_conflicts),
    Kind(configs.retinanet.RetinaNetTask, "anchor", "retinanet_revnetfpn_coco",
         DETECTOR, _retinanet, has_tflite=True, conflicts=dense_rules.tile_conflicts),
    Kind(configs.semantic_segmentation.SemanticSegmentationTask, "decoder", "seg_revnet_pascal",
         SEGMENTER, _segmentation, forgets_first_batch=True,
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
