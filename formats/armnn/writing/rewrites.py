"""Layers as others that Arm NN has, where no decomposition serves every format."""

from netwright import layers as L
from netwright.core import DataType, OutputSlot
from netwright.formats.armnn.writing.registry import REWRITES
from netwright.strategies.decompositions.helpers import as_type

# The coefficients of x, x^3 and so on in a minimax fit of the logit of the normal distribution function.
# The polynomial rises everywhere, and Gelu is within 7e-8 of its true value.
_NORMAL_LOGIT = 1.59576899, 0.0726678227, -6.59094928e-5, -1.10555892e-4, 7.94622759e-6, -2.6729381e-7, 3.61872825e-9


@REWRITES.of(L.ActivationDescriptor)
def soft_relu_by_log_softmax(descriptor: L.ActivationDescriptor, input: OutputSlot) -> OutputSlot | None:
    """Both releases read SoftReLu as Sigmoid, and 20.08 has no Log."""
    if descriptor.function != "soft_relu" or input.info.quantization:
        return None
    pairs = L.pad(L.reshape(L.minimum(input, 0) - L.relu(input), (-1, 1)), [(0, 0), (0, 1)])
    return L.relu(input) - L.reshape(
        L.strided_slice(L.log_softmax(pairs), [0, 1], [input.info.size, 2]), input.info.shape
    )


@REWRITES.of(L.ActivationDescriptor)
def gelu_by_sigmoid(descriptor: L.ActivationDescriptor, input: OutputSlot) -> OutputSlot | None:
    """23.08 reads Gelu as Sigmoid, and no release has Erf."""
    if descriptor.function != "gelu" or input.info.quantization:
        return None
    x = as_type(input, DataType.FLOAT32)  # float16 cannot hold the last coefficients
    square = L.square(x)
    factor = square * _NORMAL_LOGIT[-1] + _NORMAL_LOGIT[-2]
    for coefficient in _NORMAL_LOGIT[-3::-1]:
        factor = factor * square + coefficient
    return as_type(x * L.sigmoid(x * factor), input.info.data_type)
