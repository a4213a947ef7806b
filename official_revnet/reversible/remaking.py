"""Makes a recomputed function's result again, so that the layer after it need not keep that.

The stem's output would otherwise wait through the whole step for the first stage's entry. Only
graphs do this, since they skip whatever part of the result the entry does not read.
"""

import dataclasses
from collections.abc import Sequence

import tensorflow as tf

from official_revnet.reversible import fences, segment

# The attribute in which a tensor notes the origins of its parts.
_ORIGINS = "_revnet_origins"


@dataclasses.dataclass(frozen=True)
class Origin:
    """A recorded call and its inputs. It stands for the call's last result."""

    call: segment.Call
    inputs: Sequence[tf.Tensor]


def note_origins(tensor: tf.Tensor, origins: Sequence[Origin]) -> None:
    """Notes that `tensor` is the results of `origins`, joined by channel."""
    if not tf.executing_eagerly():
        setattr(tensor, _ORIGINS, list(origins))


def origins_of(tensor: tf.Tensor) -> list[Origin]:
    return getattr(tensor, _ORIGINS, [])


def remake(origins: Sequence[Origin], live: fences.Structure) -> tuple[list, fences.Structure]:
    """Returns the results of `origins`, made one at a time once `live` is ready, and `live`.

    The last is made first. Nothing waits for the earlier ones, so a graph can skip them.
    """
    results: list[tf.Tensor] = []
    for origin in reversed(origins):
        recording = origin.call.recording
        if results:
            inputs, kept, _ = fences.fence((origin.inputs, recording.kept, results))
        else:
            inputs, kept, live = fences.fence((origin.inputs, recording.kept, live))
        results.insert(0, recording.replay(inputs, kept).outputs[-1])
    return results, live
