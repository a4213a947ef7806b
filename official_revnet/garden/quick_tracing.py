"""Traces without AutoGraph where that works, since converting code takes longer than tracing it.

Little of Model Garden needs the conversion, and which part does depends on the config. Code that
needs it fails as it is traced, with a TypeError, and is then traced again with it.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from official_revnet.reversible.compat import tf_internals


def function(plain: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Does as `tf.function`, with its `options`."""
    unconverted = tf.autograph.experimental.do_not_convert(plain)
    return with_fallback(tf.function(unconverted, **options), tf.function(plain, **options))


def with_fallback(quick: Callable[..., Any], converted: Callable[..., Any]) -> Callable[..., Any]:
    """Returns a function that calls `quick`, or `converted` once that has proved to be needed."""
    needs_conversion = False

    @tf_internals.unconverted
    def call(*args: Any) -> Any:
        nonlocal needs_conversion
        if not needs_conversion:
            try:
                return quick(*args)
            except TypeError:
                needs_conversion = True
        return converted(*args)

    return call
