"""Tiny versions of Model Garden's own backbones, with stochastic depth on."""

import copy

from official.vision.modeling.backbones import (
    efficientnet,
    mobiledet,
    mobilenet,
    resnet,
    resnet_deeplab,
    vit,
)

from official_revnet import registry_imports  # noqa: F401
from official_revnet.config import loading
from support import commands

_DROPS = {"stochastic_depth_drop_rate": 0.5}
BACKBONES = {
    "resnet": ("resnet", {"model_id": 1, "depth_multiplier": 0.125, "se_ratio": 0.25, **_DROPS}),
    "basic_resnet": ("resnet", {"model_id": 10, "depth_multiplier": 0.125, **_DROPS}),
    "dilated_resnet": ("dilated_resnet", {"model_id": 1, **_DROPS}),
    "mobilenet": ("mobilenet", {"model_id": "tiny", **_DROPS}),
    "efficientnet": ("efficientnet", {"se_ratio": 0.25, **_DROPS}),
    "vit": ("vit", {"model_name": "tiny", "init_stochastic_depth_rate": 0.5}),
    "mobiledet": ("mobiledet", {"model_id": "tiny"}),  # It cannot be recomputed.
}
# One block of each type that a MobileNet of any version has.
_MOBILE_BLOCKS = [
    {"block_fn": "convbn", "strides": 2},
    {"block_fn": "depsepconv"},
    {"block_fn": "invertedbottleneck", "expand_ratio": 4.0, "se_ratio": 0.25},
    {"block_fn": "fused_ib", "strides": 2, "expand_ratio": 2.0},
    {"block_fn": "uib", "expand_ratio": 2.0, "start_dw_kernel_size": 3, "middle_dw_kernel_size": 3},
    {"block_fn": "mhsa", "num_heads": 2, "key_dim": 4, "value_dim": 4, "use_multi_query": True},
    {"block_fn": "convbn", "is_output": True},
]


def shorten(monkeypatch, transformer_width=16, transformer_blocks=2):
    """Gives Model Garden the layouts that `BACKBONES` names."""
    monkeypatch.setitem(resnet.RESNET_SPECS, 1, [("bottleneck", 64, 1)] * 4)
    monkeypatch.setitem(resnet_deeplab.RESNET_SPECS, 1, [("bottleneck", 4, 1)] * 4)
    # The type, repeats, kernel, stride, expansion, two widths, and whether it is an output.
    efficient = [("mbconv", 1, 3, 1, 1, 32, 8, False), ("mbconv", 2, 3, 2, 4, 8, 8, True)]
    efficient.append(("mbconv", 1, 5, 2, 4, 8, 16, True))
    monkeypatch.setattr(efficientnet, "EN_B0_BLOCK_SPECS", efficient)
    default = vars(mobilenet.BlockSpec(filters=8, activation="hard_swish", is_output=False))
    names = [name for name in default if not name.startswith("_")]
    names = [name for name in names if name not in ("default_params", "restrictions")]
    blocks = [tuple((default | block)[name] for name in names) for block in _MOBILE_BLOCKS]
    layout = {"spec_name": "tiny", "block_spec_schema": names, "block_specs": blocks}
    monkeypatch.setitem(mobilenet.SUPPORTED_SPECS_MAP, "tiny", layout)
    schema = ["block_fn", "kernel_size", "strides", "filters", "activation", "is_output"]
    blocks = [("convbn", 3, 1, 32, "relu", True)]
    layout = {"spec_name": "tiny", "block_spec_schema": schema, "block_specs": blocks}
    monkeypatch.setitem(mobiledet.SUPPORTED_SPECS_MAP, "tiny", layout)
    transformer = {
        "mlp_dim": 2 * transformer_width,
        "num_heads": 2,
        "num_layers": transformer_blocks,
    }
    layout = {"hidden_size": transformer_width, "patch_size": 8, "transformer": transformer}
    monkeypatch.setattr(vit, "VIT_SPECS", {"tiny": layout})


def changes(name):
    """Returns what makes `resnet_imagenet` a tiny classifier. Call `shorten` before building it."""
    kind, block = BACKBONES[name]
    return {
        "task.model.backbone": {"type": kind, kind: copy.deepcopy(block)},
        "task.model.input_size": 32,
        "task.model.num_classes": 3,
        "task.losses": {"l2_weight_decay": 0.0, "label_smoothing": 0.0},
    }


def config(name, others=None):
    return loading.load("resnet_imagenet", [], commands.nested(changes(name) | (others or {})))
