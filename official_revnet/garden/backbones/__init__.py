"""What the train step, the planner, the budget and `revnet check` know about a backbone.

`interface.Backbone` lists the questions, and one module for each kind of backbone answers them.
"""

from official.core.config_definitions import ExperimentConfig

from official_revnet.garden.backbones import revnet, stock
from official_revnet.garden.backbones.interface import Backbone

_KINDS: tuple[type[Backbone], ...] = (revnet.RevNet, stock.ConvNet, stock.VisionTransformer)


def find(config: ExperimentConfig) -> Backbone:
    """Returns the experiment's backbone. One of no known kind can only store its activations."""
    name = Backbone(config).type
    return next((kind for kind in _KINDS if name in kind.TYPES), Backbone)(config)


def with_plain_backprop(config: ExperimentConfig) -> ExperimentConfig:
    """Returns the config of the same network, with nothing rebuilt or recomputed."""
    if "recompute_heads" in config.task:
        config = config.replace(task={"recompute_heads": False})
    return config.replace(**find(config).changes_for("store"))
