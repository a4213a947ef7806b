"""The backbone's options, and the stages that they describe.

`Options` declares each once. `RevNet`'s keywords, the `revnet:` block of a YAML file, the checks of
its values and the rule for what a rerun may change all come from here.
"""

import dataclasses
import math
from collections.abc import Container, Sequence
from typing import Any

from official_revnet.errors import InputError
from official_revnet.files.resnet_weights import Shape
from official_revnet.reversible import couplings

# log2 of the stride that each stem leaves.
STEM_LEVELS = {"imagenet": 2, "cifar": 0}
RESNET_LAYOUTS = ("rewired", "resnet")
# A ResNet's stage of up to this many units is not rewired.
SHORT_STAGE = 3
FROZEN_AND_REWIRED = (
    "this backbone is frozen, but rewiring has changed the published features and only training "
    "wins them back. Use `layout: resnet` for a frozen backbone."
)
_RESNET_50 = Shape(64, [256, 512, 1024, 2048], [64, 128, 256, 512], [3, 4, 6, 3])
_NOT_FOR_RESNETS = ("model_id", "stem", "stem_only_options")


@dataclasses.dataclass(frozen=True)
class Network:
    bottleneck: bool
    filters: tuple[int, ...]
    block_repeats: tuple[int, ...]


NETWORKS = {
    38: Network(bottleneck=False, filters=(32, 64, 112), block_repeats=(3, 3, 3)),
    56: Network(bottleneck=True, filters=(128, 256, 512, 832), block_repeats=(2, 2, 3, 2)),
    104: Network(bottleneck=True, filters=(128, 256, 512, 832), block_repeats=(2, 2, 11, 2)),
    110: Network(bottleneck=False, filters=(32, 64, 128), block_repeats=(9, 9, 9)),
    164: Network(bottleneck=True, filters=(32, 64, 128), block_repeats=(9, 9, 9)),
}


@dataclasses.dataclass(frozen=True)
class StageSpec:
    """One stage. `level` is log2 of its output's stride in the image."""

    filters: int
    block_repeats: int
    backprop: str
    level: int
    strides: int
    dilation_rate: int


def _option(default: Any, choices: Any = (), *, may_change: bool = False) -> Any:
    """An option that `may_change` leaves the meaning of trained weights alone."""
    metadata = {"choices": tuple(choices), "may_change": may_change}
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass
class Options:
    """What shapes a RevNet and its backward pass. The defaults build Model Garden's network.

    Attributes:
      model_id: 38, 110 or 164 (three stages), or 56 or 104 (four).
      layout: `garden` or `paper`, which differ in where the norms and projection shortcuts are.
        Or a ResNet's units: `rewired` onto two streams, or on one as `resnet`.
      stem: `imagenet` (stride 4) or `cifar` (stride 1).
      block_repeats: Units per stage, in place of `model_id`'s.
      filters: Width per stage, in place of `model_id`'s.
      backprop: `reverse`, `recompute` or `store`, or one of those per stage. The stem follows the
        first stage. It changes neither weights nor outputs.
      exact: Rounds the streams so that `reverse` rebuilds them bit for bit.
      bn_trainable: False freezes every norm, its statistics included.
      stochastic_depth_drop_rate: The last stage's chance of dropping an F or G for an example.
        Earlier stages drop proportionally less.
      output_stride: The largest stride. Later stages dilate instead, and the last of them gives
        that stride's output. It changes no weight's shape.
      stem_only_options: Leaves the blocks with the default activation, norm and initializer, as
        Model Garden does.
      kernel_initializer: Any of Keras's, or `he_fan_out`, which is that of Gomez et al.
      pretrained: A ResNet's name on the Hugging Face Hub, or a folder or `.safetensors` file. It
        sets the network's shape and first weights, and makes `rewired` the default layout.
      revision: Of those weights: a commit, branch or tag on the Hub, or a local file's checksum.
      stem_filters: The width of a ResNet's stem.
      bottleneck_filters: A ResNet's inner width per stage. With `filters` and without these, its
        units are two 3x3 convolutions. Without either, its widths are ResNet-50's.
    """

    model_id: int = _option(56, NETWORKS)
    layout: str = _option("garden", ("garden", "paper", *RESNET_LAYOUTS))
    stem: str = _option("imagenet", STEM_LEVELS)
    block_repeats: list[int] | None = _option(None)
    filters: list[int] | None = _option(None)
    backprop: str | list[str] = _option("reverse", couplings.BACKPROP_MODES, may_change=True)
    exact: bool = _option(False, may_change=True)
    bn_trainable: bool = _option(True, may_change=True)
    stochastic_depth_drop_rate: float = _option(0.0, may_change=True)
    output_stride: int | None = _option(None)
    stem_only_options: bool = _option(False)
    kernel_initializer: str = _option("VarianceScaling", may_change=True)
    pretrained: str | None = _option(None)
    revision: str | None = _option(None)
    stem_filters: int | None = _option(None)
    bottleneck_filters: list[int] | None = _option(None)


FIELDS = {field.name: field.metadata for field in dataclasses.fields(Options)}


