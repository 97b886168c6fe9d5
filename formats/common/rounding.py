"""Recognizes the quantized layers whose integers do not depend on how a format rounds."""

from netwright import layers as L
from netwright.core import Layer


def only_picks(layer: Layer) -> bool:
    """Tell whether each result of a layer is an element of an input, or zero, under the same quantization."""
    given, results = (
        {slot.info.quantization for slot in slots if slot is not None} for slots in (layer.sources, layer.outputs)
    )
    if given - {None} != results - {None}:
        return False
    match descriptor := layer.descriptor:
        case L.PoolingDescriptor():
            return descriptor.algorithm is L.PoolingAlgorithm.MAX
        case L.ResizeDescriptor():
            return descriptor.method is L.ResizeMethod.NEAREST
        case L.ReduceDescriptor():
            return descriptor.operation in (L.ReduceOperation.MAX, L.ReduceOperation.MIN)
        case L.ElementwiseBinaryDescriptor():
            return descriptor.operation in (L.BinaryOperation.MAXIMUM, L.BinaryOperation.MINIMUM)
        case L.ActivationDescriptor():
            return descriptor.function is L.ActivationFunction.RELU
    return isinstance(descriptor, L.OriginsDescriptor | L.StackDescriptor | L.MaxPoolingWithIndicesDescriptor)
