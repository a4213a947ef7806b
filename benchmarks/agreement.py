"""Compares one real train step on a device, compiled, with the same step on the CPU without XLA.

Both start from the same weights and batch, and float32 uses every bit, without a GPU's TF32. The
optimizer is SGD without weight decay, so that the update shows the gradients. Each kernel's update
counts alike, or the head's would hide the rest. The networks are narrow, so that their weights can
travel with their programs.
"""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import programs

PRECISIONS = ("float32", "bfloat16")
# By name: the workload of `whole_steps`, the batch, the image's side, and the `revnet:` block.
TASKS: dict[str, tuple[str, int, int, dict[str, Any]]] = {
    "classifier": ("trainer", 8, 128, {}),
    "tiles": ("trainer", 2, 384, {"bn_trainable": False, "tile_size": 256}),
    "retinanet": ("retinanet", 2, 256, {"layout": "paper"}),
}
_BACKBONE = {"model_id": 56, "filters": [16, 32], "block_repeats": [3, 3]}
_TINY_BACKBONE = {"model_id": 56, "filters": [8, 8], "block_repeats": [2, 1]}
_RETINANET = {
    "min_level": 3,
    "max_level": 3,
    "num_classes": 3,
    "decoder": {"fpn": {"num_filters": 16}},
    "head": {"num_filters": 16, "num_convs": 1},
}
_OPTIMIZER = {
    "optimizer": {"type": "sgd"},
    "learning_rate": {"type": "constant", "constant": {"learning_rate": 0.1}},
    "warmup": {"type": None},
}
# A device may differ from the CPU by this, and by twice what bfloat16 does to the CPU's own step.
_MOST_DEGREES, _MOST_OF_A_LOSS_OR_LENGTH = 10.0, 0.05


class Outcome(NamedTuple):
    """A step's loss, and the change of each kernel."""

    loss: float
    update: list[np.ndarray]


def with_tensorflow(task: str, tiny: bool, device: str) -> list[dict[str, Any]]:
    """Returns the figures of each precision."""
    steps = _Steps(task, tiny)
    on_cpu = [steps.take(each, "CPU:0", compiled=False) for each in PRECISIONS]
    return [*_compare(task, on_cpu, [steps.take(each, device, True) for each in PRECISIONS])]


def export(task: str, tiny: bool, folder: Path) -> None:
    """Writes the program of each precision, and the CPU's outcome beside it."""
    from official_revnet.hardware.precision import without_tf32

    steps = _Steps(task, tiny)
    for precision in PRECISIONS:
        function, weights = steps.build(precision, compiled=True)
        with without_tf32():
            programs.write(function, steps.batch, folder / f"{task}-{precision}", weights)
        loss, update = steps.take(precision, "CPU:0", compiled=False)
        np.savez(folder / f"{task}-{precision}-cpu.npz", *update, loss=loss)


def with_jax(task: str, folder: Path) -> list[dict[str, Any]]:
    """Returns the figures of each precision, for what `export` wrote."""
    on_cpu, on_device = [], []
    for precision in PRECISIONS:
        with np.load(folder / f"{task}-{precision}-cpu.npz") as stored:
            update = [stored[f"arr_{index}"] for index in range(len(stored) - 1)]
            on_cpu.append(Outcome(float(stored["loss"]), update))
        program = programs.Program(folder / f"{task}-{precision}")
        before, loss = program.watched_values(), program.step()
        on_device.append(Outcome(loss, [*map(np.subtract, program.watched_values(), before)]))
    return [*_compare(task, on_cpu, on_device)]


