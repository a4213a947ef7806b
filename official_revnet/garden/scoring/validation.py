"""Has a detection task score its validation data as `revnet evaluate` does.

Model Garden's evaluator differs: it counts 100 boxes an image, leaves boxes unclipped where they
reach into the padding, and sorts a Mask R-CNN's boxes into sizes by their masks.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from official.vision.evaluation import coco_evaluator
from pycocotools.coco import COCO

from official_revnet.errors import InputError
from official_revnet.garden import garden_internals
from official_revnet.garden.scoring import coco_scores, detections
from official_revnet.garden.scoring.coco_scores import TrueObject
from official_revnet.garden.tasks import kinds

_AREA_SCALE = "image/area_scale"
# Model Garden's names for the scores of each class.
_BY_CATEGORY = {
    "AP": "Precision mAP ByCategory",
    "AP50": "Precision mAP ByCategory@50IoU",
    "AP75": "Precision mAP ByCategory@75IoU",
    "APs": "Precision mAP ByCategory (small)",
    "APm": "Precision mAP ByCategory (medium)",
    "APl": "Precision mAP ByCategory (large)",
    "ARmax1": "Recall AR@1 ByCategory",
    "ARmax10": "Recall AR@10 ByCategory",
    "ARmax100": "Recall AR@100 ByCategory",
    "ARs": "Recall AR (small) ByCategory",
    "ARm": "Recall AR (medium) ByCategory",
    "ARl": "Recall AR (large) ByCategory",
}

Step = Callable[[Any], Any]


def use_own_scorer(task: Any) -> None:
    """Replaces the `COCOEvaluator` that a task's `build_metrics` made, if it made one."""
    stock, config = getattr(task, "coco_metric", None), task.task_config
    # Tasks of other kinds, and subclasses, may score more than boxes and masks.
    if type(stock) is coco_evaluator.COCOEvaluator and kinds.find(config):
        task.coco_metric = Evaluator(
            garden_internals.annotations_of(stock),
            bool(config.get("per_category_metrics")),
            coco_scores.chosen_limit(config),
        )


def carrying_area_scale(decode: Step, parse: Step) -> tuple[Step, Step]:
    """Makes a detector's decoder and parser pass on how far `prepare` scaled each image down."""

    def decode_with_scale(record: Any) -> Any:
        feature = {_AREA_SCALE: tf.io.FixedLenFeature((), tf.float32, 1.0)}
        return {**decode(record), **tf.io.parse_single_example(record, feature)}

    def parse_with_scale(example: Any) -> Any:
        image, labels = parse(example)
        if "groundtruths" in labels:
            labels["groundtruths"][_AREA_SCALE] = example[_AREA_SCALE]
        return image, labels

    return decode_with_scale, parse_with_scale


class Evaluator:
    """Takes the place of Model Garden's `COCOEvaluator`.

    Args:
      annotations: The truth, if it comes from a file. Otherwise it comes with each batch.
      by_category: Whether to give the scores of each class too.
      limit: As for `CocoScores`.
    """

    name = "coco_metric"

    def __init__(self, annotations: COCO | None, by_category: bool, limit: int | None) -> None:
        self._annotations, self._by_category, self._limit = annotations, by_category, limit
        self.reset_states()

    def reset_states(self) -> None:
        self.scores = coco_scores.CocoScores(self._limit)

    def update_state(self, groundtruths: Mapping[str, Any], predictions: Mapping[str, Any]) -> None:
        """Scores one batch."""
        for truth, outputs in zip(
            split_by_image(groundtruths), split_by_image(predictions), strict=True
        ):
            height, width = outputs["image_info"][0].astype(int).tolist()
            with_masks = "detection_masks" in outputs and self._annotations is not None
            if self._annotations is None:
                objects = _objects_in_labels(truth)
                left_out = truth["num_detections"].item() - len(objects)
            else:
                image_id = int(outputs["source_id"])
                objects, left_out = _objects_in_file(self._annotations, image_id, with_masks), 0
            given = detections.read(outputs, (width, height))
            self.scores.add(
                objects,
                given.found,
                model_limit=given.limit,
                with_masks=with_masks,
                area_scale=float(truth.get(_AREA_SCALE, 1.0)),
                objects_left_out=left_out,
            )

    def result(self) -> dict[str, float]:
        """Returns the scores of all batches so far, and starts afresh."""
        logs, by_label = self.scores.summarize()
        self.reset_states()
        if not self._by_category:
            return logs
        labels = {label: label for label, scores in by_label.items() if scores["AP"] >= 0}
        if self._annotations is not None:
            labels = {key: each.get("name", key) for key, each in self._annotations.cats.items()}
        for prefix, title in (("", ""), ("mask_", "mask ")):
            for name, key in _BY_CATEGORY.items():
                if prefix + name in logs:
                    logs |= {
                        f"{title}{key}/{shown}": by_label.get(label, {}).get(prefix + name, -1.0)
                        for label, shown in labels.items()
                    }
        return logs


def split_by_image(batch: Mapping[str, Any]) -> list[dict[str, np.ndarray]]:
    """Returns each image's values. A batch's are tensors, or tuples of the replicas' tensors."""
    arrays = {
        name: np.concatenate([_to_numpy(part) for part in tf.nest.flatten(value)])
        for name, value in batch.items()
        if name not in ("attributes", "masks")
    }
    return [dict(zip(arrays, row, strict=True)) for row in zip(*arrays.values(), strict=True)]


def _to_numpy(tensor: tf.Tensor) -> np.ndarray:
    return (tf.cast(tensor, tf.float32) if tensor.dtype.is_floating else tensor).numpy()


def _objects_in_labels(truth: Mapping[str, np.ndarray]) -> list[TrueObject]:
    count = truth["num_detections"].item()
    columns = (truth[name][:count].tolist() for name in ("classes", "boxes", "areas", "is_crowds"))
    return [
        TrueObject(int(label), (left, top, right, bottom), area, bool(is_crowd))
        for label, (top, left, bottom, right), area, is_crowd in zip(*columns, strict=True)
    ]


def _objects_in_file(annotations: COCO, image_id: int, with_masks: bool) -> list[TrueObject]:
    if image_id not in annotations.imgs:
        raise InputError(
            f"The validation image with the source_id {image_id} has no annotations. Give its "
            "task.annotation_file, or leave that empty and set task.validation_data.num_examples "
            "to the number of images."
        )
    objects = []
    for each in annotations.imgToAnns[image_id]:
        left, top, width, height = each["bbox"]
        box, is_crowd = (left, top, left + width, top + height), bool(each.get("iscrowd"))
        runs = annotations.annToRLE(each) if with_masks else None
        objects.append(TrueObject(each["category_id"], box, each["area"], is_crowd, runs))
    return objects
