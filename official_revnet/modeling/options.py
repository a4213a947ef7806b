"""The backbone's options, and the stages that they describe.

`Options` declares each once. `RevNet`'s keywords, the `revnet:` block of a YAML file, the checks of
its values and the rule for what a rerun may change all come from here.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from official_revnet.reversible import couplings

# log2 of the stride that each stem leaves.
STEM_LEVELS = {"imagenet": 2, "cifar": 0}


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
      layout: `garden` or `paper`: where the norms and projection shortcuts are.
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
    """

    model_id: int = _option(56, NETWORKS)
    layout: str = _option("garden", ("garden", "paper"))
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


FIELDS = {field.name: field.metadata for field in dataclasses.fields(Options)}


def stages(options: Options) -> list[StageSpec]:
    """Checks the options, and works out each stage."""
    for name, field in FIELDS.items():
        value = getattr(options, name)
        for each in value if name == "backprop" and _is_list(value) else [value]:
            check_choice(name, each, field["choices"] or [each])
    base = NETWORKS[options.model_id]
    widths = _counts("filters", options.filters, base.filters)
    depths = _counts("block_repeats", options.block_repeats, base.block_repeats)
    if len(widths) != len(depths):
        raise ValueError(
            f"filters {widths} and block_repeats {depths} differ in length. Give both one entry "
            "per stage."
        )
    if any(width % 2 for width in widths):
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
