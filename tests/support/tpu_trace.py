"""Traces an experiment's training and evaluation as a TPU would, and prints what is in the graphs.

    python tpu_trace.py EXPERIMENT CONFIG_FILE PARAMS_OVERRIDE

Two virtual CPUs hold TensorFlow's TPU variable classes, and each step goes through `tpu.replicate`
by the TPU strategy's own methods. There is no TPU, resolver or socket, and no step is run or
compiled. It changes TensorFlow's globals, so it needs a process of its own.
"""

import collections
import json
import sys
import tempfile
import weakref

import tensorflow as tf
from tensorflow.python.distribute import distribute_lib, distribute_utils, tpu_strategy

from official_revnet import registry_imports  # noqa: F401
from official_revnet.config import loading
from official_revnet.garden.step import TrainStep
from official_revnet.garden.tasks import inputs
from official_revnet.training import trainer


def tracing_strategy():
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    distribute_utils.VARIABLE_CLASS_MAPPING = distribute_utils.TPU_VARIABLE_CLASS_MAPPING
    distribute_utils.VARIABLE_POLICY_MAPPING = distribute_utils.TPU_VARIABLE_POLICY_MAPPING
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    strategy._enable_packed_variable_in_eager_mode = True
    extended, tpu = strategy.extended, tpu_strategy.TPUExtended
    extended._use_var_policy, extended._host_device = True, "CPU:0"
    extended._tpu_function_cache = weakref.WeakKeyDictionary()
    extended._device_assignment, extended._use_spmd_for_xla_partitioning = None, False
    base = distribute_lib.StrategyExtendedV2
    for owner, names in (
        (tpu, ("_tpu_function_creator", "_reduce_to", "_broadcast_output", "_update")),
        (base, ("_batch_reduce_to", "_replica_ctx_all_reduce", "_replica_ctx_update")),
    ):
        for name in names:
            setattr(extended, name, getattr(owner, name).__get__(extended))

    def run(function, args=(), kwargs=None, options=None):
        converted = tf.__internal__.autograph.tf_convert(
            function, tf.__internal__.autograph.control_status_ctx()
        )
        return tpu.tpu_run(extended, converted, args, kwargs, options or tf.distribute.RunOptions())

    strategy.run = run
    return strategy


def op_counts(graph):
    definition = graph.as_graph_def()
    bodies = [definition.node, *(each.node_def for each in definition.library.function)]
    return collections.Counter(node.op for body in bodies for node in body)


def main(experiment, config_file, override):
    strategy = tracing_strategy()
    inputs.Pipeline.check_first_records = lambda self: None  # None is read.
    config = loading.load(experiment, [config_file], override)
    with tempfile.TemporaryDirectory() as folder, strategy.scope():
        own = trainer.Trainer(config, TrainStep.build(config, folder))
        without_gradient, apply = [], own.optimizer.apply_gradients

        def checked_apply(pairs):
            without_gradient.extend(weight.name for grad, weight in pairs if grad is None)
            return apply(pairs)

        own.optimizer.apply_gradients = checked_apply
        drift = [each for each in own.model.submodules if getattr(each, "on_drift", None)]
        tf.distribute.TPUStrategy = type(strategy)  # For our own questions about the strategy.

        @tf.function
        def train(iterator):
            for _ in tf.range(2):  # As in Orbit's loop.
                own.train_step(iterator)

        graphs = {
            "train": train.get_concrete_function(iter(own.train_dataset)),
            "eval": tf.function(own.eval_step).get_concrete_function(iter(own.eval_dataset)),
        }
    counts = {name: op_counts(function.graph) for name, function in graphs.items()}
    print(json.dumps({**counts, "without_gradient": without_gradient, "drift": len(drift)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
