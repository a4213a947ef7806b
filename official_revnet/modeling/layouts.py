"""Finds the family that a `layout` names, and works out the stages that the options describe."""

import math
from collections.abc import Container, Iterator
from typing import Any

from official_revnet.modeling import option_checks
from official_revnet.modeling.families import Family, PretrainedFamily, StageSpec
from official_revnet.modeling.option_checks import OptionError
from official_revnet.modeling.options import Options
from official_revnet.modeling.resnet import family as resnets
from official_revnet.modeling.revnet import family as revnets
from official_revnet.modeling.stem import STEM_LEVELS
from official_revnet.reversible import couplings

FAMILIES: dict[str, Family] = {**revnets.LAYOUTS, **resnets.LAYOUTS}
CHOICES: dict[str, tuple[Any, ...]] = {
    "model_id": tuple(revnets.NETWORKS),
    "layout": tuple(FAMILIES),
    "stem": tuple(STEM_LEVELS),
    "backprop": couplings.BACKPROP_MODES,
}
_DEFAULT_PRETRAINED_LAYOUT = "rewired"
_SET_THE_STAGE_COUNT = ("filters", "block_repeats", "model_id")


def family_of(options: Options) -> Family:
    """Returns the description of the layout."""
    option_checks.check_choice("layout", options.layout, list(FAMILIES))
    return FAMILIES[options.layout]


def pretrained_family_of(options: Options) -> PretrainedFamily | None:
    """Returns the family that reads the `pretrained` weights, or None if none are named."""
    family = family_of(options)
    return family if options.pretrained and isinstance(family, PretrainedFamily) else None


def fill_in_family_defaults(options: Any, given: Container[str]) -> None:
    """Changes the fields that are not in `given` to defaults that suit the family."""
    if options.pretrained and not pretrained_family_of(options) and "layout" not in given:
        options.layout = _DEFAULT_PRETRAINED_LAYOUT
    family_of(options).fill_defaults(options, given)


def backprop_modes(options: Options) -> tuple[str, ...]:
    """Returns the values of `backprop` that the layout can take."""
    return family_of(options).backprop_modes


def stages(options: Options) -> list[StageSpec]:
    """Checks the options, and works out each stage. Raises `OptionError`."""
    _check_values(options)
    widths, depths = family_of(options).stage_sizes(options)
    count = len(widths)
    if len(depths) != count:
        raise OptionError(
            f"filters {widths} and block_repeats {depths} differ in length. Give both one entry "
            "per stage.",
            *_SET_THE_STAGE_COUNT,
        )
    modes = (
        options.backprop if option_checks.is_list(options.backprop) else [options.backprop] * count
    )
    if len(modes) != count:
        raise OptionError(
            f"backprop has {len(modes)} entries for {count} stages. Give one mode, or one per "
            "stage.",
            *("backprop", *_SET_THE_STAGE_COUNT),
        )
    first = STEM_LEVELS[options.stem]
    strides = [2**level for level in range(first, first + count)]
    stride = strides[-1] if options.output_stride is None else options.output_stride
    option_checks.check_choice("output_stride", stride, strides, *_SET_THE_STAGE_COUNT, "stem")
    top = int(math.log2(stride))  # Stages that would stride past it dilate instead.
    return [
        StageSpec(
            filters=widths[index],
            block_repeats=depths[index],
            backprop=str(modes[index]),
            level=min(level, top),
            strides=2 if first < level <= top else 1,
            dilation_rate=2 ** max(level - top, 0),
            drop_rate=options.stochastic_depth_drop_rate * (index + 1) / count,
            name=f"revblock_group_{level}",
        )
        for index, level in enumerate(range(first, first + count))
    ]


def _check_values(options: Options) -> None:
    """Refuses a value that is no choice of its option, or that the family would ignore."""
    for name, choices in CHOICES.items():
        value = getattr(options, name)
        for each in option_checks.as_list(value) if name == "backprop" else [value]:
            option_checks.check_choice(name, each, choices)
    if options.revision and not options.pretrained:
        message = "revision is that of pretrained weights. Set pretrained, or remove it."
        raise OptionError(message, "revision")
    _check_tiles(options)
    for name, owner in _options_of_other_families(family_of(options)):
        if (value := getattr(options, name)) and value != getattr(Options, name):
            raise OptionError(owner.explain_misplaced(name, options), name, "layout")


def _check_tiles(options: Options) -> None:
    size = options.tile_size
    if size is not None and (type(size) is not int or size < 0):
        message = f"tile_size is {size!r}. Give a whole number of pixels, or 0 for no tiles."
        raise OptionError(message, "tile_size")
    if size and options.stochastic_depth_drop_rate:
        raise OptionError(
            "stochastic_depth_drop_rate would drop other blocks in each tile of an image. Set it "
            "to 0, or remove tile_size.",
            *("stochastic_depth_drop_rate", "tile_size"),
        )


def _options_of_other_families(family: Family) -> Iterator[tuple[str, Family]]:
    for other in FAMILIES.values():
        yield from ((name, other) for name in other.own_options if name not in family.own_options)
