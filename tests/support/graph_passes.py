"""Turns off the passes that TensorFlow runs over each new graph, pipeline and eager op.

They take a fifth of a tiny run's time. They can change memory and break a replay, so they stay on
wherever gradients or memory are checked, for the shared runs, and in every process of `commands`.
"""

import contextlib

import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.data.ops import dataset_ops
from tensorflow.python.eager import context

_STOCK_OPTIONS = dataset_ops.DatasetV2._apply_debug_options
_are_on = True


@contextlib.contextmanager
def switched(on):
    earlier = _are_on
    _switch(on)
    try:
        yield
    finally:
        _switch(earlier)


def _switch(on):
    global _are_on
    if on != _are_on:
        _are_on, eager = on, context.context()
        eager.ensure_initialized()
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": not on})
        pywrap_tfe.TFE_ContextSetRunEagerOpAsFunction(eager._handle, on)


def install():
    """Makes pipelines follow the switch, and stops their autotuning.

    Its thread can miss the wake-up from an iterator that is being freed. On a busy machine, a
    garbage collection then waits for up to a minute.
    """
    dataset_ops.DatasetV2._apply_debug_options = _with_options


def restore_autotuning(monkeypatch):
    monkeypatch.setattr(dataset_ops.DatasetV2, "_apply_debug_options", _STOCK_OPTIONS)


def _with_options(dataset):
    options = tf.data.Options()
    options.autotune.enabled = False
    if not _are_on:
        options.experimental_optimization.apply_default_optimizations = False
    return dataset.with_options(options)
