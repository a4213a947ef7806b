"""How far around its own place in the image an output can see."""

import dataclasses
from collections.abc import Iterable

import tf_keras

_POINTWISE = (tf_keras.layers.BatchNormalization, tf_keras.layers.Activation)


@dataclasses.dataclass(frozen=True)
class Reach:
    """Along either axis, output `i` depends on no pixel but those around `i * stride`.

    Attributes:
      before, after: How many pixels that is on each side, whatever the image's size.
      needs_parity: Whether those pixels shift with the image's size, modulo the stride.
    """

    stride: int = 1
    before: int = 0
    after: int = 0
    needs_parity: bool = False

    def through(self, size: int, strides: int, symmetric: bool = False) -> "Reach":
        """Returns the reach after one more kernel, which is padded `same` or else `symmetric`."""
        # `same` pads least in front when the stride divides the size, and most when one is left.
        least_in_front = size // 2 if symmetric else max(size - strides, 0) // 2
        before, after = (size - 1) // 2, size - 1 - least_in_front
        return Reach(
            self.stride * strides,
            self.before + self.stride * before,
            self.after + self.stride * after,
            self.needs_parity or least_in_front != before,
        )

    def through_layers(self, layers: Iterable[tf_keras.layers.Layer]) -> "Reach":
        """Returns the reach after convolutions and norms. It refuses any other layer.

        Taking an unknown layer for pointwise would give tiles too little overlap, and so wrong
        outputs and gradients.
        """
        reach = self
        for layer in layers:
            if _is_plain_convolution(layer):
                size = (layer.kernel_size[0] - 1) * layer.dilation_rate[0] + 1
                reach = reach.through(size, layer.strides[0], getattr(layer, "symmetric", False))
            elif not isinstance(layer, _POINTWISE):
                raise NotImplementedError(
                    f"Tiles do not know how far {layer.name}, a {type(layer).__name__}, sees. "
                    "Remove tile_size, or account for it with `Reach.through` in its `widen`."
                )
        return reach

    def joined_with(self, other: "Reach") -> "Reach":
        """Returns the reach of the sum of two paths."""
        before, after = max(self.before, other.before), max(self.after, other.after)
        return Reach(self.stride, before, after, self.needs_parity or other.needs_parity)


def _is_plain_convolution(layer: tf_keras.layers.Layer) -> bool:
    """Says whether a layer is a padded convolution that treats both axes alike."""
    if not isinstance(layer, tf_keras.layers.Conv2D):
        return False
    settings = (layer.kernel_size, layer.strides, layer.dilation_rate)
    return (
        not isinstance(layer, tf_keras.layers.Conv2DTranspose)
        and layer.padding == "same"
        and all(down == across for down, across in settings)
    )
