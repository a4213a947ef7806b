"""The blocks of a RevNet, under the names that they have in Model Garden's `nn_blocks`."""

from official_revnet.modeling.inner_blocks import BottleneckResidualInner, ResidualInner
from official_revnet.modeling.reversible_layers import ReversibleLayer

__all__ = ["BottleneckResidualInner", "ResidualInner", "ReversibleLayer"]
