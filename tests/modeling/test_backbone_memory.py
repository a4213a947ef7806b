import pytest
import tensorflow as tf
from support import memory

from official_revnet import RevNet


def peak(units, mode, **options):
    model = RevNet(38, stem="cifar", filters=[16, 32], block_repeats=[units, 1], **options)
    images = tf.random.normal([8, 64, 64, 3])
    step = memory.training_step(
        lambda: model(images, training=True)["1"], lambda: model.trainable_variables, mode
    )
    # Eager ops run one at a time, so their peak is the same in every run.
    return memory.activation_peak(step, runs=1 if mode == "eager" else 3)


@pytest.mark.parametrize("mode", ["eager", "function"])
@pytest.mark.parametrize(
    "options", [{"layout": "garden"}, {"layout": "paper", "exact": True}], ids=str
)
def test_four_times_the_units_need_at_most_a_tenth_more(mode, options):
    assert peak(8, mode, **options) <= 1.1 * peak(2, mode, **options)


def test_xla_on_a_cpu_needs_little_more_for_four_times_the_units():
    assert peak(8, "xla", layout="paper") <= 1.1 * peak(2, "xla", layout="paper")


def test_the_saving_holds_on_synchronized_replicas(strategy):
    images = tf.random.normal([8, 64, 64, 3])

    def both_replicas(units):
        with strategy.scope():
            model = RevNet(38, use_sync_bn=True, stem="cifar", filters=[16], block_repeats=[units])
        step = memory.training_step(
            lambda: model(images, training=True), lambda: model.trainable_variables, "eager"
        )
        local = strategy.experimental_local_results
        return memory.activation_peak(
            tf.function(lambda: tf.nest.flatten(local(strategy.run(step))))
        )

    # The replicas' peaks overlap by chance. Stored activations would give about 4.
    assert both_replicas(8) <= 1.3 * both_replicas(2)


@pytest.mark.parametrize("mode", ["eager", "function"])
def test_each_backprop_saves_more_than_the_next(mode):
    reverse, recompute, store = (
        peak(6, mode, layout="paper", backprop=each) for each in ("reverse", "recompute", "store")
    )
    assert reverse < 0.7 * recompute
    assert recompute < 0.5 * store


@pytest.mark.parametrize(("layout", "most"), [("garden", 5.75), ("paper", 6.6)])
def test_bottlenecks_need_little_more_than_two_streams_and_their_gradients(layout, most):
    images = tf.random.normal([8, 128, 128, 3])
    model = RevNet(56, layout=layout, filters=[64, 128], block_repeats=[2, 1])
    step = memory.training_step(
        lambda: model(images, training=True)["3"], lambda: model.trainable_variables, "function"
    )
    stream_bytes = 8 * 32 * 32 * 128 * 4

    # Keeping the stem's output, or F's activations beside its result, adds a quarter or more.
    assert 4 < memory.activation_peak(step) / stream_bytes < most
