"""RevNet for TensorFlow Model Garden, and its memory-saving backward pass as a library.

Names load on first use, and nothing in Model Garden changes until
`official_revnet.registry_imports` is imported.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from official_revnet import nn_blocks
    from official_revnet.modeling.backbone import RevNet

__all__ = ["RevNet", "nn_blocks"]

_SUBMODULES = ("nn_blocks",)
_HOMES = {"RevNet": "modeling.backbone"}


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
