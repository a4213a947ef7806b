"""Decides when an experiment's `pretrained` weights are read: as a run starts, and never again.

Model Garden's builder loads them whenever the config names them. So our commands write the
network's shape into the config, build from a copy `without_weights`, and load by themselves.
"""

import dataclasses
from typing import Any, TextIO

from official.core.config_definitions import ExperimentConfig

from official_revnet.files import resnet_weights
from official_revnet.garden.config import rules
from official_revnet.modeling import options

_RECORDED = ("revision", *(field.name for field in dataclasses.fields(resnet_weights.Shape)))


def fetch(
    config: ExperimentConfig, bar: TextIO | None = None
) -> tuple[ExperimentConfig, resnet_weights.Weights | None]:
    """Reads the weights, if any are named. The config comes back with their shape and revision."""
    if not (revnet := _naming_weights(config)):
        return config, None
    weights = resnet_weights.read(revnet.pretrained, revnet.revision, bar)
    fields = options.fields_for(revnet, weights.shape)
    return _changed(config, {**fields, "revision": weights.revision}), weights


def as_recorded(config: ExperimentConfig, params: dict[str, Any] | None) -> ExperimentConfig:
    """Fills in the shape and revision from a run's `params.yaml`, where the config has none."""
    if not (revnet := _naming_weights(config)):
        return config
    stored = params["task"].get("model", {}).get("backbone", {}).get("revnet", {}) if params else {}
    fields = {name: revnet.get(name) or stored.get(name) for name in _RECORDED}
    return with_shape(_changed(config, fields) if stored.get("pretrained") else config)


def with_shape(config: ExperimentConfig) -> ExperimentConfig:
    """Fills in the shape from the weights' header, unless the config has it, as a run's does."""
    revnet = _naming_weights(config)
    if not revnet or all(revnet.get(name) for name in ("stem_filters", "filters", "block_repeats")):
        return config
    shape = resnet_weights.shape_of(revnet.pretrained, revnet.revision)
    return _changed(config, options.fields_for(revnet, shape))


def without_weights(config: ExperimentConfig) -> ExperimentConfig:
    """The same network, to be built without reading the weights."""
    if not _naming_weights(config):
        return config
    return _changed(with_shape(config), {"pretrained": None, "revision": None})


def warnings(config: ExperimentConfig) -> list[str]:
    revnet = _naming_weights(config)
    if revnet and config.task.get("freeze_backbone") and options.differs_from_published(revnet):
        return [f"warning: {options.FROZEN_AND_REWIRED}"]
    return []


def _naming_weights(config: ExperimentConfig) -> Any:
    revnet = rules.revnet_of(config)
    return revnet if revnet and revnet.pretrained else None


def _changed(config: ExperimentConfig, fields: dict[str, Any]) -> ExperimentConfig:
    return config.replace(task={"model": {"backbone": {"revnet": fields}}})
