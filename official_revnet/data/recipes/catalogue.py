"""Finds the recipe for a kind of label."""

from official_revnet.data.recipes import classifiers, detectors, recipe, segmenters, whole_images
from official_revnet.data.recipes.recipe_options import RecipeOptions
from official_revnet.data.survey import Survey
from official_revnet.labels import label_kinds
from official_revnet.labels.interface import CLASSIFIER

_DENSE: tuple[type[recipe.Recipe], ...] = (
    detectors.RetinaNet,
    detectors.MaskRCNN,
    segmenters.DeepLab,
)


def fit(task: str, data: Survey, options: RecipeOptions) -> recipe.Recipe:
    kind = label_kinds.BY_TASK[task]
    if kind.model != CLASSIFIER:
        return next(each for each in _DENSE if each.labels is kind)(data, options)
    chosen = whole_images.TiledClassifier if options.tile_size else classifiers.Classifier
    return chosen(data, options, kind)
