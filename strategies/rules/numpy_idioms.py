"""Recognizes the layers that NumPy has no function for, in the forms that people write them."""

from netwright import layers as L
from netwright.core import Layer, OutputSlot, Rule
from netwright.core import patterns as P


def _is_float(x: OutputSlot) -> bool | str:
    return x.info.data_type.is_float or f"{x.name!r} is not floating-point"


def _softmax(x: OutputSlot) -> OutputSlot:
    powers = L.exp(x - P.ignoring(L.reduce_max(x, keep_dims=True, name="peak"), "axes"))
    return powers / P.ignoring(L.reduce_sum(powers, keep_dims=True, name="total"), "axes")


def _axes(reduction: Layer) -> tuple[int, ...]:
    assert isinstance(reduction.descriptor, L.ReduceDescriptor)
    return reduction.descriptor.reduced_axes(reduction.output.info.rank)


@Rule.replacing(_softmax, _is_float)
def recognize_softmax(x: OutputSlot, peak: Layer, total: Layer) -> OutputSlot | str:
    """`exp(x - max(x))`, divided by its sum along the same axis, becomes a Softmax."""
    if len(axes := _axes(total)) != 1 or _axes(peak) != axes:
        return "the maximum and the sum are not along the same single axis"
    return L.softmax(x, *axes)


@Rule.replacing(lambda x: 1 / (1 + L.exp(-x)), _is_float)
def recognize_sigmoid(x: OutputSlot) -> OutputSlot:
    """`1 / (1 + exp(-x))` becomes a Sigmoid."""
    return L.sigmoid(x)


@Rule.replacing(lambda x: x / (1 + L.exp(-x)), _is_float)
def recognize_swish(x: OutputSlot) -> OutputSlot:
    """`x / (1 + exp(-x))` becomes a Swish."""
    return L.swish(x)


@Rule.replacing(lambda x: L.maximum(x, 0), _is_float)
def recognize_relu(x: OutputSlot) -> OutputSlot:
    """`maximum(x, 0)` of floats becomes a Relu, which runtimes fuse into the layer before it."""
    return L.relu(x)
