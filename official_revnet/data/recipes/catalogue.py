"""Finds the recipe for a kind of label."""

from official_revnet.data.recipes import classifiers, detectors, recipe, segmenters, whole_images
from official_revnet.data.recipes.recipe_options import RecipeOptions
from official_revnet.data.survey import Survey

_RECIPES: tuple[type[recipe.Recipe], ...] = (
    classifiers.Classifier,
    detectors.RetinaNet,
    detectors.MaskRCNN,
    segmenters.DeepLab,
)


def fit(task: str, data: Survey, options: RecipeOptions) -> recipe.Recipe:
    chosen = next(each for each in _RECIPES if each.labels.task == task)
    if chosen is classifiers.Classifier and options.tile_size:
        chosen = whole_images.TiledClassifier
    return chosen(data, options)
