"""The `revnet:` block of a YAML file, and the backbone that it describes."""

import dataclasses
import logging
from collections.abc import Iterator
from typing import Any

import tf_keras
from official.core import config_definitions
from official.modeling import hyperparams
from official.vision.configs import backbones

from official_revnet.modeling.backbone import RevNet
from official_revnet.modeling.layouts import family_of, fill_in_family_defaults
from official_revnet.modeling.options import FIELDS, Options


@dataclasses.dataclass
class _Fields(Options, backbones.RevNet):
    """Model Garden's `revnet:` block with all our options."""


def add_fields() -> None:
    """Extends Model Garden's config class in place: its experiments would never use a subclass."""
    stock = backbones.RevNet
    stock.__annotations__ = {**stock.__annotations__, **Options.__annotations__}
    for name in ("__dataclass_fields__", "__init__", "__repr__", "__eq__", *FIELDS):
        setattr(stock, name, getattr(_Fields, name))


def build_backbone(
    input_specs: tf_keras.layers.InputSpec,
    backbone_config: hyperparams.OneOfConfig,
    norm_activation_config: hyperparams.Config,
    l2_regularizer: tf_keras.regularizers.Regularizer | None = None,
) -> RevNet:
    """Builds the backbone when Model Garden asks for `type: revnet`."""
    options = Options(**backbone_config.revnet.as_dict())
    # Model Garden's own trainer cannot tell an experiment's defaults from what the user gave.
    before = dict(vars(options))
    fill_in_family_defaults(options, given=())
    for name, value in vars(options).items():
        if value != before[name]:
            logging.warning("To suit its other settings, the backbone's %s is %s.", name, value)
    # Where the family fixes a setting, only the heads take the experiment's.
    settings = {
        name: norm_activation_config.get(name)
        for name in ("activation", "use_sync_bn", "norm_momentum", "norm_epsilon")
        if name not in family_of(options).fixed_arguments
    }
    return RevNet(
        input_specs=input_specs, kernel_regularizer=l2_regularizer, **settings, **vars(options)
    )


REVNET = "task.model.backbone.revnet"


def revnet_of(config: config_definitions.ExperimentConfig) -> Any:
    """Returns the `revnet:` block, or None if the backbone is another."""
    model = config.task.model
    backbone = model.get("backbone") if isinstance(model, hyperparams.Config) else None
    return backbone.revnet if backbone is not None and backbone.type == "revnet" else None


def levels_read(model: hyperparams.Config) -> Iterator[tuple[str, int]]:
    """Yields each level that the decoder or head takes from the backbone, after its key."""
    decoder = model.get("decoder")
    head: Any = model.get("head") or {}
    if decoder is None:
        yield from [] if model.get("level") is None else [("level", model.level)]
        return
    if decoder.type == "aspp":
        yield "decoder.aspp.level", decoder.aspp.level
    elif decoder.type != "identity":
        yield "min_level", model.min_level
    elif "level" in head:
        yield "head.level", head.get("level")
    else:
        yield from (("min_level", model.min_level), ("max_level", model.max_level))
    if str(head.get("feature_fusion")).startswith("deeplabv3plus"):
        yield "head.low_level", int(head.get("low_level"))
