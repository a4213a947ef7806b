"""Settings of Model Garden's classification task that work only together with others."""

from collections.abc import Container, Iterator
from typing import Any

from official_revnet.garden.tasks import large_images
from official_revnet.scoring import class_scores

_MIXUP = "task.train_data.mixup_and_cutmix"
_ONE_HOT, _SOFT_LABELS = "task.losses.one_hot", "task.losses.soft_labels"
_PAD = "task.model.pad_to_input_size"
_SPLITS = ("train_data", "validation_data")
_PER_CLASS = "task.evaluation.report_per_class_precision_and_recall"
ONLY_OURS_SCANS = (
    "task.model.scans needs `revnet train`, and a CPU or GPUs. Elsewhere, set pad_to_input_size in "
    "place of scans, fits_head, may_average and turns_images."
)


def settle(task: Any, given: Container[str]) -> None:
    """Sets what padding, mixup and the per-class metrics need, where the user has not set it."""
    for split in _SPLITS:
        if large_images.keeps_size(task.model) and f"task.{split}.aug_crop" not in given:
            task.get(split).aug_crop = False
    mixup, losses = task.train_data.mixup_and_cutmix, task.losses
    if mixup and not task.train_data.is_multilabel:
        if _ONE_HOT not in given:
            losses.one_hot = False
        if _SOFT_LABELS not in given and not losses.soft_labels:
            losses.soft_labels = True
            # The loss does not smooth soft labels, so mixup must.
            if "task.losses.label_smoothing" in given and f"{_MIXUP}.label_smoothing" not in given:
                mixup.label_smoothing = losses.label_smoothing
    evaluation = task.evaluation
    if evaluation.report_per_class_precision_and_recall and (
        not evaluation.precision_and_recall_thresholds
    ):
        # Every probability passes, so each image counts for its likeliest class.
        evaluation.precision_and_recall_thresholds = [0.0]
        task.model.output_softmax = True


def conflicts(task: Any) -> Iterator[tuple[list[str], str]]:
    """Yields the keys involved in each problem, and what to do about it."""
    losses, is_multilabel = task.losses, task.train_data.is_multilabel
    for split in _SPLITS:
        yield from padding_conflicts(task.model, split, task.get(split))
        if task.model.pad_to_input_size and task.get(split).aug_crop:
            key = f"task.{split}.aug_crop"
            yield [key, _PAD], f"{key} would crop the images that {_PAD} keeps whole. Remove it."
    model, weights = task.model, "task.model.class_weights"
    if model.class_weights and (
        len(model.class_weights) != model.num_classes or min(model.class_weights) < 0
    ):
        yield [weights], f"{weights} needs a weight from 0 for each of {model.num_classes} classes."
    if model.class_weights and losses.use_binary_cross_entropy and not is_multilabel:
        key = "task.losses.use_binary_cross_entropy"
        yield [key, weights], f"{key} cannot weight the classes. Remove it, or {weights}."
    if model.fits_threshold and not class_scores.has_threshold(model.num_classes, is_multilabel):
        key = "task.model.fits_threshold"
        yield [key], f"{key} is for two classes, or for several labels an image. Remove it."
    has_mixed_labels = losses.soft_labels and not losses.one_hot
    if task.train_data.mixup_and_cutmix and not (has_mixed_labels or is_multilabel):
        problem = f"{_MIXUP} needs {_ONE_HOT}: false and {_SOFT_LABELS}: true. Set them so."
        yield [_ONE_HOT, _SOFT_LABELS, _MIXUP], problem
    if task.validation_data.mixup_and_cutmix:
        key = "task.validation_data.mixup_and_cutmix"
        yield [key], f"{key} would blend the images that are scored. Move it to train_data."
    if task.evaluation.report_per_class_precision_and_recall and (
        is_multilabel or not (losses.one_hot or losses.soft_labels)
    ):
        problem = f"{_PER_CLASS} needs one label per image, and {_ONE_HOT}: true. Or turn it off."
        yield [_PER_CLASS], problem


def padding_conflicts(model: Any, split: str, data: Any) -> Iterator[tuple[list[str], str]]:
    """Yields the augmentations of one data block that padded images cannot have."""
    for name in large_images.STOCK_AUGMENTATIONS if model.pad_to_input_size else ():
        if data.get(name):
            key = f"task.{split}.{name}"
            yield [key, _PAD], f"{key} is only for images that are scaled. Remove it, or {_PAD}."
