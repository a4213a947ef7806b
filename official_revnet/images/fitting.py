"""Says how an image becomes one network's input."""

import dataclasses
from typing import Any

import numpy as np

from official_revnet.images.pixel_scale import Pixels
from official_revnet.images.size_limit import SizeLimit


@dataclasses.dataclass(frozen=True, kw_only=True)
class Fitting:
    """The steps from a file to the input, in their order.

    Attributes:
      pixels: How values become 8-bit RGB, if the training images had a scale of their own.
      tile_size: If a classifier runs its backbone in tiles, their size. For another model, the
        longer side of the tiles into which an image is cut, each to be run as an image of its own.
      size_limit: What a large image is first scaled down to, smoothly. The later resizing aliases.
      mean: Per channel, of pixels from 0 to 255. It is subtracted before `stddev` divides.
      crop_fraction: A central square of this share of the shorter side is cut out.
      input_size: The network's height, width and channels.
      keeps_aspect: The image is scaled to fit and padded below or on the right, not stretched.
      pads: A classifier's image is never scaled. A smaller one than the input is padded.
      mean_image: If given, it is subtracted too, from the pixels of the resized image.
    """

    pixels: Pixels | None = None
    tile_size: int | None = None
    size_limit: SizeLimit | None = None
    mean: list[float]
    stddev: list[float]
    crop_fraction: float | None = None
    input_size: list[int]
    resize_method: str = "bilinear"
    keeps_aspect: bool = False
    pads: bool = False
    mean_image: list[Any] | None = None

    @property
    def mean_colour(self) -> tuple[int, ...]:
        """The 8-bit colour that is nearest to zero once it is normalized."""
        return tuple(round(each) for each in self.mean * (3 if len(self.mean) == 1 else 1))

    def filled_share(self, size: tuple[int, int]) -> np.ndarray:
        """Returns the shares of the input's height and width that an image of `size` fills."""
        ratios = np.divide(size[::-1], self.input_size[:2])
        return ratios / ratios.max() if self.keeps_aspect else np.ones(2)
