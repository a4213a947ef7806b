"""Decides when an experiment's `pretrained` weights are read: as a run starts, and never again.

Model Garden's builder loads them whenever the config names them. So our commands write the
network's shape into the config, build from a copy `without_weights`, and load by themselves.
"""

from collections.abc import Callable
from typing import Any, TextIO

from official.core.config_definitions import ExperimentConfig

from official_revnet.garden.fields import backbone_fields
from official_revnet.modeling import layouts
from official_revnet.modeling.families import PretrainedFamily


def fetch(config: ExperimentConfig, bar: TextIO | None = None) -> tuple[ExperimentConfig, Any]:
    """Returns the config with the weights' shape and revision, and the weights for `load_into`.

    Those are None if the config names none. A download shows its progress on `bar`.
    """
    if not (family := _family(config)):
        return config, None
    weights, shape = family.read_weights(backbone_fields.revnet_of(config), bar)
    return _changed(config, {**shape, "revision": weights.revision}), weights


def load_into(
    model: Any, config: ExperimentConfig, weights: Any, say: Callable[[str], None] | None = None
) -> None:
    """Gives the backbone of the config's model the weights that `fetch` returned, if any."""
    if weights is None or not (family := _family(config)):
        return
    family.assign_weights(weights, model.backbone)
    if say:
        name = backbone_fields.revnet_of(config).pretrained
        say(f"Loaded the backbone from {name}, revision {weights.revision}.")


def as_recorded(config: ExperimentConfig, params: dict[str, Any] | None) -> ExperimentConfig:
    """Fills in the shape and revision from a run's `params.yaml`, where the config has none."""
    if not (family := _family(config)):
        return config
    stored = params["task"].get("model", {}).get("backbone", {}).get("revnet", {}) if params else {}
    revnet, names = backbone_fields.revnet_of(config), ("revision", *family.shape_options)
    fields = {name: revnet.get(name) or stored.get(name) for name in names}
    return with_shape(_changed(config, fields) if stored.get("pretrained") else config)


def with_shape(config: ExperimentConfig) -> ExperimentConfig:
    """Fills in the shape from the weights' header, unless the config has it, as a run's does."""
    family = _family(config)
    return (
        _changed(config, family.read_shape(backbone_fields.revnet_of(config))) if family else config
    )


def without_weights(config: ExperimentConfig) -> ExperimentConfig:
    """Returns the config of the same network, to be built without reading the weights."""
    if not _family(config):
        return config
    return _changed(with_shape(config), {"pretrained": None, "revision": None})


def warnings(config: ExperimentConfig) -> list[str]:
    """Returns a warning if the config freezes weights that serve only once they are trained."""
    family = _family(config) if config.task.get("freeze_backbone") else None
    problem = family and family.explain_freezing(backbone_fields.revnet_of(config))
    return [f"warning: {problem}"] if problem else []


def _family(config: ExperimentConfig) -> PretrainedFamily | None:
    revnet = backbone_fields.revnet_of(config)
    return layouts.pretrained_family_of(revnet) if revnet else None


def _changed(config: ExperimentConfig, fields: dict[str, Any]) -> ExperimentConfig:
    return config.replace(task={"model": {"backbone": {"revnet": fields}}})
