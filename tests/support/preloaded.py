"""Imports what every command needs, and spares it repeated work. The plugin is not among that."""

import functools
import typing

import matplotlib.backends.backend_agg
import matplotlib.figure  # noqa: F401
import official.vision.registry_imports  # noqa: F401
import sklearn.datasets
import sklearn.model_selection  # noqa: F401
from official.modeling.hyperparams import Config

from support import autograph_cache, op_stacks

autograph_cache.install()
op_stacks.install()
# Model Garden reads a class's annotations anew for each field that it sets.
Config._get_annotations = classmethod(functools.cache(Config._get_annotations.__func__))
if hasattr(typing, "_get_protocol_attrs"):  # Python 3.11 does so for each `isinstance`.
    typing._get_protocol_attrs = functools.cache(typing._get_protocol_attrs)
