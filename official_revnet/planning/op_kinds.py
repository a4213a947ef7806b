"""What each type of op does with memory, and how much arithmetic it takes."""

import math

import tensorflow as tf

from official_revnet.modeling.tiles import loops


def _types(names: str) -> frozenset[str]:
    return frozenset(names.split())


BARRIER = "XlaOptimizationBarrier"
# Output n is input n under another name, or in its buffer.
_ALIASES = _types(
    "Identity IdentityN PreventGradient StopGradient EnsureShape Reshape Squeeze ExpandDims "
    "TensorScatterAdd"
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


def renamed_input(op: tf.Operation, index: int) -> tf.Tensor | None:
    """Returns the input that an output only renames, if any."""
    if body := loops.body_of(op):  # A loop passes on what its body has captured.
        return op.inputs[index] if index >= len(op.inputs) - len(body.captures) else None
    return op.inputs[index] if _is_alias(op) else None


def _is_alias(op: tf.Operation) -> bool:
    if op.type == "Bitcast" and op.inputs[0].dtype.size == 1:  # Of an image, before it is sliced.
        return True
    if op.type in ("Cast", "ConcatV2") and size_of(op.inputs[0]) == size_of(op.outputs[0]):
        return op.inputs[0].dtype == op.outputs[0].dtype
    return op.type in _ALIASES


def count_multiplications(op: tf.Operation) -> int:
    """Returns those of a convolution or a matrix product, and 0 for any other op."""
    if op.type == "Conv2D":
        terms = op.inputs[1].shape[:3].num_elements()
    elif op.type == "DepthwiseConv2dNative":
        terms = op.inputs[1].shape[:2].num_elements()
    elif op.type == "MatMul" or op.type.startswith("BatchMatMul"):
        is_transposed = op.get_attr("transpose_a" if op.type == "MatMul" else "adj_x")
        terms = op.inputs[0].shape[-2 if is_transposed else -1]
    elif op.type == "Einsum":
        terms = _count_summed_terms(op.get_attr("equation").decode(), op.inputs[0].shape)
    else:
        return 0
    return (terms or 0) * (op.outputs[0].shape.num_elements() or 0)


def _count_summed_terms(equation: str, first_shape: tf.TensorShape) -> int:
    """Returns how many products an `Einsum` adds up for each element of its result."""
    operands, result = equation.split("->")
    leading, _, trailing = operands.split(",")[0].partition("...")
    axes = [*enumerate(leading), *enumerate(trailing, -len(trailing))]
    return math.prod(first_shape[axis] or 0 for axis, label in axes if label not in result)


def values_read(op: tf.Operation) -> list[tf.Tensor]:
    """Returns the inputs whose elements the op needs, as opposed to their shape."""
    reads_shape = op.type in ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike")
    return [each for each in op.inputs if not (reads_shape and each.shape.is_fully_defined())]
