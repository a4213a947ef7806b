"""A backbone with `tile_size`, against plain autodiff on the whole image."""

import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from support import compare, memory, modes, tiled

from official_revnet import RevNet, keras3
from official_revnet.modeling.tiles import windows

TILE = 128


def drawn_case(seed, folder):
    """Returns a backbone with tiles, its reference, and images that need several windows."""
    random, layout = np.random.default_rng(seed), tiled.LAYOUTS[seed % 4]
    policies = ["recompute", "store"] if layout == "resnet" else ["reverse", "recompute", "store"]
    backprop = policies[seed // 4 % len(policies)]
    model, reference = tiled.with_reference(layout, seed // 4 % 2, folder, backprop=backprop)
    tile = int(model.tiling().margins().smallest_tile * random.uniform(1.2, 1.5))
    model.set_tile_size(tile)
    # The second side is sometimes shorter than a tile.
    shares = random.permutation([random.uniform(1.1, 1.5), random.choice([0.1, 1.1])])
    return model, reference, tiled.images(2, *(int(tile * each) for each in shares), seed=seed)


@pytest.mark.parametrize("seed", range(12))
def test_outputs_and_gradients_are_those_of_the_whole_image(seed, tmp_path):
    model, reference, x = drawn_case(seed, tmp_path)
    outputs, grads = tiled.outputs_and_gradients(model, x)
    expected_outputs, expected = reference(x)
    assert tiled.worst_error(outputs, expected_outputs) < 1e-5
    for part in (slice(0, 1), slice(1, None)):
        assert compare.degrees(grads[part], expected[part]) < 0.05
        assert compare.relative_error(grads[part], expected[part]) < 1e-3


@pytest.mark.parametrize(("seed", "side"), [(0, "before"), (5, "after"), (2, "after")])
def test_that_check_fails_with_too_little_overlap(seed, side, tmp_path, monkeypatch):
    model, reference, x = drawn_case(seed, tmp_path)
    exact = windows.Margins.for_reaches

    def halved(reaches):
        margins = exact(reaches)
        return dataclasses.replace(margins, **{side: getattr(margins, side) // 2})

    monkeypatch.setattr(windows.Margins, "for_reaches", halved)
    assert tiled.worst_error(model(x), reference(x)[0]) > 1e-5


def untiled(model, x):
    tile = model.tile_size
    model.set_tile_size(None)
    results = tiled.outputs_and_gradients(model, x)
    model.set_tile_size(tile)
    return results


def assert_same(actual, expected, tolerance=1e-5):
    assert tiled.worst_error(actual[0], expected[0]) < tolerance
    assert compare.relative_error(actual[1][0], expected[1][0]) < 10 * tolerance
    assert compare.relative_error(actual[1][1:], expected[1][1:]) < 10 * tolerance


@pytest.mark.parametrize("mode", modes.MODES[1:])
def test_in_a_graph(mode):
    model, x = tiled.small(tile_size=TILE), tiled.images(2, 141, 170)
    assert_same(modes.run(mode, lambda: tiled.outputs_and_gradients(model, x)), untiled(model, x))


@pytest.mark.parametrize("compiled", [False, True])
def test_one_trace_takes_any_size(compiled):
    model = tiled.small(tile_size=TILE)
    step = tf.function(
        lambda x: tiled.outputs_and_gradients(model, x),
        input_signature=[tf.TensorSpec([None, None, None, 3])],
        jit_compile=compiled,
    )
    for shape in [(2, 133, 190), (1, 9, 30)]:
        assert_same(step(x := tiled.images(*shape)), untiled(model, x))


def test_a_tape_outside_the_function_reaches_the_images_too():
    model, x = tiled.small(tile_size=TILE), tiled.images(1, 40, 170)
    traced = tf.function(lambda x: model(x, training=True))
    grads = compare.gradients(traced, [x], lambda: model.trainable_variables)
    expected = untiled(model, x)[1]
    assert compare.relative_error(grads[0], expected[0]) < 1e-4
    assert compare.relative_error(grads[1:], expected[1:]) < 1e-4


@pytest.mark.parametrize(
    "options",
    [
        {"output_stride": 4, "tile_size": 140},
        {"exact": True, "block_repeats": [2, 1], "tile_size": 170},
        {"dtype": "float64"},
    ],
)
def test_with_other_options(options):
    model = tiled.small(**{"tile_size": TILE} | options)
    x = tf.cast(tiled.images(1, 31, 215), model.input.dtype)
    assert_same(tiled.outputs_and_gradients(model, x), untiled(model, x))


def test_channels_first():
    specs = tf_keras.layers.InputSpec(shape=[None, 3, None, None])
    model = tiled.small(tile_size=TILE, data_format="channels_first", input_specs=specs)
    x = tf.transpose(tiled.images(2, 135, 150), [0, 3, 1, 2])
    assert_same(tiled.outputs_and_gradients(model, x), untiled(model, x))


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16"])
def test_mixed_precision_adds_no_error_to_its_own(policy):
    precise, model = tiled.small(), tiled.small(tile_size=TILE, dtype=policy)
    model.set_weights(precise.get_weights())
    x = tiled.images(1, 24, 200)
    truth = tiled.outputs_and_gradients(precise, x)[1][1:]
    outputs, grads = tf.function(lambda: tiled.outputs_and_gradients(model, x))()
    assert outputs["3"].dtype == policy.removeprefix("mixed_") and grads[1].dtype == tf.float32
    whole = compare.degrees(untiled(model, x)[1][1:], truth)
    assert compare.degrees(grads[1:], truth) < 1.2 * whole + 0.05


def test_on_two_replicas(strategy):
    with strategy.scope():
        model = tiled.small(tile_size=TILE)
    x = tiled.images(2, 20, 170)

    def step():
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        return tiled.outputs_and_gradients(model, tf.gather(x, [replica]))

    results = strategy.experimental_local_results(tf.function(lambda: strategy.run(step))())
    for replica, result in enumerate(results):
        assert_same(result, untiled(model, x[replica : replica + 1]))


def test_the_graph_does_not_grow_with_the_tiles():
    model = tiled.small(tile_size=TILE)
    step = tf.function(lambda x: tiled.outputs_and_gradients(model, x))

    def count_ops(side):
        graph = step.get_concrete_function(tf.TensorSpec([1, side, side, 3])).graph.as_graph_def()
        return len(graph.node) + sum(len(each.node_def) for each in graph.library.function)

    assert count_ops(200) == count_ops(20_000)


def test_levels_that_are_not_asked_for_take_no_memory():
    model = tiled.small(filters=[32, 32, 32], block_repeats=[1, 1, 1], tile_size=384)

    def peak(side, **arguments):
        x = tiled.images(1, 384, side)
        forward = lambda: model(x, training=True, **arguments)["4"]  # noqa: E731
        step = memory.training_step(forward, lambda: model.trainable_variables, "function")
        return memory.activation_peak(step, runs=1)

    first_level = (384 // 4) * (2944 // 4) * 32 * 4
    short, long = (peak(side, levels=["4"]) for side in (544, 2944))
    assert long - short < 0.3 * first_level
    assert peak(2944) - long > first_level


def test_unread_levels_are_nan_and_unknown_ones_are_refused():
    model, x = tiled.small(tile_size=TILE), tiled.images(1, 21, 170)
    expected = model(x)
    model.unread_levels = frozenset("2")
    outputs = model(x)
    assert outputs["2"].shape == expected["2"].shape and np.isnan(outputs["2"]).all()
    np.testing.assert_allclose(outputs["3"], expected["3"], atol=1e-6)
    with pytest.raises(ValueError, match="some of these: 2, 3"):
        model(x, levels=["5"])


def test_live_norms_are_refused_in_training_only():
    model, x = tiled.small(tile_size=TILE, bn_trainable=True), tiled.images(1, 20, 170)
    for training in (True, tf.constant(True)):
        with pytest.raises(ValueError, match="bn_trainable"):
            model(x, training=training)
    outputs = model(x, training=False)
    model.trainable = False
    assert tiled.worst_error(model(x, training=True), outputs) == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stochastic_depth_drop_rate": 0.1}, "stochastic_depth_drop_rate would drop other"),
        ({"tile_size": 512.0}, "whole number"),
        ({"tile_size": -1}, "whole number"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        tiled.small(**{"tile_size": TILE} | options)


def test_a_weight_that_changes_before_the_backward_pass_is_refused():
    model = tiled.small(tile_size=TILE)
    with tf.GradientTape() as tape:
        loss = compare.wavy_loss(model(tiled.images(1, 20, 140), training=True))
    model.trainable_variables[0].assign_add(tf.ones_like(model.trainable_variables[0]))
    with pytest.raises(tf.errors.InvalidArgumentError, match="changed between"):
        tape.gradient(loss, model.trainable_variables)


def test_weights_and_files_are_the_same_with_and_without_tiles(tmp_path):
    model, whole, x = tiled.small(tile_size=TILE), tiled.small(), tiled.images(1, 20, 170)
    path = tf.train.Checkpoint(model=model).write(tmp_path / "tiled")
    tf.train.Checkpoint(model=whole).read(path).assert_consumed()
    assert tiled.worst_error(model(x), whole(x)) < 1e-5
    model.save(tmp_path / "model.keras")
    loaded = tf_keras.models.load_model(tmp_path / "model.keras")
    assert isinstance(loaded, RevNet) and loaded.tile_size == TILE
    assert tiled.worst_error(loaded(x), whole(x)) < 1e-5


@pytest.mark.parametrize(
    ("library", "levels"), [(tf_keras, None), (keras, ["3"])], ids=["tf_keras", "keras3"]
)
def test_fit_trains_as_it_does_without_tiles(library, levels):
    x, y, trained = tiled.images(2, 24, 170), tf.constant([[1.0], [-1.0]]), []
    for tile in (TILE, None):
        backbone = (keras3.RevNet if library is keras else RevNet)(
            **tiled.TWO_STAGES, tile_size=tile
        )
        inputs = library.Input([None, None, 3])
        pooled = library.layers.GlobalAveragePooling2D()(backbone(inputs, levels=levels)["3"])
        model = library.Model(inputs, library.layers.Dense(1)(pooled))
        if not trained:
            start = model.get_weights()
        model.set_weights(start)
        model.compile(library.optimizers.SGD(0.01), "mse")
        model.fit(x, y, verbose=0)
        trained.append([new - old for new, old in zip(model.get_weights(), start, strict=True)])
    assert compare.relative_error(*trained) < 1e-3
