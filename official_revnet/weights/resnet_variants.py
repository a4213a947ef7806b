"""Finds what makes published weights compute another function than a plain ResNet's.

Blurred pooling, another activation or another normalization of the input leave the tensors' names
and shapes alone. Only the files published with the weights, or failing those their name, can tell.
"""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from official_revnet.weights.weight_files import WeightFile

_CONFIG, _PREPROCESSOR = "config.json", "preprocessor_config.json"
_PLAIN_ARCHITECTURE = re.compile(r"resnet|(wide_|tv_)?resnet\d+(_2)?")
_VARIANT_IN_NAME = re.compile(r"resnet_?(blur|aa)\d*", re.IGNORECASE)
_MEAN, _DEVIATION = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]

_PLAIN_SETTINGS = {
    "hidden_act": "relu",
    "downsample_in_first_stage": False,
    "downsample_in_bottleneck": False,
    "mean": _MEAN,
    "std": _DEVIATION,
}
_PLAIN_PREPROCESSING = {
    "image_mean": _MEAN,
    "image_std": _DEVIATION,
    "do_normalize": True,
    "do_rescale": True,
    "rescale_factor": 1 / 255,
    "do_flip_channel_order": False,
}
# timm passes `model_args` to its ResNet. One that is in neither of these two lists is refused.
_PLAIN_ARGUMENTS = {
    "act_layer": "relu",
    "avg_down": False,
    "block_args": {},
    "block_reduce_first": 1,
    "cardinality": 1,
    "down_kernel_size": 1,
    "norm_layer": "batchnorm",
    "output_stride": 32,
    "replace_stem_pool": False,
    "stem_type": "",
}
# These act only on the head or in training, or show in the tensors' shapes.
_HARMLESS_ARGUMENT = re.compile(
    r"num_classes|global_pool|drop_\w*rate|zero_init_last|in_chans|layers|channels|\w+_width"
)


def find_difference(file: WeightFile) -> str | None:
    """Returns the first way in which the weights are not a plain ResNet's, or None."""
    return next(_differences(file), None)


def _differences(file: WeightFile) -> Iterator[str]:
    config = file.description(_CONFIG)
    timm_settings, arguments = _block(config, "pretrained_cfg"), _block(config, "model_args")
    stated = [each.get("architecture") for each in (config, timm_settings)]
    architectures = [each for each in stated if each] or [config.get("model_type")]
    for architecture in filter(None, architectures):
        if not _PLAIN_ARCHITECTURE.fullmatch(str(architecture)):
            yield f"its architecture is {architecture}, by its {_CONFIG}"
    if not any(architectures) and (found := _VARIANT_IN_NAME.search(" ".join(file.names))):
        yield f"its architecture is {found[0]}, by its name"
    yield from _compare({**config, **timm_settings}, _PLAIN_SETTINGS, _CONFIG)
    yield from _compare(arguments, _PLAIN_ARGUMENTS, _CONFIG)
    for name, value in arguments.items():
        if not (value is None or name in _PLAIN_ARGUMENTS or _HARMLESS_ARGUMENT.fullmatch(name)):
            yield f"its model_args set {name} to {value}, by its {_CONFIG}"
    # timm states the normalization in the one file, so the Hub need not be asked for the other.
    if file.is_local or "mean" not in timm_settings:
        yield from _compare(file.description(_PREPROCESSOR), _PLAIN_PREPROCESSING, _PREPROCESSOR)


def _block(config: dict[str, Any], name: str) -> dict[str, Any]:
    return config[name] if isinstance(config.get(name), dict) else {}


def _compare(settings: dict[str, Any], plain: dict[str, Any], file_name: str) -> Iterator[str]:
    for name, expected in plain.items():
        if (value := settings.get(name)) is not None and not _is_same(value, expected):
            yield f"its {name} is {value}, not {expected}, by its {file_name}"


def _is_same(value: Any, expected: Any) -> bool:
    """Compares two settings. Numbers may have been written from float32."""
    if isinstance(expected, list):
        is_like = isinstance(value, list) and len(value) == len(expected)
        return is_like and all(map(_is_same, value, expected))
    if isinstance(expected, float) and isinstance(value, float):
        return bool(np.isclose(value, expected, rtol=1e-5))
    return value == expected
