"""Programs as people write them either equal plain autodiff or are refused by name."""

import collections
import dataclasses
import functools
import types

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from support import blocks, compare, memory, modes

from official_revnet import RevNet, recompute_grad, rev_block

THREE_MODES = ("eager", "function", "xla")
three_modes = pytest.mark.parametrize("mode", THREE_MODES)
both_modes = pytest.mark.parametrize("mode", ["eager", "function"])


def unwrapped(function):
    return function


def as_coupling(function):
    """Like `recompute_grad` for a function that keeps the shape, but through `rev_block`."""
    return lambda x: rev_block(tf.zeros_like(x), x, function, tf.sin)[0]


engines = pytest.mark.parametrize("wrap", [recompute_grad, as_coupling])


@pytest.fixture
def x():
    return tf.random.normal([6, 8])


@pytest.fixture
def w():
    return tf.Variable(tf.random.normal([8, 8], 0, 0.4))


def assert_equals_plain(mode, program, wrap=recompute_grad, tolerance=1e-5):
    actual = modes.run(mode, lambda: program(wrap))
    assert compare.relative_error(actual, program(unwrapped)) < tolerance


def assert_refused(mode, program, wrap, phrase):
    with pytest.raises(ValueError, match=phrase):
        modes.run(mode, lambda: program(wrap))


@pytest.mark.parametrize("mode", modes.MODES)
@pytest.mark.parametrize(
    "arguments", [(), (3,), ("text", None), (np.arange(2),), ("int",)], ids=str
)
def test_a_closure_made_just_before_the_call(mode, arguments, x, w):
    def program(wrap):
        given = [tf.range(2)] if "int" in map(str, arguments) else arguments

        def forward():
            hidden = tf.tanh(x @ w)
            return wrap(lambda *_: tf.tanh(hidden @ w))(*given)

        return compare.gradients(forward, [], lambda: [w])

    assert_equals_plain(mode, program)


def with_tape(w, x):
    with tf.GradientTape() as inner:
        inner.watch(x)
        energy = tf.reduce_sum(tf.tanh(x @ w) ** 2)
    return inner.gradient(energy, x)


def with_accumulator(w, x):
    with tf.autodiff.ForwardAccumulator(x, tf.ones_like(x)) as inner:
        y = tf.tanh(x @ w)
    return inner.jvp(y)


@pytest.mark.parametrize(
    ("mode", "function"),
    [*((mode, with_tape) for mode in THREE_MODES), ("eager", with_accumulator)],
)
@pytest.mark.parametrize(
    "wrap", [recompute_grad, as_coupling, lambda each: recompute_grad(as_coupling(each))]
)
def test_a_tape_inside_the_callable(mode, function, wrap, x, w):
    def program(wrap):
        forward = wrap(functools.partial(function, w))
        return compare.gradients(lambda x: forward(forward(x)), [x], lambda: [w])

    assert_equals_plain(mode, program, wrap, 1e-4)


def test_a_tape_inside_does_not_make_the_outer_one_keep_activations(w):
    inputs = tf.random.normal([8192, 8])

    def block(x):
        for _ in range(4):
            x = with_tape(w, x)
        return x

    def peak(function):
        def forward():
            return functools.reduce(lambda x, _: function(x), range(6), inputs)

        return memory.activation_peak(memory.training_step(forward, lambda: [w], "eager"))

    assert peak(recompute_grad(block)) < 0.4 * peak(block)


@dataclasses.dataclass
class Tally:
    total: object


WRITES = {
    "list": (list, lambda given, term: given.append(term)),
    "deque": (collections.deque, lambda given, term: given.appendleft(term)),
    "dict": (lambda: {"old": 1.0}, lambda given, term: given.update(new=term * given.pop("old"))),
    "nested": (lambda: ({"a": [0.0]},), lambda given, term: given[0]["a"].insert(0, term)),
    "dataclass": (
        lambda: Tally(tf.zeros([])),
        lambda given, term: setattr(given, "total", given.total + term),
    ),
}


@three_modes
@pytest.mark.parametrize("kind", WRITES)
def test_writes_to_a_container_reach_the_caller(mode, kind, x, w):
    make, write = WRITES[kind]

    def program(wrap):
        @wrap
        def block(x, given):
            write(given, tf.reduce_mean(tf.square(x @ w)))
            return tf.tanh(x @ w)

        def forward(x):
            given = make()
            outputs = block(x, given=given)
            if kind != "dict":
                outputs = block(outputs, given)
            return outputs, tf.nest.flatten(vars(given) if kind == "dataclass" else given)

        return compare.gradients(forward, [x], lambda: [w]), forward(x)[1]

    assert_equals_plain(mode, program)


def test_a_written_container_that_is_given_twice(x):
    shared = []
    with pytest.raises(ValueError, match="Pass that container once"):
        recompute_grad(lambda a, b: a.append(x))(shared, shared)


