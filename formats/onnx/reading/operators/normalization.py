"""Converts normalizations and Softmax."""

from netwright import layers as L
from netwright.core import OutputSlot, dims, require
from netwright.formats.onnx.reading.node import Node, converts
from netwright.formats.onnx.tensors import data_type_of
from netwright.layers.checks import axis_of
from netwright.layers.tensor.shorthands import axis_size, positions, typed_like, widened


@converts("BatchNormalization")
def batch_normalization(node: Node) -> OutputSlot:
    input, gamma, beta, mean, variance = node.inputs
    if node.flag("training_mode") or any(node.proto.output[1:]):
        node.refuse("statistics measured as in training")
    epsilon = node.real("epsilon")
    if not node.flag("spatial", True) and gamma.info.rank > 1:
        scale = L.divide(gamma, L.sqrt(L.add(variance, epsilon)))
        return L.add(L.multiply(L.subtract(input, mean), scale), beta)
    image = L.expand_dims(input, 1) if input.info.rank == 1 else input
    result = L.batch_normalization(image, mean, variance, beta, gamma, epsilon=epsilon, layout="NCHW")
    return result if image is input else L.squeeze(result, 1)


def _softmax_axes(node: Node) -> tuple[int, ...]:
    """Return the axes that Softmax and its kin normalize together: before opset 13, `axis` and all after it."""
    shape = node.input().info.shape
    first = axis_of(node.integer("axis"), len(shape))
    if node.opset >= 13:
        return (first,)
    return tuple(axis for axis in range(first, len(shape)) if shape[axis] != 1) or (first,)


def _below_maximum(input: OutputSlot, axes: tuple[int, ...]) -> OutputSlot:
    return L.subtract(input, L.reduce_max(input, axes, keep_dims=True))


@converts("Softmax")
def softmax(node: Node) -> OutputSlot:
    input, axes = node.input(), _softmax_axes(node)
    if len(axes) == 1:
        return L.softmax(input, axes[0])
    kept, merged = (0,) * axes[0], input.info.shape[axes[0] :]
    if all(isinstance(size, int) and size for size in merged):
        rows = L.reshape(input, (*kept, dims.product(merged)), copy_zeros=True)
        return L.reshape(L.softmax(rows), (*kept, *merged), copy_zeros=True)
    powers = L.exp(_below_maximum(input, axes))
    return L.divide(powers, L.reduce_sum(powers, axes, keep_dims=True))


@converts("LogSoftmax")
def log_softmax(node: Node) -> OutputSlot:
    axes = _softmax_axes(node)
    if len(axes) == 1:
        return L.log_softmax(node.input(), axes[0])
    shifted = _below_maximum(node.input(), axes)
    return L.subtract(shifted, L.log(L.reduce_sum(L.exp(shifted), axes, keep_dims=True)))


def _trailing_axes(node: Node) -> tuple[int, ...]:
    rank = node.input().info.rank
    return tuple(range(axis_of(node.integer("axis", -1), rank) - rank, 0))


def _inverse_root(node: Node, deviations: OutputSlot) -> OutputSlot:
    mean_square = L.reduce_mean(deviations * deviations, _trailing_axes(node), keep_dims=True)
    return 1.0 / L.sqrt(mean_square + node.real("epsilon", 1e-5))


@converts("LayerNormalization")
def layer_normalization(node: Node) -> list[OutputSlot]:
    input, axes = node.input(), _trailing_axes(node)
    output = L.layer_normalization(input, node.input(1), node.optional(2), axes=axes, epsilon=node.real("epsilon"))
    if not (node.uses_output(1) or node.uses_output(2)):
        return [output]
    x = widened(input)
    mean, stash_type = L.reduce_mean(x, axes, keep_dims=True), data_type_of(node.integer("stash_type"))
    return [output, L.cast(mean, stash_type), L.cast(_inverse_root(node, x - mean), stash_type)]


# ONNX Runtime writes SimplifiedLayerNormalization, its forerunner, into the default domain.
@converts("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(node: Node) -> list[OutputSlot]:
    input, scale = node.input(), node.input(1)
    wide = input if input.info.data_type is scale.info.data_type else widened(input)
    output = L.rms_normalization(wide, scale, axes=_trailing_axes(node), epsilon=node.real("epsilon", 1e-5))
    if not node.uses_output(1):
        return [typed_like(output, scale)]
    stash_type = data_type_of(node.integer("stash_type", 1))
    return [typed_like(output, scale), L.cast(_inverse_root(node, widened(input)), stash_type)]


@converts("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", domain="com.microsoft")
def skip_layer_normalization(node: Node) -> list[OutputSlot | None]:
    if node.uses_output(1) or node.uses_output(2):
        node.refuse("the statistics that training needs")
    centered, epsilon = node.op_type == "SkipLayerNormalization", node.real("epsilon", 1e-12)
    total = node.input(0) + node.input(1)
    if (bias := node.optional(4 if centered else 3)) is not None:
        total += bias
    if centered:
        return [L.layer_normalization(total, node.input(2), node.optional(3), epsilon=epsilon), None, None, total]
    return [L.rms_normalization(total, node.input(2), epsilon=epsilon), None, None, total]


@converts("InstanceNormalization")
def instance_normalization(node: Node) -> OutputSlot:
    return L.instance_normalization(*node.inputs, epsilon=node.real("epsilon"), layout="NCHW")


@converts("GroupNormalization")
def group_normalization(node: Node) -> OutputSlot:
    (input, scale, bias), groups = node.inputs, node.integer("num_groups")
    require(input.info.rank >= 2 and groups > 0, f"{input.info} has no channels to put in {groups} groups")
    if node.opset < 21 and groups != input.info.shape[1] and not dims.shapes_differ(scale.info.shape, (groups,)):
        group_of_channel = positions(input, 1) // (axis_size(input, 1) // groups)
        scale, bias = L.gather(scale, group_of_channel), L.gather(bias, group_of_channel)
    return L.group_normalization(input, scale, bias, groups=groups, epsilon=node.real("epsilon"), layout="NCHW")


@converts("LpNormalization")
def lp_normalization(node: Node) -> OutputSlot:
    input, axis, order = node.input(), node.integer("axis"), node.integer("p")
    require(order in (1, 2), f"p is {order}, but must be 1 or 2")
    if order == 2:
        return L.l2_normalization(input, axis, epsilon=0)
    # At length 1 the sum cannot overflow, and it is at least 1 unless all are zero.
    unit = L.l2_normalization(widened(input), axis, epsilon=0)
    return typed_like(unit / L.maximum(L.reduce_sum(abs(unit), axis, keep_dims=True), 0.5), input)


@converts("MeanVarianceNormalization")
def mean_variance_normalization(node: Node) -> OutputSlot:
    """Subtract the mean before squaring.

    ONNX's function subtracts the squared mean from the mean square, which cancels badly.
    """
    x, axes = widened(node.input()), node.integers("axes") or None
    deviations = x - L.reduce_mean(x, axes, keep_dims=True)
    spread = L.sqrt(L.reduce_mean(deviations * deviations, axes, keep_dims=True))
    return typed_like(deviations / (spread + node.real("epsilon", 1e-9)), node.input())


@converts("LRN")
def local_response_normalization(node: Node) -> OutputSlot:
    size = node.integer("size")
    require(size > 0, f"size is {size}, but must be at least 1")
    return L.local_response_normalization(
        node.input(), size, alpha=node.real("alpha") / size, beta=node.real("beta"), k=node.real("bias"), layout="NCHW"
    )
