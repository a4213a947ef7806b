"""Turns an experiment's name and the user's overrides into a checked config."""

from collections.abc import Sequence

import tensorflow as tf
import yaml
from official.core import config_definitions, exp_factory
from official.modeling import hyperparams

from official_revnet.errors import InputError
from official_revnet.garden import devices, garden_internals


def load(
    experiment: str, config_files: Sequence[str] = (), overrides: Sequence[str | dict | None] = ()
) -> config_definitions.ExperimentConfig:
    config = exp_factory.get_exp_config(experiment)
    config.runtime.override({"num_gpus": None, "enable_xla": None})
    for source in (*config_files, *overrides):
        hyperparams.override_params_dict(config, source, is_strict=True)
    devices.fill_in_defaults(config.runtime)
    config.validate()
    config.lock()
    return config