@three_modes
@pytest.mark.parametrize(
    ("make", "write", "path"),
    [
        (lambda: types.SimpleNamespace(n=0), lambda s: setattr(s, "n", s.n + 1), r"state\.n"),
        (lambda: types.SimpleNamespace(log=[]), lambda s: s.log.append(1), r"state\.log"),
        (lambda: Tally(0), lambda s: setattr(s, "total", s.total + 1), r"state\.total"),
        (lambda: [np.zeros(3)], lambda s: s[0].__iadd__(1), r"state\[0\]"),
        (set, lambda s: s.add(len(s)), "state"),
    ],
)
def test_a_write_that_the_replay_would_repeat(mode, make, write, path, x):
    def block(x, state):
        write(state)
        return tf.sin(x)

    def program(wrap):
        return compare.gradients(lambda x: wrap(block)(x, make()), [x])

    assert_refused(mode, program, recompute_grad, f"block writes to its argument {path}, ")


@both_modes
def test_writes_that_may_be_repeated(mode, x):
    class Owner:
        dense = None

        def __call__(self, x, names):
            self.dense = self.dense or blocks.LazyDense()
            self.last_shape, self.last_input = x.shape.as_list(), x
            names.add("owner")
            return self.dense(x)

    owner = Owner()

    def program(wrap):
        return compare.gradients(lambda x: wrap(Owner.__call__)(owner, x, set()), [x])

    assert_equals_plain(mode, program)


@both_modes
@pytest.mark.parametrize("is_training", [True, False])
def test_a_write_to_a_side_input(mode, is_training, x):
    def f(x, terms):
        terms.append(x)
        return x

    with pytest.raises(ValueError, match=r"F \(f\).*writes to its argument side_input"):
        modes.run(mode, lambda: rev_block(x, x, f, tf.sin, 1, [x], is_training=is_training))


def bound_late(wrap, function, values, x):
    """Applies `function(value, x)` for each value, but every replay gets the last."""
    loop = types.SimpleNamespace()  # AutoGraph would bind a plain loop variable in time.
    for value in values:
        loop.value = value
        x = wrap(lambda x: function(loop.value, x))(x)
    return x


@three_modes
@engines
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("use", "values"),
    [
        (lambda index, y: y * y[index], [0, 1]),
        (lambda scale, y: y * scale, [1.0, 1.01]),
        (lambda function, y: function(y), [tf.tanh, tf.sin]),
        (lambda alpha, y: tf.nn.leaky_relu(y, alpha), [0.1, 0.2]),
        (lambda flip, y: y - y * y if flip else y * y - y, [True, False]),
        (lambda rows, y: y * tf.cast(rows, y.dtype), [tf.range(8), tf.range(1, 9)]),
        (tf.function(lambda scale, y: y * scale), [1.0, 1.01]),
        (lambda scale, y: tf.cond(y[0, 0] < 99, lambda: y * scale, lambda: y), [1.0, 1.01]),
    ],
    ids=["index", "number", "function", "attribute", "order", "tensor", "traced", "branch"],
)
def test_a_value_bound_late(mode, wrap, dtype, use, values, x, w):
    """The results of the two passes differ by a thousandth or less."""

    def function(value, x):
        return x + 1e-3 * use(value, x @ tf.cast(w, dtype))

    def program(wrap):
        return compare.gradients(
            lambda x: bound_late(wrap, function, values, x), [tf.cast(x, dtype)]
        )

    assert_refused(mode, program, wrap, "bind loop variables")


@three_modes
@engines
def test_a_tensor_with_a_gradient_bound_late_though_its_value_is_the_same(mode, wrap, x, w):
    def program(wrap):
        scales = [tf.ones([]) * 2, tf.ones([]) * 2]
        return compare.gradients(lambda *given: bound_late(wrap, tf.multiply, given, x), scales)

    assert_refused(mode, program, wrap, "another tensor or variable from outside")


@both_modes
def test_tensors_without_a_gradient_may_be_rebound_to_equal_ones(mode, x, w):
    def function(value, x):
        return value[0] * tf.roll(x @ w, value[1], 1)

    def program(wrap, step=0):
        values = [(tf.constant(0.5), tf.argmax(w[0]) + step * index) for index in range(2)]
        return compare.gradients(lambda x: bound_late(wrap, function, values, x), [x], lambda: [w])

    assert_equals_plain(mode, program)
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match="Python state"):
        modes.run(mode, lambda: program(recompute_grad, step=1))


@three_modes
@engines
def test_a_cached_value(mode, wrap, x, w):
    def program(wrap, compute):
        cached = functools.cache(compute)
        return compare.gradients(wrap(lambda x: tf.tanh(x @ w @ cached())), [x], lambda: [w])

    of_weights = functools.partial(program, compute=lambda: w @ w)
    assert_refused(mode, of_weights, wrap, "had computed and cached")
    for compute in (lambda: tf.sin(tf.eye(8)), lambda: tf.constant(np.eye(8, dtype="f"))):
        assert_equals_plain(mode, functools.partial(program, compute=compute), wrap)


