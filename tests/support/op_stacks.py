"""Stops TensorFlow from recording the Python stack of every op, a sixth of the time of tracing.

The stacks show only in the message of an error that a running graph raises. Tests of such messages
use the `with_op_stacks` fixture, which reaches the commands that they start too.
"""

import os

from tensorflow.python.framework import ops

from support.commands import KEEP_OP_STACKS

_create = ops._create_c_op


def install():
    ops._create_c_op = _create_without_a_stack


def _create_without_a_stack(*args, extract_traceback=True, **kwargs):
    keep = extract_traceback and bool(os.environ.get(KEEP_OP_STACKS))
    return _create(*args, extract_traceback=keep, **kwargs)
