"""The experiment of a classifier that sees each image whole, scaled to the data's proportions."""

import math
from collections.abc import Iterator, Sequence

from official_revnet import batches
from official_revnet.data.census import Census
from official_revnet.data.recipes import class_weights, recipe
from official_revnet.data.recipes.recipe_options import Config, RecipeOptions
from official_revnet.data.recipes.schedules import ADAM, SGD, Schedule
from official_revnet.data.survey import Survey
from official_revnet.images.size_limit import SizeLimit
from official_revnet.labels import label_kinds
from official_revnet.labels.base import LabelKind
from official_revnet.scoring import class_scores

_SHARE_OF_THE_IMAGES_SIDE, _LARGEST_SIDE = 0.875, 224
_SMALLEST_SIDE_OF_A_PHOTO = 64
# ImageNet's weights were trained at 224 px, and do poorly on images that are far smaller.
_SMALLEST_SIDE_TO_FINE_TUNE = 128
_GROWTH_OF_TINY_IMAGES, _GROWTH_OF_PHOTOS = 2.5, 2.875
_NEARLY_SQUARE = 1.1
# Crops are measured to help on small photos of about their own shape. In a strip, or
# in an image that is shrunk much, the class more often lies in a detail, which a crop can cut away.
_MOST_OBLONG_TO_CROP, _MOST_SHRINKING_TO_CROP = 1.4, 2
_LEAST_AREA_TO_FINE_TUNE = 0.5
_SHRINKING_THAT_HIDES_FINDINGS = 4


