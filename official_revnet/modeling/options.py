"""The backbone's options.

`Options` declares each once. `RevNet`'s keywords, the `revnet:` block of a YAML file and the rule
for what a rerun may change all come from here. `layouts` checks their values.
"""

import dataclasses
from typing import Any


def _option(default: Any, *, may_change: bool = False) -> Any:
    """Declares an option. One that `may_change` leaves the meaning of trained weights alone."""
    return dataclasses.field(default=default, metadata={"may_change": may_change})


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

    model_id: int = _option(56)
    layout: str = _option("garden")
    stem: str = _option("imagenet")
    block_repeats: list[int] | None = _option(None)
    filters: list[int] | None = _option(None)
    backprop: str | list[str] = _option("reverse", may_change=True)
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
