import pytest
from tf_keras import layers

from official_revnet.modeling.reach import Reach


@pytest.mark.parametrize(
    "layer",
    [
        layers.DepthwiseConv2D(3, padding="same"),
        layers.SeparableConv2D(2, 3, padding="same"),
        layers.Conv2DTranspose(2, 3, padding="same"),
        layers.Conv2D(2, (1, 3), padding="same"),
        layers.Conv2D(2, 3),
        layers.MaxPool2D(padding="same"),
        layers.GroupNormalization(),
    ],
)
def test_a_layer_whose_reach_is_not_known_is_refused(layer):
    with pytest.raises(NotImplementedError, match=type(layer).__name__):
        Reach().through_layers([layer])


def test_norms_and_activations_add_nothing_to_a_convolutions():
    convolution = layers.Conv2D(2, 3, padding="same", dilation_rate=2)
    row = [layers.BatchNormalization(), convolution, layers.Activation("relu")]
    assert Reach().through_layers(row) == Reach(1, 2, 2)
