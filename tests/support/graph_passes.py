"""Turns off passes that TensorFlow runs over each new graph, pipeline and eager op.

They take a fifth of a tiny run's time. But those of graphs can change memory and break a replay, so
they stay on wherever gradients or memory are checked, for the shared runs, and in `commands`.
"""

import contextlib

import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.data.ops import dataset_ops
from tensorflow.python.eager import context

_STOCK_OPTIONS = dataset_ops.DatasetV2._apply_debug_options


def install():
    """Runs eager ops directly, makes pipelines follow the switch, and stops their autotuning.

    Its thread can miss the wake-up from an iterator that is being freed. On a busy machine, a
    garbage collection then waits for up to a minute.
    """
    _wrap_eager_ops_in_graphs(False)
    dataset_ops.DatasetV2._apply_debug_options = _with_options


@contextlib.contextmanager
def switched(on):
    earlier = _are_on()
    _switch(on)
    try:
        yield
    finally:
        _switch(earlier)


@contextlib.contextmanager
def as_users_have_them():
    dataset_ops.DatasetV2._apply_debug_options = _STOCK_OPTIONS
    _wrap_eager_ops_in_graphs(True)
    try:
        with switched(True):
            yield
    finally:
        install()


def _are_on():
    return not tf.config.optimizer.get_experimental_options()["disable_meta_optimizer"]


def _switch(on):
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": not on})


def _wrap_eager_ops_in_graphs(wraps):
    context.ensure_initialized()
    pywrap_tfe.TFE_ContextSetRunEagerOpAsFunction(context.context()._handle, wraps)


def _with_options(dataset):
    options = tf.data.Options()
    options.autotune.enabled = False
    if not _are_on():
        options.experimental_optimization.apply_default_optimizations = False
    return dataset.with_options(options)