@three_modes
@engines
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_numpy_noise_in_one_element(mode, wrap, dtype):
    places = iter([5, 6])

    def drop_one(x):
        return x * tf.constant(np.arange(4096).reshape(64, 64) != next(places), x.dtype)

    def program(wrap):
        return compare.gradients(wrap(drop_one), [tf.ones([64, 64], dtype)])

    assert_refused(mode, program, wrap, "random numbers from NumPy")


@both_modes
@engines
@pytest.mark.parametrize("place", [0, 2_000, 4_095])
def test_one_element_that_changes_out_of_sight(mode, wrap, place):
    masks = iter([np.ones(4096, "f"), (np.arange(4096) != place).astype("f")])

    def drop_one(x):
        return x * tf.reshape(tf.numpy_function(lambda: next(masks), [], tf.float32), [64, 64])

    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match="numbers from NumPy"):
        modes.run(mode, lambda: compare.gradients(wrap(drop_one), [tf.ones([64, 64])]))


def test_a_failed_check_of_values_gives_nan_under_xla(x):
    def forward(x):
        values = tf.unstack(tf.argsort(x[0])[:2])
        return bound_late(recompute_grad, lambda n, x: tf.sin(x) * tf.cast(n, x.dtype), values, x)

    assert np.isnan(modes.run("xla", lambda x: compare.gradients(forward, [x]), x)).all()


def test_numbers_that_python_takes_from_a_rebuilt_stream(x):
    def f(x):
        return tf.sin(x) / float(tf.reduce_max(x))

    actual, expected = (
        compare.gradients(lambda *x, block=block: block(*x, f, f, 4), [x, x + 1])
        for block in (rev_block, blocks.plain)
    )
    assert compare.relative_error(actual, expected) < 1e-4


@both_modes
def test_a_callable_that_knows_its_pass_may_run_other_ops(mode, x):
    def function(x, is_recomputing=False):
        return tf.square(x) if is_recomputing else x * x

    assert_equals_plain(mode, lambda wrap: compare.gradients(wrap(function), [x]))


@pytest.mark.parametrize("mode", [*modes.MODES, "tape_outside"])
def test_an_optimizer_steps_before_the_backward_pass(mode):
    images = tf.random.normal([4, 8, 8, 3])

    def gradient(backprop):
        tf_keras.utils.set_random_seed(0)
        net = RevNet(38, stem="cifar", filters=[8], block_repeats=[2], backprop=backprop)
        optimizer = tf_keras.optimizers.Adam(0.1)
        optimizer.build(net.trainable_variables)
        forward = tf.function(net) if mode == "tape_outside" else net

        def step():
            with tf.GradientTape() as first, tf.GradientTape() as second:
                second.watch(images)
                score = compare.wavy_loss(forward(images, training=True))
            optimizer.minimize(score, net.trainable_variables, tape=first)
            return second.gradient(score, images)

        return modes.run(mode.replace("tape_outside", "eager"), step), net.trainable_variables[0]

    stored = None if mode == "tape_outside" else gradient("store")
    for backprop in ("reverse", "recompute"):
        if mode == "tape_outside":
            with pytest.raises(tf.errors.InvalidArgumentError, match="Take all gradients before"):
                gradient(backprop)
        else:
            assert max(map(compare.relative_error, gradient(backprop), stored)) < 1e-3


@three_modes
def test_a_later_function_rewrites_a_weight_that_an_earlier_one_read(mode, x, w):
    start = w.numpy()

    def g(x):
        w.assign(0.5 * w)
        return tf.sin(x)

    def step(block):
        w.assign(start)
        return compare.gradients(lambda *x: block(*x, lambda x: tf.tanh(x @ w), g, 2), [x, x + 1])

    actual = modes.run(mode, lambda: step(rev_block))
    assert compare.relative_error(actual, step(blocks.plain)) < 1e-5


def test_the_weights_kept_for_an_eager_replay_are_not_copied_by_the_update():
    kernels = [tf.Variable(tf.zeros([512, 512])) for _ in range(8)]
    change = tf.ones([512, 512])

    def step():
        x = tf.ones([1, 512])
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(x)
            y, _ = rev_block(x, x, [lambda x, k=k: x @ k for k in kernels], tf.sin, 8)
        tape.gradient(y, x)
        before = tf.config.experimental.get_memory_info("CPU:0")["current"]
        for kernel in kernels:
            kernel.assign_sub(change)
        return tf.config.experimental.get_memory_info("CPU:0")["current"] - before

    assert step() < change.numpy().nbytes


@both_modes
def test_an_all_reduce_inside_the_callable(mode, strategy, x):
    with strategy.scope():
        norm = tf_keras.layers.BatchNormalization(synchronized=True)
        norm.build(x.shape)
    shares = strategy.experimental_distribute_values_from_function(
        lambda context: x[3 * context.replica_id_in_sync_group :][:3]
    )

    def program(wrap):
        def step(x):
            return compare.gradients(wrap(lambda x: norm(tf.sin(x), training=True)), [x])

        return strategy.experimental_local_results(strategy.run(step, [shares]))

    assert_equals_plain(mode, program)
