"""What each type of op does with memory."""

import tensorflow as tf


def _types(names: str) -> frozenset[str]:
    return frozenset(names.split())


BARRIER = "XlaOptimizationBarrier"
# Output n is input n under another name.
_ALIASES = _types(
    "Identity IdentityN PreventGradient StopGradient EnsureShape Reshape Squeeze ExpandDims"
) | {BARRIER}
# Their results exist before the step, or are folded into constants.
FREE = _types("Placeholder Const ReadVariableOp Shape ShapeN Size Rank")
# These write over an input that nothing else needs.
IN_PLACE = _types(
    "AddN AddV2 Sub Mul RealDiv Neg BiasAdd Maximum Minimum Relu Relu6 ReluGrad Relu6Grad Sigmoid "
    "SigmoidGrad Tanh TanhGrad SelectV2 Exp Log Log1p Pow Square Abs Round Reciprocal"
)
# XLA can compute any one element of these where it is needed.
FUSIBLE = IN_PLACE | _types(
    "Cast Bitcast BitwiseOr Pad PadV2 Slice StridedSlice Split ConcatV2 Pack Unpack Tile Fill "
    "BroadcastTo ZerosLike OnesLike OneHot Equal NotEqual Greater GreaterEqual Less LessEqual "
    "LogicalAnd LogicalNot Select SquaredDifference DivNoNan Sign Softplus Transpose "
    "FusedBatchNormV3 FusedBatchNormGradV3 AvgPool AvgPoolGrad MaxPool"
)
# XLA computes their inputs as it reads them.
REDUCTIONS = _types("Sum Mean Max All Any BiasAddGrad L2Loss ResourceApplyKerasMomentum")


def size_of(tensor: tf.Tensor | tf.TensorSpec | tf.Variable) -> int:
    return (tensor.shape.num_elements() or 0) * tensor.dtype.size if _is_plain(tensor.dtype) else 0


def _is_plain(dtype: tf.DType) -> bool:
    return dtype.is_floating or dtype.is_integer or dtype.is_bool


def is_alias(op: tf.Operation) -> bool:
    if op.type in ("Cast", "ConcatV2") and size_of(op.inputs[0]) == size_of(op.outputs[0]):
        return op.inputs[0].dtype == op.outputs[0].dtype
    return op.type in _ALIASES


def values_read(op: tf.Operation) -> list[tf.Tensor]:
    reads_shape = op.type in ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike")
    return [each for each in op.inputs if not (reads_shape and each.shape.is_fully_defined())]
