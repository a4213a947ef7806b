"""Puts an experiment together: its network before the records are written, and the rest after."""

import copy
import math
from pathlib import Path

from official_revnet.data import examples, pieces
from official_revnet.data.census import Census
from official_revnet.data.recipes import crops, fine_tuning, networks, schedules, whole_images
from official_revnet.data.recipes.wishes import Config, Wishes
from official_revnet.data.survey import Survey
from official_revnet.errors import UsageError
from official_revnet.files import manifest
from official_revnet.files.size_limit import SizeLimit

INIT_FOLDER = "init"
# The experiment, its main metric, and how far its augmentation enlarges an image.
_BY_TASK = {
    examples.CLASSIFICATION: ("revnet_imagenet", "accuracy", 1.0),
    examples.DETECTION: ("retinanet_revnetfpn_coco", "AP", 1.2),
    examples.INSTANCE_SEGMENTATION: ("maskrcnn_revnetfpn_coco", "mask_AP", 1.25),
    examples.SEMANTIC_SEGMENTATION: ("seg_revnet_pascal", "mean_iou", 1.5),
}
_DETECTORS_LEAST_ZOOM = 0.8
# Below this many training images, a network smaller than RevNet-56 does as well.
_MANY_LABELLED_IMAGES, _MANY_ANNOTATED_IMAGES = 100_000, 5_000
# The records are shuffled already, so a small buffer will do.
_MOST_SHUFFLED, _MOST_SHUFFLED_BYTES = 1_000, 256 * 2**20
_TILES_NEED_WEIGHTS = (
    "A classifier with --tile_size needs frozen norms, and so trained weights. Add --pretrained. "
    "Or first train on small images, without --tile_size, and then prepare again with "
    "--init=MODEL_DIR."
)


