"""Layers as others that Arm NN has, where no decomposition serves every format."""

from netwright import layers as L
from netwright.core import OutputSlot
from netwright.formats.armnn.writing.registry import REWRITES


@REWRITES.of(L.ActivationDescriptor)
def soft_relu_by_log_softmax(descriptor: L.ActivationDescriptor, input: OutputSlot) -> OutputSlot | None:
    """Both releases read SoftReLu as Sigmoid, and 20.08 has no Log."""
    if descriptor.function != "soft_relu" or input.info.quantization:
        return None
    pairs = L.pad(L.reshape(L.minimum(input, 0) - L.relu(input), (-1, 1)), [(0, 0), (0, 1)])
    return L.relu(input) - L.reshape(
        L.strided_slice(L.log_softmax(pairs), [0, 1], [input.info.size, 2]), input.info.shape
    )
