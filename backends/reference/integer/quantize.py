"""Changes the scale of a quantized tensor, as LiteRT does."""

from netwright import layers as L
from netwright.backends.reference.integer import fixed_point as fp
from netwright.backends.reference.integer.registry import Call, integer_kernel
from netwright.core import Array


@integer_kernel(L.QuantizeDescriptor)
def requantize(call: Call[L.QuantizeDescriptor], x: Array) -> Array:
    return fp.rescale(x, call.ratio)
