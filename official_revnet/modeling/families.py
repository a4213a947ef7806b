"""The description that each family of networks gives of itself.

`RevNet` is a stem and then stages. The option `layout` picks a `Family`, which says what those are
made of, which options it reads, and which backward passes it allows. Nothing else asks for the
layout's name. To add a family, subclass `Family` in a new folder and list it in `layouts.FAMILIES`.
"""

import abc
import dataclasses
from collections.abc import Container
from typing import Any, TextIO

import tensorflow as tf
import tf_keras

from official_revnet.modeling.factories import LayerFactory
from official_revnet.modeling.options import Options
from official_revnet.modeling.stem import Stem
from official_revnet.reversible import couplings


@dataclasses.dataclass(frozen=True)
class StageSpec:
    """One stage. `level` is log2 of its output's stride in the image."""

    filters: int
    block_repeats: int
    backprop: str
    level: int
    strides: int
    dilation_rate: int
    drop_rate: float
    name: str


@dataclasses.dataclass(frozen=True)
class Blueprint:
    """All that a family needs to make one network's layers."""

    options: Options
    stages: list[StageSpec]
    factory: LayerFactory
    policy: tf_keras.mixed_precision.Policy
    data_format: str

    @property
    def layer_arguments(self) -> dict[str, Any]:
        """The keywords that every `ImageLayer` takes."""
        return {"data_format": self.data_format, "dtype": self.policy}

    def make_stem(self, filters: int, symmetric: bool = False) -> Stem:
        """Returns the usual stem, which is recomputed unless the first stage is stored."""
        recomputed, factory = self.stages[0].backprop != "store", self.factory.as_arguments()
        kind, common = self.options.stem, self.layer_arguments
        return Stem(kind, filters, recomputed, factory, symmetric, name="stem", **common)


class Family(abc.ABC):
    """One layout of a family of networks.

    Attributes:
      layout: The value of that option which picks it.
      own_options: The options that it reads and some other family does not. That one refuses them.
      fixed_arguments: The arguments of `RevNet` that it sets itself, whatever an experiment says.
      backprop_modes: The values of `backprop` that it can take, the leanest first.
    """

    own_options: tuple[str, ...] = ()
    fixed_arguments: tuple[str, ...] = ()
    backprop_modes: tuple[str, ...] = couplings.BACKPROP_MODES

    def __init__(self, layout: str) -> None:
        self.layout = layout

    @abc.abstractmethod
    def stage_sizes(self, options: Options) -> tuple[list[int], list[int]]:
        """Returns each stage's width and number of units. Raises `OptionError` for bad options."""

    @abc.abstractmethod
    def make_stem(self, blueprint: Blueprint) -> Stem:
        """Returns the layer that takes the images."""

    @abc.abstractmethod
    def apply_stages(self, blueprint: Blueprint, inputs: tf.Tensor) -> list[tf.Tensor]:
        """Applies a new `Stage` for each of the blueprint's, and returns the output of each."""

    def fill_defaults(self, options: Options, given: Container[str]) -> None:
        """Sets the options that are not in `given`, where the usual default does not suit."""
        if options.backprop == "reverse" and "backprop" not in given:
            options.backprop = self.backprop_modes[0]

    def fit_factory(self, factory: LayerFactory) -> LayerFactory:
        """Returns the factory with the family's `fixed_arguments`."""
        return factory

    def explain_misplaced(self, name: str, options: Options) -> str:
        """Says what to do about one of `own_options` that was given with another family."""
        value = getattr(options, name)
        return f"{name} is {value}, which layout {options.layout} has no use for. Remove it."


class PretrainedFamily(Family):
    """A family that takes the option `pretrained`.

    Attributes:
      shape_options: The options that the weights set.
    """

    shape_options: tuple[str, ...] = ()

    @abc.abstractmethod
    def read_shape(self, options: Options) -> dict[str, Any]:
        """Returns the `shape_options`, from `options` if it has them all or else the weights."""

    @abc.abstractmethod
    def read_weights(
        self, options: Options, bar: TextIO | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Returns the weights, which have a `revision`, and the `shape_options` that they set."""

    @abc.abstractmethod
    def assign_weights(self, weights: Any, backbone: Any) -> None:
        """Gives every variable of a `RevNet` of their shape its published value."""

    @abc.abstractmethod
    def explain_freezing(self, options: Options) -> str | None:
        """Returns a warning if the published weights serve this network only once it is trained."""
