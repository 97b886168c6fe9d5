"""Recognizes the layers that NumPy has no function for, in the forms that people write them."""

from netwright import layers as L
from netwright.core import Layer, OutputSlot, Rule
from netwright.core import patterns as P


def _is_float(x: OutputSlot) -> bool:
    return x.info.data_type.is_float


def _softmax(x: OutputSlot) -> OutputSlot:
    powers = L.exp(x - P.ignoring(L.reduce_max(x, keep_dims=True, name="peak"), "axes"))
    return powers / P.ignoring(L.reduce_sum(powers, keep_dims=True, name="total"), "axes")


def _axes(reduction: Layer) -> tuple[int, ...]:
    assert isinstance(reduction.descriptor, L.ReduceDescriptor)
    return reduction.descriptor.reduced_axes(reduction.output.info.rank)


recognize_softmax = Rule(
    "recognize_softmax",
    _softmax,
    lambda x, total: L.softmax(x, *_axes(total)),
    lambda x, peak, total: _is_float(x) and len(_axes(total)) == 1 and _axes(peak) == _axes(total),
)
recognize_softmax.__doc__ = "`exp(x - max(x))`, divided by its sum along the same axis, becomes a Softmax."

recognize_sigmoid = Rule("recognize_sigmoid", lambda x: 1 / (1 + L.exp(-x)), lambda x: L.sigmoid(x), _is_float)
recognize_sigmoid.__doc__ = "`1 / (1 + exp(-x))` becomes a Sigmoid."

recognize_swish = Rule("recognize_swish", lambda x: x / (1 + L.exp(-x)), lambda x: L.swish(x), _is_float)
recognize_swish.__doc__ = "`x / (1 + exp(-x))` becomes a Swish."

recognize_relu = Rule("recognize_relu", lambda x: L.maximum(x, 0), lambda x: L.relu(x), _is_float)
recognize_relu.__doc__ = "`maximum(x, 0)` of floats becomes a Relu, which runtimes fuse into the layer before it."
