"""How far around its own place in the image an output can see."""

import dataclasses
from collections.abc import Iterable

import tf_keras


@dataclasses.dataclass(frozen=True)
class Reach:
    """Along either axis, output `i` depends on no pixel but those around `i * stride`.

    Attributes:
      before, after: How many pixels that is on each side, whatever the image's size.
    """

    stride: int = 1
    before: int = 0
    after: int = 0

    def through(self, size: int, strides: int, symmetric: bool = False) -> "Reach":
        """Returns the reach after one more kernel, which is padded `same` or else `symmetric`."""
        # `same` pads least in front when the stride divides the size, and most when one is left.
        least_in_front = size // 2 if symmetric else max(size - strides, 0) // 2
        before, after = (size - 1) // 2, size - 1 - least_in_front
        return Reach(
            self.stride * strides,
            self.before + self.stride * before,
            self.after + self.stride * after,
        )

    def through_layers(self, layers: Iterable[tf_keras.layers.Layer]) -> "Reach":
        """Returns the reach after convolutions, and the pointwise layers between them."""
        reach = self
        for layer in layers:
            if isinstance(layer, tf_keras.layers.Conv2D):
                size = (layer.kernel_size[0] - 1) * layer.dilation_rate[0] + 1
                reach = reach.through(size, layer.strides[0], getattr(layer, "symmetric", False))
        return reach

    def joined_with(self, other: "Reach") -> "Reach":
        """Returns the reach of the sum of two paths."""
        return Reach(self.stride, max(self.before, other.before), max(self.after, other.after))
