"""Scales images down to what a network can use, in the same way for training and for prediction."""

import dataclasses

# Encoding a JPEG again costs some quality, so an image that is only a little too large is kept.
LEAST_SAVING = 0.8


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
        if (scale := self.scale(size)) >= LEAST_SAVING:
            return size
        return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)
