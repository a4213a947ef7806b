"""Compares one step of an experiment with plain backpropagation's, and with float32's."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from official.core import config_definitions

from official_revnet.errors import InputError
from official_revnet.garden import devices
from official_revnet.garden.config import rules
from official_revnet.garden.step import TrainStep
from official_revnet.garden.storage import checkpoints, model_dirs, pretrained
from official_revnet.garden.tasks import inputs
from official_revnet.modeling.resnet import building
from official_revnet.training import seeding

# Dynamic loss scaling starts so high that the first steps overflow.
_LOSS_SCALE = 128


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Angles between gradients, in degrees, and peaks in bytes.

    Attributes:
      degrees: Between the configured step's and `store`'s.
      to_float32: From the configured step's and from `store`'s to those in float32. None if the
        experiment is in float32 itself.
      peak: It counts weights and their gradients, but no optimizer state.
    """

    degrees: float
    to_float32: tuple[float, float] | None
    peak: int
    store_peak: int
    checkpoint: str | None

    @property
    def rebuilding_matters(self) -> bool:
        """Whether it adds half and a degree to the error that the precision has anyway."""
        configured, store = self.to_float32 or (self.degrees, 0.0)
        return configured > 1.5 * store + 1


def compare(
    config: config_definitions.ExperimentConfig, model_dir: str | None, warn: Callable[[str], None]
) -> Comparison:
    """Uses the first batch of one replica, and the newest weights in `model_dir` if given."""
    if not rules.revnet_of(config):
        raise InputError(
            "There is nothing to check without a RevNet. Set task.model.backbone.type to revnet."
        )
    checkpoint = checkpoints.newest(model_dir, warn) if model_dir else None
    if model_dir:
        config, published = (
            pretrained.as_recorded(config, model_dirs.stored_params(model_dir)),
            None,
        )
    else:
        config, published = pretrained.fetch(config)
    seeding.seed(config)
    start = _train_step(config)
    task, model = start.task, start.model
    replicas = tf.distribute.InputContext(num_replicas_in_sync=max(config.runtime.num_gpus, 1))
    pipeline = inputs.Pipeline(task, "train_data")
    dataset = pipeline.build(replicas)
    pipeline.check_first_records()
    batch = next(iter(dataset))
    if published:
        building.assign(published, model.backbone)
    if checkpoint:
        checkpoints.load_model(model, checkpoint)
    elif config.task.init_checkpoint:
        checkpoint = checkpoints.initialize(config.task, model, warn)
    weights = model.get_weights()
    _discard(model)

    def step(variant: config_definitions.ExperimentConfig, name: str) -> tuple[np.ndarray, int]:
        try:
            return _step(variant, weights, batch)
        except tf.errors.OpError as error:
            if not devices.is_out_of_memory(error):
                raise
            raise InputError(
                f"Out of memory: {name} does not fit at this batch size. Lower "
                "task.train_data.global_batch_size for the check."
            ) from error

    grads, peak = step(config, "the configured step")
    plain = rules.with_plain_backprop(config)
    store_grads, store_peak = step(plain, "plain backpropagation, the reference,")
    to_float32 = None
    if config.runtime.mixed_precision_dtype in ("float16", "bfloat16"):
        truth, _ = step(_in_float32(config), "the step in float32")
        to_float32 = degrees_between(grads, truth), degrees_between(store_grads, truth)
    return Comparison(degrees_between(grads, store_grads), to_float32, peak, store_peak, checkpoint)


def _in_float32(config: config_definitions.ExperimentConfig) -> config_definitions.ExperimentConfig:
    """Returns the reference config. `recompute` has `store`'s gradients in less memory."""
    revnet = {"backprop": "recompute", "exact": False}
    task = {"model": {"backbone": {"revnet": revnet}}}
    return config.replace(runtime={"mixed_precision_dtype": "float32"}, task=task)


def degrees_between(first: np.ndarray, second: np.ndarray) -> float:
    """Measures an angle by its chord, which unlike the cosine resolves small ones."""
    first, second = (vector / np.linalg.norm(vector) for vector in (first, second))
    return float(np.degrees(2 * np.arcsin(min(np.linalg.norm(first - second) / 2, 1))))


def _train_step(config: config_definitions.ExperimentConfig) -> TrainStep:
    """Leaves out dropout, which would differ between steps, and the L2 term, which hides errors."""
    model: dict[str, Any] = {"backbone": {"revnet": {"stochastic_depth_drop_rate": 0.0}}}
    if "dropout_rate" in config.task.model:
        model["dropout_rate"] = 0.0
    if config.task.model.get("kernel_initializer") == "zeros":
        # Such a head passes no gradient back at first, so there would be nothing to compare.
        model["kernel_initializer"] = "random_uniform"
    task = {"model": model, "losses": {"l2_weight_decay": 0.0}}
    trainer = {"optimizer_config": {"ema": None}}
    runtime = {"loss_scale": _LOSS_SCALE}
    return TrainStep.build(config.replace(task=task, trainer=trainer, runtime=runtime))


def _step(
    config: config_definitions.ExperimentConfig, weights: list[np.ndarray], batch: Any
) -> tuple[np.ndarray, int]:
    """Runs the task's own train step, taking the gradients before the optimizer would."""
    step, runtime = _train_step(config), config.runtime
    step.model.set_weights(weights)
    tf.random.set_seed(0)  # Detectors sample their proposals.

    @tf.function(jit_compile=runtime.enable_xla)
    def gradients(batch: Any) -> list[tf.Tensor]:
        pairs: list[tuple[tf.Tensor | None, tf.Variable]] = []
        step.optimizer.apply_gradients = pairs.extend
        step(batch)
        return [tf.convert_to_tensor(grad) for grad, _ in pairs if grad is not None]

    devices.reset_peak(runtime)
    vector = np.concatenate([np.ravel(grad) for grad in gradients(batch)], dtype=np.float64)
    if not np.isfinite(vector).all():
        raise InputError(
            "The gradients are not finite. Check the data, and try without "
            "runtime.mixed_precision_dtype. With `exact` under XLA, a stream may be out of range."
        )
    peak = devices.peak_bytes(runtime)
    _discard(step.model)
    return vector, peak


def _discard(model: Any) -> None:
    """Frees the weights, which traced functions would keep alive into the next measurement."""
    for variable in model.variables:
        tf.raw_ops.DestroyResourceOp(resource=variable.handle)
