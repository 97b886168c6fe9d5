"""Computes masks and indices an element at a time: comparisons, logic, integer arithmetic, casts, Range and Trilu.

The loop nest is that of `elementwise`, with a tail of single elements.
"""

import math
import operator
from collections.abc import Callable

import attrs

from netwright import layers as L
from netwright.backends.cpu.codegen.addresses import Bytes
from netwright.backends.cpu.codegen.language import STREAMING_COST, Kernel, KernelSpec
from netwright.backends.cpu.codegen.typed import Typed, TypedPointer
from netwright.backends.cpu.codegen.values import Index
from netwright.backends.cpu.kernels.elementwise import Walk, vectors
from netwright.core import BaseDescriptor, DataType, Dim, Shape

_U, _B, _C = L.UnaryOperation, L.BinaryOperation, L.ComparisonOperation
UNARY: dict[L.UnaryOperation, Callable[[Typed], Typed]] = {
    _U.ABSOLUTE: abs,
    _U.NEGATIVE: operator.neg,
    _U.SQUARE: lambda x: x * x,
    _U.SIGN: lambda x: (x.maximum(-1) if x.is_signed else x).minimum(1),
    _U.IS_NAN: Typed.is_nan,
    _U.IS_INF: lambda x: abs(x).compare("==", math.inf),
    _U.LOGICAL_NOT: operator.invert,
    _U.BITWISE_NOT: operator.invert,
}
BINARY: dict[L.BinaryOperation, Callable[[Typed, Typed], Typed]] = {
    _B.ADD: operator.add,
    _B.SUBTRACT: operator.sub,
    _B.MULTIPLY: operator.mul,
    _B.MAXIMUM: Typed.maximum,
    _B.MINIMUM: Typed.minimum,
    _B.SQUARED_DIFFERENCE: lambda a, b: (a - b) * (a - b),
    _B.DIVIDE: lambda a, b: a.divided(b, floors=False)[0],
    _B.FMOD: lambda a, b: a.divided(b, floors=False)[1],
    _B.FLOOR_DIVIDE: lambda a, b: a.divided(b, floors=True)[0],
    _B.MOD: lambda a, b: a.divided(b, floors=True)[1],
}
_DIVISIONS = _B.DIVIDE, _B.FMOD, _B.FLOOR_DIVIDE, _B.MOD
_BITWISE: dict[L.BitwiseOperation, Callable[[Typed, Typed], Typed]] = {
    L.BitwiseOperation.AND: operator.and_,
    L.BitwiseOperation.OR: operator.or_,
    L.BitwiseOperation.XOR: operator.xor,
    L.BitwiseOperation.SHIFT_LEFT: operator.lshift,
    L.BitwiseOperation.SHIFT_RIGHT: operator.rshift,
}
_RELATIONS = {
    _C.EQUAL: "==",
    _C.NOT_EQUAL: "!=",
    _C.GREATER: ">",
    _C.GREATER_EQUAL: ">=",
    _C.LESS: "<",
    _C.LESS_EQUAL: "<=",
}


def divides(layer: BaseDescriptor) -> bool:
    """Whether the layer's second input is a divisor."""
    return isinstance(layer, L.ElementwiseBinaryDescriptor) and layer.operation in _DIVISIONS


@attrs.frozen
class TypedElementwise(KernelSpec):
    """Computes one layer from inputs of any `types`. Range and Trilu go by the rows and columns of the walk.

    Buffers: the output, the inputs, and if the layer `divides`, an int64 that becomes 1 if a divisor is 0.
    Trilu has a third input, its zero.
    """

    layer: BaseDescriptor
    types: tuple[DataType, ...]
    walk: Walk

    @property
    def sizes(self) -> Shape:
        return self.walk.sizes

    @property
    def cost(self) -> Dim:
        return self.walk.size * (len(self.types) + (8 if divides(self.layer) else 1)) * STREAMING_COST

    def emit(self, k: Kernel) -> None:
        # Most processors divide a lane at a time, so vectors would only make the code long.
        widths = (1,) if divides(self.layer) else (2 * k.lanes, k.lanes, 1)
        for strip, sources in self.walk.sources(k, self.types):
            for column, lanes in vectors(k, strip.left, strip.right, *widths):
                inputs = [each.load(column, lanes) for each in sources]
                result = self._compute(k, inputs, strip.row, column)
                (TypedPointer(k.buffer(0), result.data_type) + strip.start + column).store(result)
                if divides(self.layer):
                    with k.when(inputs[1].compare("==", 0).any()):
                        Bytes.of(k, 3).store(k.index(1).value)

    def _compute(self, k: Kernel, inputs: list[Typed], row: Index, column: Index) -> Typed:
        first = inputs[0]
        match layer := self.layer:
            case L.ElementwiseUnaryDescriptor():
                return UNARY[layer.operation](*inputs)
            case L.ElementwiseBinaryDescriptor():
                return BINARY[layer.operation](*inputs)
            case L.LogicalBinaryDescriptor() | L.BitwiseBinaryDescriptor():
                return _BITWISE[L.BitwiseOperation(layer.operation.value)](*inputs)
            case L.ComparisonDescriptor():
                return first.compare(_RELATIONS[layer.operation], inputs[1])
            case L.WhereDescriptor():
                return first.select(*inputs[1:])
            case L.CastDescriptor():
                return first.cast(layer.data_type, k.target)
            case L.ActivationDescriptor(bounds=(low, high)):
                lowest, highest = first.data_type.integer_range
                return first.maximum(min(max(low, lowest), highest)).minimum(min(max(high, lowest), highest))
            case L.RangeDescriptor():
                return first + Typed.counting(column, first.lanes).cast(first.data_type, k.target) * inputs[2]
            case L.TriluDescriptor():
                above, diagonal = Typed.counting(column - row, first.lanes), inputs[1].cast(DataType.INT64, k.target)
                return above.compare(">=" if layer.upper else "<=", diagonal).select(first, inputs[2])
        raise TypeError(f"there is no typed formula for {layer}")
