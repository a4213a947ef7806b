"""RevNet for TensorFlow Model Garden, and its memory-saving backward pass as a library.

Names load on first use, and nothing in Model Garden changes until
`official_revnet.registry_imports` is imported, which `load` and the jobs, such as `train`, do.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from official_revnet import hparams, keras3, nn_blocks
    from official_revnet.errors import InputError, Stopped
    from official_revnet.jobs.evaluate import evaluate
    from official_revnet.jobs.export import export
    from official_revnet.jobs.prepare import prepare
    from official_revnet.jobs.train import train
    from official_revnet.modeling.backbone import RevNet
    from official_revnet.modeling.classifier import RevNetClassifier
    from official_revnet.reversible.recompute_grad import recompute_grad
    from official_revnet.reversible.rev_block import rev_block
    from official_revnet.reversible.rev_block_layer import RevBlock
    from official_revnet.serving.model import load

__all__ = [
    "InputError",
    "RevBlock",
    "RevNet",
    "RevNetClassifier",
    "Stopped",
    "evaluate",
    "export",
    "hparams",
    "keras3",
    "load",
    "nn_blocks",
    "prepare",
    "recompute_grad",
    "rev_block",
    "train",
]

_SUBMODULES = ("hparams", "keras3", "nn_blocks")
_HOMES = {
    "InputError": "errors",
    "RevBlock": "reversible.rev_block_layer",
    "RevNet": "modeling.backbone",
    "RevNetClassifier": "modeling.classifier",
    "Stopped": "errors",
    "prepare": "jobs.prepare",
    "export": "jobs.export",
    "evaluate": "jobs.evaluate",
    "load": "serving.model",
    "recompute_grad": "reversible.recompute_grad",
    "rev_block": "reversible.rev_block",
    "train": "jobs.train",
}


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