def settle(options: Any, given: Container[str]) -> None:
    """Changes the fields that are not in `given` to the defaults of a ResNet, if it is one."""
    if options.pretrained and options.layout not in RESNET_LAYOUTS and "layout" not in given:
        options.layout = "rewired"
    if options.layout in RESNET_LAYOUTS:
        for name in ("model_id", "stem"):
            if name not in given:
                setattr(options, name, getattr(Options, name))
    if options.layout == "resnet" and options.backprop == "reverse" and "backprop" not in given:
        options.backprop = "recompute"


def backprop_modes(options: Options) -> tuple[str, ...]:
    """The values of `backprop` that the layout can take."""
    modes = couplings.BACKPROP_MODES
    return tuple(mode for mode in modes if mode != "reverse" or options.layout != "resnet")


def resnet_shape(options: Options) -> Shape:
    base, inner = _RESNET_50, options.bottleneck_filters
    if inner is not None or options.filters is None:
        inner = _counts("bottleneck_filters", inner, base.bottleneck_filters or ())
    stem = base.stem_filters if options.stem_filters is None else options.stem_filters
    if type(stem) is not int or stem < 1:
        raise ValueError(f"stem_filters is {stem!r}. Give a positive whole number.")
    widths = _counts("filters", options.filters, base.filters)
    if inner and len(inner) != len(widths):
        raise ValueError(f"bottleneck_filters is {inner}. Give one entry per stage.")
    depths = _counts("block_repeats", options.block_repeats, base.block_repeats)
    return Shape(stem, widths, inner, depths)


def fields_for(options: Options, shape: Shape) -> dict[str, Any]:
    """The fields that the pretrained weights' `shape` sets. Refuses options that contradict it."""
    for name, value in vars(shape).items():
        own = getattr(options, name)
        if own is not None and (list(own) if _is_list(own) else own) != value:
            raise InputError(
                f"{name} is {own}, but {options.pretrained} has {value}. Remove {name}: "
                "`pretrained` sets the network's shape."
            )
    return dict(vars(shape))


def differs_from_published(options: Options) -> bool:
    return options.layout == "rewired" and max(resnet_shape(options).block_repeats) > SHORT_STAGE


def stage_name(specs: Sequence[StageSpec], index: int) -> str:
    return f"revblock_group_{specs[0].level + index}"


def stages(options: Options) -> list[StageSpec]:
    """Checks the options, and works out each stage."""
    for name, field in FIELDS.items():
        value = getattr(options, name)
        for each in value if name == "backprop" and _is_list(value) else [value]:
            check_choice(name, each, field["choices"] or [each])
    _check_layout(options)
    is_resnet = options.layout in RESNET_LAYOUTS
    base = resnet_shape(options) if is_resnet else NETWORKS[options.model_id]
    widths = _counts("filters", options.filters, base.filters)
    depths = _counts("block_repeats", options.block_repeats, base.block_repeats)
    if len(widths) != len(depths):
        raise ValueError(
            f"filters {widths} and block_repeats {depths} differ in length. Give both one entry "
            "per stage."
        )
    if not is_resnet and any(width % 2 for width in widths):
        raise ValueError(f"filters is {widths}. Each must be even, to be split into two streams.")
    modes = options.backprop if _is_list(options.backprop) else [options.backprop] * len(widths)
    if len(modes) != len(widths):
        raise ValueError(
            f"backprop has {len(modes)} entries for {len(widths)} stages. Give one mode, or one "
            "per stage."
        )
    first = STEM_LEVELS[options.stem]
    levels = range(first, first + len(widths))
    stride = 2 ** levels[-1] if options.output_stride is None else options.output_stride
    check_choice("output_stride", stride, [2**level for level in levels])
    top = int(math.log2(stride))  # Stages that would stride past it dilate instead.
    return [
        StageSpec(
            width, depth, str(mode), min(n, top), 1 + (first < n <= top), 2 ** max(n - top, 0)
        )
        for width, depth, mode, n in zip(widths, depths, modes, levels, strict=True)
    ]


def _check_layout(options: Options) -> None:
    """Refuses options that the layout would ignore."""
    layout = options.layout
    if options.revision and not options.pretrained:
        raise ValueError("revision is that of pretrained weights. Set pretrained, or remove it.")
    if layout not in RESNET_LAYOUTS:
        for name in ("pretrained", "stem_filters", "bottleneck_filters"):
            if getattr(options, name):
                raise ValueError(
                    f"{name} is for a ResNet, but layout is {layout}. Set layout to rewired or "
                    "resnet, and remove any model_id, stem, filters and block_repeats."
                )
        return
    for name in _NOT_FOR_RESNETS:
        if (value := getattr(options, name)) != getattr(Options, name):
            raise ValueError(f"{name} is {value}, which layout {layout} has no use for. Remove it.")
    modes = options.backprop if _is_list(options.backprop) else [options.backprop]
    if layout == "resnet" and ("reverse" in modes or options.exact):
        raise ValueError(
            "layout resnet has one stream, so it cannot take `backprop: reverse` or `exact`. Set "
            "layout to rewired, or backprop to recompute or store."
        )


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise ValueError(f"{name} is {value!r}. Choose from: {', '.join(map(str, choices))}.")


def _is_list(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str)


def _counts(name: str, values: Any, default: Sequence[int]) -> list[int]:
    values = default if values is None else values
    if not _is_list(values) or not values or any(type(v) is not int or v < 1 for v in values):
        raise ValueError(
            f"{name} is {values!r}. Give a list of positive whole numbers, one per stage."
        )
    return list(values)
