"""Every private name that the plugin needs, of Model Garden and of the checkpoint format."""

import types
from typing import Any

import tensorflow as tf
from official.core import exp_factory, task_factory, train_lib
from official.modeling import optimization
from official.vision.modeling.backbones import factory
from tensorflow.core.protobuf import trackable_object_graph_pb2

# The public decorators refuse a name that is taken, and cannot list the names.
BACKBONE_BUILDERS = factory._REGISTERED_BACKBONE_CLS
EXPERIMENTS = exp_factory._REGISTERED_CONFIGS
TASKS = task_factory._REGISTERED_TASK_CLS
# The method of RetinaNet's head that applies one tower to one level.
TOWER = "_apply_prediction_tower"
AVERAGED_OPTIMIZER_KEY = "ema_base_optimizer"


class Runner(train_lib.OrbitExperimentRunner):
    """Model Garden's runner, on a checkpoint manager that it is given."""

    def __init__(self, *args: Any, manager: tf.train.CheckpointManager, **kwargs: Any) -> None:
        self._given_manager = manager
        super().__init__(*args, **kwargs)

    def _maybe_build_checkpoint_manager(self) -> tf.train.CheckpointManager:
        return self._given_manager


def averaged_optimizer(average: optimization.ExponentialMovingAverage) -> Any:
    return average._optimizer


def averages(optimizer: Any) -> list[tuple[tf.Variable, tf.Variable]]:
    """Returns each moving average that the optimizer keeps, with its weight."""
    if not isinstance(optimizer, optimization.ExponentialMovingAverage):
        return []
    return list(zip(optimizer._average_weights, optimizer._model_weights, strict=True))


def mask_tower(head: Any, crops: tf.Tensor) -> tf.Tensor:
    """Applies the layers of a mask head that come before its upsampling."""
    features = tf.reshape(crops, [-1, *crops.shape[2:]])
    for convolution, norm in zip(head._convs, head._conv_norms, strict=True):
        features = head._activation(norm(convolution(features)))
    return tf.reshape(features, [-1, *crops.shape[1:-1], features.shape[-1]])


def masks_from_tower(head: Any, features: tf.Tensor, classes: tf.Tensor) -> tf.Tensor:
    """Applies the rest of the head to what `mask_tower` returned."""
    without_tower = types.SimpleNamespace(**{**vars(head), "_convs": []})
    return type(head).call(without_tower, [features, classes])


def annotations_of(evaluator: Any) -> Any:
    """Returns the annotation file that a `COCOEvaluator` has read, or None if it has none."""
    return evaluator._coco_gt if evaluator._annotation_file else None


def count_saved_weights(path: str, name: str) -> int:
    """Counts the floating-point variables that a checkpoint holds under its object `name`."""
    reader = tf.train.load_checkpoint(path)
    dtypes = reader.get_variable_to_dtype_map()
    if "_CHECKPOINTABLE_OBJECT_GRAPH" not in dtypes:
        return 0
    text = reader.get_tensor("_CHECKPOINTABLE_OBJECT_GRAPH")
    nodes = trackable_object_graph_pb2.TrackableObjectGraph.FromString(text).nodes
    pending = [child.node_id for child in nodes[0].children if child.local_name == name]
    reached: set[int] = set()
    while pending:
        if (node := pending.pop()) not in reached:
            reached.add(node)
            pending += [child.node_id for child in nodes[node].children]
    keys = [each.checkpoint_key for node in reached for each in nodes[node].attributes]
    return sum(dtypes[key].is_floating for key in keys)
