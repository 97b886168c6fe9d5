"""Says what each runtime asks of a quantized network: its rounding, its fixed scales, and its 16-bit layers."""

import attrs

from netwright import layers as L
from netwright.core import BaseDescriptor, DataType, Layer, Quantization, Rounding, Trait
from netwright.core.errors import not_found

_F, _B, _R = L.ActivationFunction, L.BinaryOperation, L.ReduceOperation
PROBABILITIES = Quantization(1 / 256, -128)
_HAVE_16_BITS = (
    L.Convolution2dDescriptor,
    L.DepthwiseConvolution2dDescriptor,
    L.TransposeConvolution2dDescriptor,
    L.FullyConnectedDescriptor,
    L.ElementwiseBinaryDescriptor,
    L.Pooling2dDescriptor,
    L.ReduceDescriptor,
    L.OriginsDescriptor,
)


@attrs.frozen
class Target:
    """A runtime that a quantized network is made for."""

    rounding: Rounding
    dense_rounding: Rounding
    """That of FullyConnected."""
    is_constrained: bool = True
    """Whether TFLite's specification holds, with fixed scales for some layers and equal ones across others."""
    has_16_bits: bool = False
    splits_gates: bool = False
    """Whether it has no kernel for Swish and the hard sigmoid."""

    @staticmethod
    def named(name: str | None) -> "Target":
        """Look a target up. None suits both ONNX and TFLite."""
        if name not in _TARGETS:
            raise not_found("target", name, filter(None, _TARGETS))
        return _TARGETS[name]

    def rounding_of(self, descriptor: BaseDescriptor) -> Rounding:
        """How the runtime rounds this layer's results."""
        return self.dense_rounding if isinstance(descriptor, L.FullyConnectedDescriptor) else self.rounding

    def fixed_quantization(self, descriptor: BaseDescriptor) -> Quantization | None:
        """The int8 quantization that this layer's result must have, if any."""
        match descriptor if self.is_constrained else None:
            case L.SoftmaxDescriptor() | L.ActivationDescriptor(function=_F.SIGMOID):
                return PROBABILITIES
            case L.ActivationDescriptor(function=_F.TANH, alpha=1.0):
                return Quantization(1 / 128, 0)
            case L.LogSoftmaxDescriptor():
                return Quantization(16 / 256, 127)
        return None

    def keeps_scale(self, descriptor: BaseDescriptor) -> bool:
        """Whether this layer's result has the quantization of its first input."""
        return only_selects(descriptor) or (
            self.is_constrained and isinstance(descriptor, L.PoolingDescriptor | L.ResizeDescriptor)
        )


_TARGETS = {
    None: Target(Rounding.HALF_EVEN, Rounding.HALF_EVEN),
    "onnx": Target(Rounding.HALF_EVEN, Rounding.HALF_EVEN, is_constrained=False),
    "tflite": Target(Rounding.FIXED_POINT, Rounding.HALF_AWAY, has_16_bits=True, splits_gates=True),
    "tflite-micro": Target(Rounding.FIXED_POINT, Rounding.FIXED_POINT, has_16_bits=True, splits_gates=True),
    "armnn": Target(Rounding.HALF_AWAY, Rounding.HALF_AWAY),
}


def only_selects(descriptor: BaseDescriptor) -> bool:
    """Whether each result is one of the first input's elements, or a constant, so that it needs no rounding."""
    match descriptor:
        case L.PoolingDescriptor(algorithm=L.PoolingAlgorithm.MAX) | L.ReduceDescriptor(operation=_R.MAX | _R.MIN):
            return True
        case L.PadDescriptor(value=0):
            return True
    return Trait.REARRANGES in descriptor.traits


def joins(descriptor: BaseDescriptor) -> bool:
    """Whether each result is an element of one of the inputs, which should thus all have its quantization."""
    if isinstance(descriptor, L.ElementwiseBinaryDescriptor):
        return descriptor.operation in (_B.MAXIMUM, _B.MINIMUM)
    return Trait.JOINS | Trait.QUANTIZABLE in descriptor.traits


def has_integer_form(layer: Layer, data_type: DataType) -> bool:
    """Whether runtimes have this layer in int8 or int16, with useful results."""
    descriptor = layer.descriptor
    match descriptor:
        case L.PadDescriptor() if layer.inputs["value"].source is not None:
            return False
        case _ if only_selects(descriptor):
            return True
        case L.ElementwiseBinaryDescriptor(operation=operation):
            if operation not in (_B.ADD, _B.SUBTRACT, _B.MULTIPLY, _B.MAXIMUM, _B.MINIMUM):
                return False
        case L.ReduceDescriptor(operation=operation) if operation not in (_R.MEAN, _R.SUM):
            return False
        case L.PoolingDescriptor(algorithm=L.PoolingAlgorithm.L2):
            return False
        case L.ActivationDescriptor(bounds=bounds) if bounds:
            return True
    return Trait.QUANTIZABLE in descriptor.traits and (data_type is DataType.INT8 or type(descriptor) in _HAVE_16_BITS)
