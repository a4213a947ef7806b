"""Scales images down to what a network can use, in the same way for training and for prediction."""

import dataclasses

from PIL import Image

# Encoding a JPEG again costs some quality, so an image that is only a little too large is kept.
_LEAST_SAVING = 0.8


@dataclasses.dataclass(frozen=True)
class SizeLimit:
    """A frame of `height` by `width` pixels. An image is scaled to fit in it, or to cover it."""

    height: int
    width: int
    covers: bool = False

    def scale(self, size: tuple[int, int]) -> float:
        """Returns the factor that brings an image of this width and height to the frame."""
        return (max if self.covers else min)(self.width / size[0], self.height / size[1])

    def size_for(self, size: tuple[int, int]) -> tuple[int, int]:
        if (scale := self.scale(size)) >= _LEAST_SAVING:
            return size
        return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def shrunk(image: Image.Image, limit: SizeLimit | None) -> Image.Image:
    """Returns `image` itself if it is small enough."""
    if limit is None or (size := limit.size_for(image.size)) == image.size:
        return image
    return image.resize(size, Image.Resampling.BICUBIC, reducing_gap=3)
