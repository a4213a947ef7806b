"""Importing this plugs RevNet into Model Garden, before or after Model Garden's own imports.

For Model Garden's own trainer: `--gin_params='import official_revnet.registry_imports'`.
"""

# Model Garden must register first: it refuses a name that is already taken.
import official.vision.registry_imports  # noqa: F401
from official.vision.configs import image_classification

from official_revnet.garden import garden_internals
from official_revnet.garden.fields import backbone_fields, classifier_fields, stock_overrides
from official_revnet.garden.tasks import classifiers, experiments

backbone_fields.add_fields()
classifier_fields.add_fields()
stock_overrides.install()
garden_internals.BACKBONE_BUILDERS["revnet"] = backbone_fields.build_backbone
garden_internals.TASKS[image_classification.ImageClassificationTask] = (
    classifiers.ClassificationTask
)
garden_internals.EXPERIMENTS.update(experiments.FACTORIES)
