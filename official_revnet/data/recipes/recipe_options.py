"""What the user has asked of the experiment."""

import dataclasses
from pathlib import Path
from typing import Any

Config = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Origin:
    """A trained run to start from.

    Attributes:
      revnet, norm_activation: Those blocks of its config.
      side: If it is a classifier, that of a square with as many pixels as its input.
      files: Those of its checkpoint.
    """

    revnet: Config
    norm_activation: Config
    side: int | None
    files: list[Path]


@dataclasses.dataclass(frozen=True)
class RecipeOptions:
    """Whatever is left out is chosen to suit the data.

    Attributes:
      image_size: The longer side of the network's input.
      pretrained: The weights to fine-tune. If it is empty, they are chosen too.
      no_mirror: Whether left and right matter, so that training must not mirror the images.
      keep_size: Whether to store the images whole, however large.
      tile_size: If given, the network gets every pixel, in tiles of this size.
    """

    image_size: int | None = None
    pretrained: str | None = None
    init: Origin | None = None
    no_mirror: bool = False
    keep_size: bool = False
    tile_size: int | None = None

    @property
    def fine_tunes(self) -> bool:
        return self.pretrained is not None or self.init is not None
