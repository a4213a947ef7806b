"""Which stages a RevNet has. Nothing here needs TensorFlow's layers, so bad options fail early."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from official_revnet.reversible import couplings

LAYOUTS = ("garden", "paper")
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


def network(
    model_id: int, filters: Sequence[int] | None = None, block_repeats: Sequence[int] | None = None
) -> Network:
    """The network of `model_id`, with its widths and depths replaced where given."""
    check_choice("model_id", model_id, list(NETWORKS))
    base = NETWORKS[model_id]
    widths = base.filters if filters is None else _counts("filters", filters)
    depths = (
        base.block_repeats if block_repeats is None else _counts("block_repeats", block_repeats)
    )
    if len(widths) != len(depths):
        raise ValueError(
            f"filters {list(widths)} and block_repeats {list(depths)} differ in length. Give both "
            "one entry per stage."
        )
    if any(width % 2 for width in widths):
        raise ValueError(
            f"filters is {list(widths)}. Each must be even, to be split into two streams."
        )
    return Network(base.bottleneck, widths, depths)


@dataclasses.dataclass(frozen=True)
class Scale:
    """How a stage samples its input. `level` is log2 of its output's stride in the image."""

    level: int
    strides: int
    dilation_rate: int


def scales(stem: str, stage_count: int, output_stride: int | None = None) -> list[Scale]:
    """Stages that would stride past `output_stride` dilate their convolutions instead."""
    check_choice("stem", stem, list(STEM_LEVELS))
    levels = range(STEM_LEVELS[stem], STEM_LEVELS[stem] + stage_count)
    if output_stride is not None:
        check_choice("output_stride", output_stride, [2**level for level in levels])
    top = levels[-1] if output_stride is None else int(math.log2(output_stride))
    return [
        Scale(min(level, top), 2 if levels[0] < level <= top else 1, 2 ** max(level - top, 0))
        for level in levels
    ]


def backprop_per_stage(backprop: str | Sequence[str], stage_count: int) -> list[str]:
    modes = list(backprop) if _is_list(backprop) else [backprop] * stage_count
    if len(modes) != stage_count:
        raise ValueError(
            f"backprop has {len(modes)} entries for {stage_count} stages. Give one mode, or one "
            "per stage."
        )
    for mode in modes:
        couplings.check_backprop(mode)
    return [str(mode) for mode in modes]


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise ValueError(f"{name} is {value!r}. Choose from: {', '.join(map(str, choices))}.")


def _is_list(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str)


def _counts(name: str, values: Any) -> tuple[int, ...]:
    if not _is_list(values) or not values or any(type(v) is not int or v < 1 for v in values):
        raise ValueError(
            f"{name} is {values!r}. Give a list of positive whole numbers, one per stage."
        )
    return tuple(values)
