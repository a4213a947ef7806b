"""Puts our backbone and experiments into Model Garden's registries."""

# Model Garden must register first: it refuses a name that is already taken.
import official.vision.registry_imports  # noqa: F401

from official_revnet.garden import backbone_config, experiments, garden_internals


def register() -> None:
    backbone_config.add_fields()
    garden_internals.BACKBONE_BUILDERS["revnet"] = backbone_config.build_backbone
    garden_internals.EXPERIMENTS.update(experiments.FACTORIES)