class Classifier(recipe.Recipe):
    experiment = "revnet_imagenet"
    many_images, many_to_fine_tune = 100_000, 10_000

    def __init__(self, data: Survey, options: RecipeOptions, labels: LabelKind) -> None:
        self.labels = labels
        super().__init__(data, options)

    def size_limit(self) -> SizeLimit:
        # Only the few smallest crops are enlarged, and only a little.
        zoom = max(math.sqrt(0.75 / self._least_area), 1)
        height, width = (math.ceil(side * zoom) for side in self._size)
        return SizeLimit(height, width, covers=True)

    def describe_sizes(self, census: Census) -> Iterator[str]:
        factor, lines = self._describe_shrinking()
        yield from lines
        if factor >= _SHRINKING_THAT_HIDES_FINDINGS:
            yield "If a small finding decides the class, keep every pixel with --tile_size=2048."

    def describe_weights(self, census: Census, names: Sequence[str]) -> Iterator[str]:
        if weights := self._class_weights(census, len(names)):
            most, against = max(weights), 1 if self._has_several else min(filter(None, weights))
            yield (
                "Some classes are rare, so the loss weights them: an image of "
                f"{names[weights.index(most)]} counts {most / against:.1f} times. Scores such as "
                "balanced_accuracy count each class alike."
            )

    def _design(self) -> tuple[Config, Schedule]:
        is_large, own_side = self._is_large, _side_of(self._data.size)
        side = min(int(own_side * _SHARE_OF_THE_IMAGES_SIDE) // 32 * 32, _LARGEST_SIDE)
        self._is_tiny = side < _SMALLEST_SIDE_OF_A_PHOTO
        size = self._fitted_size(side)
        if self._is_tiny:  # Often these are symbols, which must not be mirrored.
            size = size if self._options.image_size else list(self._data.size[::-1])
            train_data = {"aug_crop": False, "aug_rand_hflip": False}
        else:
            train_data = self._crops(size)
        if (self._options.image_size or side) >= _SMALLEST_SIDE_OF_A_PHOTO:
            backbone = recipe.backbone(is_large, [64, 128, 256, 512])
        else:
            backbone = recipe.backbone(False, [32, 64, 112], stem="cifar")
        task = {
            "model": {"input_size": [*size, 3], "backbone": backbone},
            "losses": {"l2_weight_decay": 1e-4 if is_large else 5e-4, "label_smoothing": 0.1},
            "train_data": train_data,
            "validation_data": {"aug_crop": False},
        }
        return task, Schedule(256, 90, SGD, 0.1) if is_large else Schedule(32, 30, SGD, 0.03)

    def _fine_tune(self, is_large: bool) -> Schedule:
        task, origin = self._task, self._options.init
        growth = _GROWTH_OF_TINY_IMAGES if self._is_tiny else _GROWTH_OF_PHOTOS
        enlarged = max(growth * _side_of(self._size), _SMALLEST_SIDE_TO_FINE_TUNE)
        size = self._fitted_size((origin and origin.side) or int(min(enlarged, _LARGEST_SIDE)))
        task["model"]["input_size"] = [*size, 3]
        if "crop_area_range" in task["train_data"]:
            task["train_data"]["crop_area_range"] = [_LEAST_AREA_TO_FINE_TUNE, 1.0]
        if self._is_tiny and not is_large and not origin:
            # Enlarged images lack fine detail, and their own statistics would amplify the noise
            # in its place.
            self.backbone_options.update(recipe.FROZEN_AND_PUBLISHED)
            for key in ("train_data", "validation_data"):
                task[key]["tf_resize_method"] = "bicubic"
        rate = 0.0005 if is_large else 0.001
        if self.backbone_options.get("bn_trainable") is False:
            # Short steps could not undo a random head.
            task["model"]["kernel_initializer"], rate = "zeros", batches.RATE_WITH_FROZEN_NORMS
        return Schedule(min(self._schedule.batch, 64), 10, ADAM, rate)

    def _describe_zoom(self) -> str:
        if self._least_area == 1:
            return "Training sees each image whole."
        return (
            f"Training takes a random crop of each image, with {self._least_area:.0%} to 100% of "
            "its area. If a crop could miss what decides the class, set `aug_crop: false` under "
            "train_data in experiment.yaml."
        )

    def _fit_to_records(self, task: Config, census: Census) -> None:
        task["evaluation"] = {"top_k": min(5, task["model"]["num_classes"])}
        for key in ("train_data", "validation_data") if census.has_png else ():
            task[key]["decode_jpeg_only"] = False
        model = task["model"]
        if class_scores.has_threshold(model["num_classes"], self._has_several):
            model["fits_threshold"] = True
        if weights := self._class_weights(census, model["num_classes"]):
            model["class_weights"] = weights
        if self._has_several:
            task["train_data"]["is_multilabel"] = task["validation_data"]["is_multilabel"] = True
            task["losses"]["label_smoothing"] = 0.0  # It would drown a rare label.

    def _best_by(self, class_count: int) -> str:
        is_scored = self._has_several or class_count <= class_scores.MOST_CLASSES
        return self.labels.main_score if is_scored else "accuracy"

    def _class_weights(self, census: Census, class_count: int) -> list[float] | None:
        counts = [census.labels_by_split["train"][label] for label in range(class_count)]
        if self._has_several:
            return class_weights.for_several_labels(counts, census.examples["train"])
        return class_weights.for_one_label(counts)

    @property
    def _has_several(self) -> bool:
        return self.labels is label_kinds.SEVERAL_CLASSES

    @property
    def _least_area(self) -> float:
        return self._augmentation.get("crop_area_range", [1])[0]

    def _fitted_size(self, side: int) -> list[int]:
        """Returns a height and width in the data's proportions, with the area of that square."""
        size, longer = self._data.size, self._options.image_size
        if max(size) < _NEARLY_SQUARE * min(size):
            return [longer or side] * 2
        if longer:
            return recipe.in_proportion(size, longer, 1)
        return recipe.in_proportion(size, side * max(size) / _side_of(size), 8)

    def _crops(self, input_size: list[int]) -> Config:
        size = self._data.size
        is_small = _side_of(size) <= _MOST_SHRINKING_TO_CROP * _side_of(input_size)
        is_one_thing = max(size) <= _MOST_OBLONG_TO_CROP * min(size) and not self._has_several
        if is_one_thing and (is_small or self._is_large):
            return {"crop_area_range": [0.08 if self._is_large else 0.25, 1.0]}
        return {"aug_crop": False}


def _side_of(size: Sequence[int]) -> float:
    """Returns the side of a square with the same area."""
    return math.sqrt(math.prod(size))
