"""The backbone's options, and the stages that they describe.

`Options` declares each once. `RevNet`'s keywords, the `revnet:` block of a YAML file, the checks of
its values and the rule for what a rerun may change all come from here.
"""

import dataclasses
import math
from collections.abc import Container, Iterator
from typing import Any

from official_revnet.modeling.families import checks
from official_revnet.modeling.families.checks import OptionError
from official_revnet.modeling.families.description import Family, PretrainedFamily, StageSpec
from official_revnet.modeling.resnet import family as resnets
from official_revnet.modeling.revnet import family as revnets
from official_revnet.modeling.stem import STEM_LEVELS
from official_revnet.reversible import couplings

FAMILIES: dict[str, Family] = {**revnets.LAYOUTS, **resnets.LAYOUTS}
_DEFAULT_PRETRAINED_LAYOUT = "rewired"
_SET_THE_STAGE_COUNT = ("filters", "block_repeats", "model_id")
NETWORKS, Network, RESNET_LAYOUTS = revnets.NETWORKS, revnets.Network, resnets.LAYOUTS


def _option(default: Any, choices: Any = (), *, may_change: bool = False) -> Any:
    """Declares an option. One that `may_change` leaves the meaning of trained weights alone."""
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
      bn_trainable: False freezes every norm, its statistics included, whatever `trainable` is.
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
      tile_size: The side of the largest window that is run at once, overlap included. Memory then
        no longer grows with the image. It needs frozen norms, and changes neither weights nor
        outputs. None or 0 runs the image whole.
    """

    model_id: int = _option(56, NETWORKS)
    layout: str = _option("garden", FAMILIES)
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
    tile_size: int | None = _option(None, may_change=True)


FIELDS = {field.name: field.metadata for field in dataclasses.fields(Options)}


def family_of(options: Options) -> Family:
    """Returns the description of the layout."""
    checks.check_choice("layout", options.layout, list(FAMILIES))
    return FAMILIES[options.layout]


def pretrained_family_of(options: Options) -> PretrainedFamily | None:
    """Returns the family that reads the `pretrained` weights, or None if none are named."""
    family = family_of(options)
    return family if options.pretrained and isinstance(family, PretrainedFamily) else None


def settle(options: Any, given: Container[str]) -> None:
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
    modes = options.backprop if checks.is_list(options.backprop) else [options.backprop] * count
    if len(modes) != count:
        raise OptionError(
            f"backprop has {len(modes)} entries for {count} stages. Give one mode, or one per "
            "stage.",
            *("backprop", *_SET_THE_STAGE_COUNT),
        )
    first = STEM_LEVELS[options.stem]
    strides = [2**level for level in range(first, first + count)]
    stride = strides[-1] if options.output_stride is None else options.output_stride
    checks.check_choice("output_stride", stride, strides, *_SET_THE_STAGE_COUNT, "stem")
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
    for name, field in FIELDS.items():
        value = getattr(options, name)
        for each in checks.as_list(value) if name == "backprop" else [value]:
            checks.check_choice(name, each, field["choices"] or [each])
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
