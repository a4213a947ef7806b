"""Reports how far each stage's rebuilt activations are from the true ones."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf
import tf_keras
from official.core import config_definitions

from official_revnet.hardware import precision
from official_revnet.modeling.stages import Stage

_PREFIX = "reconstruction_error/"
# In half precision, rebuilding adds half to the gradients' error at about eight steps of the type.
# TF32 has float16's steps. In true float32 the gradients have no other error to speak of, and are
# about four degrees off at its level.
_WARNING_LEVELS = {
    "bfloat16": 8 * 2**-7,
    "float16": 8 * 2**-10,
    "tf32": 8 * 2**-10,
    "float32": 1e-3,
}


class Monitor:
    """Keeps each stage's mean error, from a sample of the last stream that it rebuilds."""

    def __init__(self, model: tf_keras.Model) -> None:
        self._means: dict[str, tf_keras.metrics.Mean] = {}
        for stage in model.submodules:
            # Watching a frozen stage would force a backward pass that nothing else needs.
            is_trained = isinstance(stage, Stage) and stage.trainable
            if is_trained and stage.rebuilds and not stage.exact:
                mean = self._means[_PREFIX + stage.name] = tf_keras.metrics.Mean(dtype=tf.float32)
                stage.on_drift = lambda error, mean=mean: mean.update_state(error)

    def collect(self) -> dict[str, tf.Tensor]:
        """Returns the means since the last call, as logs."""
        logs = {name: mean.result() for name, mean in self._means.items()}
        for mean in self._means.values():
            mean.reset_state()
        return logs


class Warner:
    """An Orbit train action that warns, once, of more error than the precision explains."""

    def __init__(
        self, runtime: config_definitions.RuntimeConfig, say: Callable[[str], None]
    ) -> None:
        self._level = _WARNING_LEVELS[precision.operand_type(runtime)]
        self._say = say
        self._warned = False

    def __call__(self, logs: Mapping[str, Any]) -> None:
        errors = [(float(value), name) for name, value in logs.items() if name.startswith(_PREFIX)]
        error, name = max(errors, default=(0.0, ""))
        if error > self._level and not self._warned:
            self._warned = True
            self._say(
                f"warning: {name.removeprefix(_PREFIX)} rebuilds its activations with an error of "
                f"{error:.2%}, which may add much to the gradients' error. `revnet check` "
                "measures that. Set `exact: true` under task.model.backbone.revnet to remove it."
            )
