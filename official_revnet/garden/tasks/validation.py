"""Has a stock task score its validation data as `revnet evaluate` does.

Model Garden's evaluator differs: it counts 100 boxes an image, leaves boxes unclipped where they
reach into the padding, and sorts a Mask R-CNN's boxes into sizes by their masks. Its mean IoU
counts a class that no pixel has as 0.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from official.vision.evaluation import coco_evaluator
from pycocotools.coco import COCO

from official_revnet.errors import InputError
from official_revnet.garden import garden_internals
from official_revnet.garden.tasks import kinds
from official_revnet.labels import detector_outputs
from official_revnet.labels.boxes import AREA_SCALE
from official_revnet.scoring import coco_scores, pixel_scores
from official_revnet.scoring.coco_scores import TrueObject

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
    """Replaces the scorer that a task's `build_metrics` made, if it made one."""
    stock, config = getattr(task, "coco_metric", None), task.task_config
    if not kinds.find(config):  # Tasks of other kinds may score more.
        return
    if type(stock) is coco_evaluator.COCOEvaluator:
        task.coco_metric = Evaluator(
            garden_internals.annotations_of(stock),
            bool(config.get("per_category_metrics")),
            coco_scores.chosen_limit(config),
        )
    if getattr(task, "iou_metric", None):
        task.reduce_aggregated_logs = functools.partial(_with_own_mean_iou, task)


def as_logs(scores: Mapping[str, float], config: Any) -> dict[str, float]:
    """Leaves out each class's IoU, unless the `task:` block asks for those."""
    has_ious = (config.get("evaluation") or {}).get("report_per_class_iou")
    return {name: x for name, x in scores.items() if has_ious or not name.startswith("iou/")}


def by_category(
    by_label: Mapping[int, Mapping[str, float]], titles: Mapping[int, Any] | None = None
) -> dict[str, float]:
    """Names each class's COCO scores as Model Garden does. By default, those with an object."""
    titles = titles or {label: label for label, scores in by_label.items() if scores["AP"] >= 0}
    present = {name for scores in by_label.values() for name in scores}
    return {
        f"{start}{key}/{title}": by_label.get(label, {}).get(prefix + name, -1.0)
        for prefix, start in (("", ""), ("mask_", "mask "))
        for name, key in _BY_CATEGORY.items()
        for label, title in titles.items()
        if prefix + name in present
    }


def carrying_area_scale(decode: Step, parse: Step) -> tuple[Step, Step]:
    """Makes a detector's decoder and parser pass on how far `prepare` scaled each image down."""

    def decode_with_scale(record: Any) -> Any:
        feature = {AREA_SCALE: tf.io.FixedLenFeature((), tf.float32, 1.0)}
        return {**decode(record), **tf.io.parse_single_example(record, feature)}

    def parse_with_scale(example: Any) -> Any:
        image, labels = parse(example)
        if "groundtruths" in labels:
            labels["groundtruths"][AREA_SCALE] = example[AREA_SCALE]
        return image, labels

    return decode_with_scale, parse_with_scale


class Evaluator:
    """Takes the place of Model Garden's `COCOEvaluator`.

    Args:
      annotations: The truth, if it comes from a file. Otherwise it comes with each batch.
      names_classes: Whether to give the scores of each class too.
      limit: As for `CocoScores`.
    """

    name = "coco_metric"

    def __init__(self, annotations: COCO | None, names_classes: bool, limit: int | None) -> None:
        self._annotations, self._names_classes, self._limit = annotations, names_classes, limit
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
            given = detector_outputs.read(outputs, (width, height))
            self.scores.add(
                objects,
                given.found,
                model_limit=given.limit,
                with_masks=with_masks,
                area_scale=float(truth.get(AREA_SCALE, 1.0)),
                objects_left_out=left_out,
            )

    def result(self) -> dict[str, float]:
        """Returns the scores of all batches so far, and starts afresh."""
        threshold = self.scores.fit_threshold()
        logs, by_label = self.scores.summarize()
        logs["threshold"] = threshold
        self.reset_states()
        categories = self._annotations.cats if self._annotations is not None else {}
        titles = {key: each.get("name", key) for key, each in categories.items()}
        return logs | by_category(by_label, titles) if self._names_classes else logs


def split_by_image(batch: Mapping[str, Any]) -> list[dict[str, np.ndarray]]:
    """Returns each image's values. A batch's are tensors, or tuples of the replicas' tensors."""
    arrays = {
        name: np.concatenate([_to_numpy(part) for part in tf.nest.flatten(value)])
        for name, value in batch.items()
        if name not in ("attributes", "masks")
    }
    return [dict(zip(arrays, row, strict=True)) for row in zip(*arrays.values(), strict=True)]


def _with_own_mean_iou(task: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
    logs = type(task).reduce_aggregated_logs(task, *args, **kwargs)
    matrix = task.iou_metric.total_cm.numpy()
    counts = {(true, guess): matrix[true, guess] for true, guess in np.argwhere(matrix).tolist()}
    return logs | as_logs(pixel_scores.summarize(counts, len(matrix)), task.task_config)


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
