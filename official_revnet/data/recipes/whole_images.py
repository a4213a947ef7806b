"""The experiment of a classifier that sees every pixel, one tile at a time."""

import math
from collections.abc import Iterator

from official_revnet import batches
from official_revnet.data.census import Census
from official_revnet.data.recipes import classifiers, recipe
from official_revnet.data.recipes.recipe_options import RecipeOptions
from official_revnet.data.recipes.schedules import ADAM, Schedule
from official_revnet.data.survey import Survey
from official_revnet.errors import UsageError
from official_revnet.labels.base import LabelKind

_MOST_PIXELS_FOR_TWO = 2**24
_EPOCHS = 10
_LEAST_SHARE_FILLED = 0.5


class TiledClassifier(classifiers.Classifier):
    def __init__(self, data: Survey, options: RecipeOptions, labels: LabelKind) -> None:
        if not options.fine_tunes:
            raise UsageError(
                "A classifier with --tile_size needs frozen norms, and so trained weights. Add "
                "--pretrained. Or first train on small images, without --tile_size, and then "
                "prepare again with --init=MODEL_DIR."
            )
        super().__init__(data, options, labels)
        self.backbone_options.pop("backprop", None)

    def input_size(self, census: Census) -> list[int]:
        return census.largest

    def describe_sizes(self, census: Census) -> Iterator[str]:
        yield (
            f"Every pixel is kept, and the network runs in tiles of {self._options.tile_size}. It "
            "pools by the maximum, which suits a small finding. If the whole image shows the "
            "class, set `pooling: average` in experiment.yaml."
        )
        filled = census.pixels / census.examples.total() / math.prod(census.largest)
        if filled < _LEAST_SHARE_FILLED:
            yield (
                f"Warning: the images fill only {filled:.0%} of that input on average, and the "
                "padding takes as much time as they do. Cut the largest ones up, or turn all the "
                "same way."
            )

    def _fine_tune(self, is_large: bool) -> Schedule:
        task, revnet = self._task, self.backbone_options
        revnet.pop("stochastic_depth_drop_rate", None)
        revnet |= {"tile_size": self._options.tile_size, "bn_trainable": False}
        if not self._options.init:
            revnet |= recipe.FROZEN_AND_PUBLISHED
        # Frozen norms need short steps, which could not undo a random head.
        task["model"].update(pooling="max", pad_to_input_size=True, kernel_initializer="zeros")
        for key in ("train_data", "validation_data"):
            task[key] = {"aug_crop": False, "cycle_length": 1, "prefetch_buffer_size": 1}
        is_huge = math.prod(self._data.size) > _MOST_PIXELS_FOR_TWO
        batch = 1 if is_huge else min(self._data.training_images, 2)
        # On `benchmarks.small_marks` at a small size, a third of this rate was slow to start, and
        # three times as much did not learn.
        return Schedule(batch, _EPOCHS, ADAM, batches.RATE_WITH_FROZEN_NORMS)
