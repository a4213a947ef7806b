"""The settings of a `RevNetClassifier`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import tensorflow as tf


@dataclasses.dataclass
class HParams:
    """A classifier's settings, to change before making it. `RevNet` documents most of them.

    Attributes:
      batch_size: The paper's, for your loop. The classifier takes any.
      weight_decay: The L2 term's gradient is this times each kernel.
      dtype: A type or a policy name. A half-precision type means mixed precision.
    """

    model_id: int
    stem: str
    image_size: int
    n_classes: int
    batch_size: int
    weight_decay: float
    layout: str = "paper"
    filters: Sequence[int] | None = None
    block_repeats: Sequence[int] | None = None
    backprop: str | Sequence[str] = "reverse"
    exact: bool = False
    stochastic_depth_drop_rate: float = 0.0
    data_format: str = "channels_last"
    dtype: Any = tf.float32
    norm_momentum: float = 0.9
    norm_epsilon: float = 1e-5
    _input_shape: tuple[int | None, ...] | None = dataclasses.field(default=None, init=False)

    @property
    def input_shape(self) -> tuple[int | None, ...]:
        """One image's shape. Until you set it, it follows `data_format`."""
        size = (self.image_size, self.image_size)
        return self._input_shape or (
            (3, *size) if self.data_format == "channels_first" else (*size, 3)
        )

    @input_shape.setter
    def input_shape(self, shape: Sequence[int | None]) -> None:
        self._input_shape = tuple(shape)

    def add_hparam(self, name: str, value: Any) -> None:
        """Sets an attribute, old or new."""
        setattr(self, name, value)