class Recipe:
    """An experiment that fits the surveyed data.

    Attributes:
      crop_size: If a detector or a segmenter trains on crops, their side.
    """

    def __init__(self, task_name: str, data: Survey, wishes: Wishes) -> None:
        self._task_name, self._wishes = task_name, wishes
        self.experiment, self._main_metric, self._zoom = _BY_TASK[task_name]
        classifies, side = task_name == examples.CLASSIFICATION, wishes.image_size
        if wishes.tile_size and classifies and not wishes.fine_tunes:
            raise UsageError(_TILES_NEED_WEIGHTS)
        if wishes.tile_size and not classifies:
            data, side = crops.survey_tiles(data, wishes.tile_size), wishes.tile_size
        count = data.training_images
        is_large = count >= (_MANY_LABELLED_IMAGES if classifies else _MANY_ANNOTATED_IMAGES)
        if classifies:
            task = networks.classifier(data, is_large, side)
        elif task_name == examples.SEMANTIC_SEGMENTATION:
            task = networks.segmenter(data, is_large, side)
        else:
            task = networks.detector(data, is_large, side, task_name != examples.DETECTION)
        task["model"]["norm_activation"] = {"activation": "relu", "norm_momentum": 0.9}
        self._task = task
        self._schedule = schedules.from_scratch(
            classifies, is_large, count, math.prod(self._scaled_size)
        )
        if wishes.fine_tunes:
            self._schedule = fine_tuning.fit_for_fine_tuning(
                task_name, task, count, self._schedule.batch, wishes
            )
        if wishes.tile_size and classifies:
            self._schedule = whole_images.fit_for_tiles(task, data, wishes)
        elif wishes.tile_size:
            crops.fit_for_crops(task, self._augmentation(task))
            epochs = crops.count_epochs(self._schedule.epochs)
            self._schedule = self._schedule._replace(epochs=epochs)
        self.crop_size: int | None = task.get("tile_size")
        if wishes.no_mirror:
            self._augmentation(task)["aug_rand_hflip"] = False

    @property
    def backbone_options(self) -> Config:
        """The `revnet:` block."""
        return self._task["model"]["backbone"]["revnet"]

    def input_size(self, census: Census) -> list[int]:
        """Returns the network's height and width. With exact tiles, those hold every image."""
        return census.largest if self.backbone_options.get("tile_size") else self._scaled_size

    @property
    def _scaled_size(self) -> list[int]:
        return self._task["model"]["input_size"][:2]

    def describe_augmentation(self) -> str:
        """Returns a sentence or two on how training will vary the images."""
        settings = self._augmentation(copy.deepcopy(self._task))
        changes = []
        if self.crop_size:
            changes.append(
                f"moves each crop, scales it by {pieces.LEAST_ZOOM} to {pieces.MOST_ZOOM}"
            )
        elif self._task_name != examples.CLASSIFICATION:
            least = settings.get("aug_scale_min", _DETECTORS_LEAST_ZOOM)
            changes.append(f"scales each image by {least:g} to {self._zoom:g}")
        elif settings.get("aug_crop", True):
            changes.append(f"crops each image to {settings['crop_area_range'][0]:.0%} to 100%")
        if settings.get("aug_rand_hflip", True):
            return (
                f"Training {' and '.join([*changes, 'mirrors half of the images'])}. If left and "
                "right matter, prepare with --no_mirror."
            )
        return f"Training {' and '.join([*changes, 'does not mirror the images'])}."

    def _augmentation(self, task: Config) -> Config:
        """Returns the block of `task` that holds the augmentation's settings."""
        has_parser = self._task_name in (examples.DETECTION, examples.INSTANCE_SEGMENTATION)
        return task["train_data"].setdefault("parser", {}) if has_parser else task["train_data"]

    def size_limit(self) -> SizeLimit:
        """Returns the size from which training, at its closest zoom, need not enlarge an image."""
        if self._task_name != examples.CLASSIFICATION:
            height, width = (math.ceil(side * self._zoom) for side in self._scaled_size)
            return SizeLimit(height, width)
        # The smallest crop is a share of a photo's area, which is 4/3 of its shorter side squared.
        least_area = self._task["train_data"].get("crop_area_range", [1.0])[0]
        zoom = max(1 / networks.CENTRE_CROP, math.sqrt(0.75 / least_area))
        side = math.ceil(max(self._scaled_size) * zoom)
        return SizeLimit(side, side, covers=True)

    def config(self, census: Census, class_count: int, folder: Path) -> Config:
        """Returns the contents of `experiment.yaml`, for the counted records in `folder`."""
        task, count = copy.deepcopy(self._task), census.pieces or census.examples["train"]
        task["model"] = {"num_classes": class_count, **task["model"]}
        for key, split in (("train_data", "train"), ("validation_data", census.validation_split)):
            path = str(folder / manifest.records_pattern(split))
            task[key] = {"input_path": path, "global_batch_size": self._schedule.batch, **task[key]}
        fitting = _MOST_SHUFFLED_BYTES * census.records // census.bytes
        task["train_data"]["shuffle_buffer_size"] = max(min(count, _MOST_SHUFFLED, fitting), 1)
        if self._task_name == examples.CLASSIFICATION:
            task["evaluation"] = {"top_k": min(5, class_count)}
            task["model"]["input_size"] = [*self.input_size(census), 3]
            for key in ("train_data", "validation_data") if census.has_png else ():
                task[key]["decode_jpeg_only"] = False
        elif self._task_name != examples.SEMANTIC_SEGMENTATION:
            most = max(census.most_objects, 100)
            task["model"]["detection_generator"] = {"max_num_detections": most}
            if most > 100:  # Several candidates fall on each object, and all must get through.
                task["model"]["detection_generator"]["pre_nms_top_k"] = max(20 * most, 5000)
            if most > 100 and self._task_name == examples.INSTANCE_SEGMENTATION:
                proposals = task["model"].setdefault("roi_generator", {})
                usual = proposals.get("test_num_proposals", 1000)
                proposals |= {
                    "test_pre_nms_top_k": 10 * most,
                    "test_num_proposals": max(2 * most, usual),
                }
            for key in ("train_data", "validation_data"):
                task[key].setdefault("parser", {})["max_num_instances"] = most
        if self._task_name == examples.INSTANCE_SEGMENTATION:
            task["validation_data"]["num_examples"] = census.examples[census.validation_split]
        if origin := self._wishes.init:
            task["init_checkpoint"] = str(folder / INIT_FOLDER / origin.files[0].stem)
            task["init_checkpoint_modules"] = "backbone"
        trainer = schedules.trainer(self._schedule, count, self._main_metric)
        return {"task": task, "trainer": trainer}
