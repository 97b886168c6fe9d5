"""Which quantized layers give the same integers in ONNX, where ties always round to even."""

from netwright import layers as L
from netwright.core import BaseDescriptor, Layer, Rounding


def keeps_rounding(layer: Layer) -> bool:
    descriptor = layer.descriptor
    results = {slot.info.quantization for slot in layer.outputs} - {None}
    if not results or not isinstance(descriptor, L.RequantizingDescriptor | L.RecurrentDescriptor):
        return True
    requantize = descriptor.requantize if isinstance(descriptor, L.RequantizingDescriptor) else None
    if requantize and requantize.rounding is Rounding.HALF_EVEN:
        return True
    return _only_picks(descriptor) and {each.info.quantization for each in layer.sources if each} - {None} == results


def _only_picks(descriptor: BaseDescriptor) -> bool:
    match descriptor:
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
