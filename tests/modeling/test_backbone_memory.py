import pytest
import tensorflow as tf
from support import memory

from official_revnet import RevNet


def peak(units, mode, **options):
    model = RevNet(38, stem="cifar", filters=[16, 32], block_repeats=[units] * 2, **options)
    images = tf.random.normal([8, 64, 64, 3])
    return memory.activation_peak(
        memory.training_step(
            lambda: model(images, training=True)["1"], lambda: model.trainable_variables, mode
        )
    )


@pytest.mark.parametrize("mode", ["eager", "function"])
@pytest.mark.parametrize(
    "options", [{"layout": "garden"}, {"layout": "paper", "exact": True}], ids=str
)
def test_four_times_the_units_need_at_most_a_tenth_more(mode, options):
    assert peak(8, mode, **options) <= 1.1 * peak(2, mode, **options)


@pytest.mark.parametrize("mode", ["eager", "function"])
def test_each_backprop_saves_more_than_the_next(mode):
    reverse, recompute, store = (
        peak(6, mode, layout="paper", backprop=each) for each in ("reverse", "recompute", "store")
    )
    assert reverse < 0.7 * recompute
    assert recompute < 0.5 * store