def _compare(
    task: str, on_cpu: list[Outcome], on_device: list[Outcome]
) -> Iterator[dict[str, Any]]:
    scales = [np.linalg.norm(each) or 1 for each in on_cpu[0].update]

    def in_a_row(outcome: Outcome) -> np.ndarray:
        pairs = zip(outcome.update, scales, strict=True)
        return np.concatenate([each.ravel() / scale for each, scale in pairs])

    for precision, expected, actual in zip(PRECISIONS, on_cpu, on_device, strict=True):
        degrees = _degrees_between(in_a_row(actual), in_a_row(expected))
        rounding = _degrees_between(in_a_row(expected), in_a_row(on_cpu[0]))
        length = float(np.linalg.norm(in_a_row(actual)) / np.linalg.norm(in_a_row(expected)))
        error = np.abs([length - 1, actual.loss / expected.loss - 1]).max()
        allowed = _MOST_OF_A_LOSS_OR_LENGTH + 2 * np.radians(rounding)
        yield {
            "task": task,
            "precision": precision,
            "cpu_loss": expected.loss,
            "loss": actual.loss,
            "degrees": degrees,
            "length": length,
            "rounding_degrees": rounding,
            "agrees": bool(degrees < _MOST_DEGREES + 2 * rounding and error < allowed),
        }


def _degrees_between(first: np.ndarray, second: np.ndarray) -> float:
    first, second = (each.astype(float) / np.linalg.norm(each) for each in (first, second))
    return float(np.degrees(2 * np.arcsin(np.minimum(np.linalg.norm(first - second) / 2, 1))))


class _Steps:
    """Builds a task's step again and again, with the same weights."""

    def __init__(self, task: str, tiny: bool) -> None:
        import tensorflow as tf
        import tf_keras

        from benchmarks import whole_steps
        from official_revnet.garden.step import TrainStep
        from official_revnet.garden.tasks import inputs
        from official_revnet.jobs import process_internals

        workload, batch, side, revnet = TASKS[task]
        self._experiment = whole_steps.EXPERIMENTS[workload][0]
        tf_keras.utils.set_random_seed(0)
        with tempfile.TemporaryDirectory() as photos, tf.device("CPU:0"):
            whole_steps.write_photos(Path(photos))
            shrinks = 2 if tiny and "tile_size" not in revnet else 1
            self._task = whole_steps.task_block(workload, batch, side // shrinks, Path(photos))
            self._task["model"] |= _RETINANET if workload == "retinanet" else {"num_classes": 10}
            backbone = _TINY_BACKBONE if tiny else _BACKBONE
            self._task["model"]["backbone"] = {"revnet": backbone | revnet}
            first = TrainStep.build(self._config("float32"))
            # Parsed side by side, the images would share out the random crops by chance.
            with process_internals.seeds_and_determinism_restored():
                tf.config.experimental.enable_op_determinism()
                self.batch = (next(iter(inputs.Pipeline(first.task, "train_data").build())),)
        self._weights = first.model.get_weights()

    def build(self, precision: str, compiled: bool) -> tuple[Any, list[Any]]:
        """Returns the step as a function of the batch, and the kernels that it trains."""
        from official_revnet.garden import optimizers
        from official_revnet.garden.step import TrainStep

        step = TrainStep.build(self._config(precision))
        step.model.set_weights(self._weights)
        optimizers.create_state(step.optimizer, step.model)
        kernels = [each for each in step.model.trainable_variables if each.shape.rank > 1]
        return step.function(compiled), kernels

    def take(self, precision: str, device: str, compiled: bool) -> Outcome:
        import tensorflow as tf

        from official_revnet.hardware.precision import without_tf32

        with tf.device(device), without_tf32():
            function, weights = self.build(precision, compiled)
            before, loss = [each.numpy() for each in weights], float(function(*self.batch))
            return Outcome(loss, [*map(np.subtract, (each.numpy() for each in weights), before)])

    def _config(self, precision: str) -> Any:
        from official_revnet.config import loading

        changes = {
            "task": self._task | {"losses": {"l2_weight_decay": 0.0}},
            "runtime": {"mixed_precision_dtype": precision},
            "trainer": {"optimizer_config": _OPTIMIZER},
        }
        return loading.load(self._experiment, [], json.dumps(changes))
