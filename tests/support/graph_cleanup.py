"""Frees the graphs that a test has traced, which would otherwise add up to many gigabytes.

TensorFlow registers the gradient of each traced `tf.custom_gradient` for good, and that function
holds its graph.
"""

import ctypes
import gc
import sys
import time

from tensorflow.python.framework import ops

# A collection takes longer than most tests do.
SECONDS_BETWEEN = 10
_last = time.monotonic()


def free_graphs_now_and_then():
    global _last
    if time.monotonic() - _last > SECONDS_BETWEEN:
        free_graphs()
        _last = time.monotonic()


def free_graphs():
    """Afterwards, a graph that was traced earlier can still run, but not be differentiated anew."""
    gradients = ops.gradient_registry._registry
    for name in [each for each in gradients if each.startswith("CustomGradient-")]:
        del gradients[name]
    gc.collect()
    if sys.platform == "linux":
        ctypes.CDLL(None).malloc_trim(0)
