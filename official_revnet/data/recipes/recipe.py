"""Puts an experiment together: its network before the records are written, and the rest after."""

import abc
import copy
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from official_revnet.data.census import Census
from official_revnet.data.recipes import schedules
from official_revnet.data.recipes.recipe_options import Config, RecipeOptions
from official_revnet.data.recipes.schedules import Schedule
from official_revnet.data.survey import Survey
from official_revnet.files import manifest
from official_revnet.images.size_limit import SizeLimit
from official_revnet.labels.base import LabelKind

INIT_FOLDER = "init"
# The published statistics do not fit a rewired network's features.
FROZEN_AND_PUBLISHED = {"bn_trainable": False, "layout": "resnet"}
_SMALL_RESNET, _LARGE_RESNET = "timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"
_LARGEST_STORED = 256
# The records are shuffled already, so a small buffer will do.
_MOST_SHUFFLED, _MOST_SHUFFLED_BYTES = 1_000, 256 * 2**20
_LEAST_SHRINKING_NAMED = 1.25


class Recipe(abc.ABC):
    """An experiment that fits the surveyed data. Each kind of label has a subclass.

    Attributes:
      many_images: Below this many for training, a network smaller than RevNet-56 does as well.
      many_to_fine_tune: Below this many, ResNet-18 is fine-tuned in place of ResNet-50.
      crop_size: If the training images are to be cut into pieces, the side of each one's crop.
    """

    experiment: str
    labels: LabelKind
    many_images = many_to_fine_tune = 5_000
    crop_size: int | None = None

    def __init__(self, data: Survey, options: RecipeOptions) -> None:
        self._data, self._options = data, options
        count = data.training_images
        self._is_large = count >= self.many_images
        self._task, plan = self._design()
        self._task["model"]["norm_activation"] = {"activation": "relu", "norm_momentum": 0.9}
        self._schedule = schedules.within_memory(plan, self._is_large, count, math.prod(self._size))
        if options.fine_tunes:
            is_large = count >= self.many_to_fine_tune
            self._start_from_weights(is_large)
            self._schedule = self._fine_tune(is_large)
            if options.pretrained == "" and not is_large and max(self._size) <= _LARGEST_STORED:
                self.backbone_options["backprop"] = "store"  # Too small to be short of memory.
        if options.no_mirror:
            self._augmentation["aug_rand_hflip"] = False

    @abc.abstractmethod
    def size_limit(self) -> SizeLimit:
        """Returns the size from which training, at its closest zoom, need not enlarge an image."""

    @abc.abstractmethod
    def describe_sizes(self, census: Census) -> Iterator[str]:
        """Yields sentences on what becomes of the images' pixels."""

    @abc.abstractmethod
    def _design(self) -> tuple[Config, Schedule]:
        """Returns the `task:` block and the schedule, for training from scratch."""

    @abc.abstractmethod
    def _fine_tune(self, is_large: bool) -> Schedule:
        """Changes the `task:` block to suit trained weights, and returns the schedule for them."""

    @abc.abstractmethod
    def _describe_zoom(self) -> str:
        """Returns a sentence or two on how training moves and scales the images."""

    @abc.abstractmethod
    def _fit_to_records(self, task: Config, census: Census) -> None:
        """Changes what in the `task:` block depends on the written records."""

    @property
    def backbone_options(self) -> Config:
        """The `revnet:` block."""
        return self._task["model"]["backbone"]["revnet"]

    def input_size(self, census: Census) -> list[int]:
        """Returns the network's height and width."""
        return self._size

    def describe_input(self, census: Census) -> str:
        return "The network's input is {} pixels high and {} wide.".format(*self.input_size(census))

    def describe_weights(self, census: Census, names: Sequence[str]) -> Iterator[str]:
        """Yields a sentence, if some classes count for more in the loss."""
        yield from ()

    def describe_augmentation(self) -> str:
        """Says how training will vary the images."""
        if self._augmentation.get("aug_rand_hflip", True):
            return (
                f"{self._describe_zoom()} It mirrors half of the images. If left and right matter, "
                "prepare with --no_mirror."
            )
        return f"{self._describe_zoom()} It does not mirror the images."

    def config(self, census: Census, class_count: int, folder: Path) -> Config:
        """Returns the contents of `experiment.yaml`, for the counted records in `folder`."""
        task, count = copy.deepcopy(self._task), census.pieces or census.examples["train"]
        task["model"] = {"num_classes": class_count, **task["model"]}
        task["model"]["input_size"] = [*self.input_size(census), 3]
        for key, split in (("train_data", "train"), ("validation_data", census.validation_split)):
            path = str(folder / manifest.records_pattern(split))
            task[key] = {"input_path": path, "global_batch_size": self._schedule.batch, **task[key]}
        fitting = _MOST_SHUFFLED_BYTES * census.records // census.bytes
        task["train_data"]["shuffle_buffer_size"] = max(min(count, _MOST_SHUFFLED, fitting), 1)
        self._fit_to_records(task, census)
        if origin := self._options.init:
            task["init_checkpoint"] = str(folder / INIT_FOLDER / origin.files[0].stem)
            task["init_checkpoint_modules"] = "backbone"
        trainer = schedules.trainer(
            self._schedule, count, census.validation_inputs, self._best_by(class_count)
        )
        return {"task": task, "trainer": trainer}

    @property
    def _size(self) -> list[int]:
        return self._task["model"]["input_size"][:2]

    @property
    def _augmentation(self) -> Config:
        """The block that holds the augmentation's settings."""
        return self._task["train_data"]

    def _best_by(self, class_count: int) -> str:
        """Returns the score that chooses the best checkpoint."""
        return self.labels.main_score

    def _describe_shrinking(self) -> tuple[float, list[str]]:
        """Returns how many times the median image is shrunk, and a sentence if that is much."""
        width, height = self._data.size
        factor = max(width / self._size[1], height / self._size[0])
        line = f"That shrinks the median image, of {width}x{height}, {factor:.1f} times."
        return factor, [line] if factor >= _LEAST_SHRINKING_NAMED else []

    def _start_from_weights(self, is_large: bool) -> None:
        model, origin = self._task["model"], self._options.init
        if origin:
            revnet = dict(origin.revnet)
            model["norm_activation"] |= origin.norm_activation
        else:
            default = _LARGE_RESNET if is_large else _SMALL_RESNET
            revnet = {"pretrained": self._options.pretrained or default}
        if stride := self.backbone_options.get("output_stride"):
            revnet["output_stride"] = stride
        model["backbone"]["revnet"] = revnet
        self._task["losses"] = {**self._task.get("losses", {}), "l2_weight_decay": 0.0}


def backbone(is_large: bool, filters: list[int], **options: Any) -> Config:
    """Returns the block of RevNet-56, or else of a small RevNet with these widths."""
    small = {"model_id": 38, "filters": filters, "block_repeats": [2] * len(filters)}
    network = {"model_id": 56} if is_large else small
    return {"type": "revnet", "revnet": {**network, "layout": "paper", **options}}


def in_proportion(size: tuple[int, int], longer_side: float, multiple: int) -> list[int]:
    """Returns a height and a width, in the proportions of an image of `size`."""
    sides = (side * longer_side / max(size) for side in size[::-1])
    return [max(round(side / multiple), 1) * multiple for side in sides]
