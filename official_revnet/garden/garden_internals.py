"""Every private Model Garden name that the plugin needs."""

from official.core import exp_factory
from official.vision.modeling.backbones import factory

# The public decorators refuse a name that is taken, and cannot list the names.
BACKBONE_BUILDERS = factory._REGISTERED_BACKBONE_CLS
EXPERIMENTS = exp_factory._REGISTERED_CONFIGS
