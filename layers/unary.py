"""Mathematical functions of each element."""

from enum import auto
from typing import Protocol

from netwright.core import Array, Choice, Operand, OutputSlot, Requantization, TensorInfo, Trait, layer_type
from netwright.layers.building import apply, builder, named_builder
from netwright.layers.checks import require_numeric, require_real
from netwright.layers.results import RequantizingDescriptor

__all__ = [
    "ElementwiseUnaryDescriptor",
    "UnaryOperation",
    "absolute",
    "elementwise_unary",
    "exp",
    "log",
    "negative",
    "rsqrt",
    "sqrt",
    "square",
]


class UnaryOperation(Choice):
    ABSOLUTE = auto()
    NEGATIVE = auto()
    SQUARE = auto()
    SQRT = auto()
    RSQRT = auto()
    EXP = auto()
    LOG = auto()


_FOR_INTEGERS_TOO = {UnaryOperation.ABSOLUTE, UnaryOperation.NEGATIVE, UnaryOperation.SQUARE}


@layer_type("ElementwiseUnary")
class ElementwiseUnaryDescriptor(RequantizingDescriptor):
    """One `UnaryOperation` of each element."""

    traits = Trait.ELEMENTWISE

    operation: UnaryOperation

    def default_name(self) -> str:
        return self.operation.value

    def infer(self, input: TensorInfo) -> TensorInfo:
        (require_numeric if self.operation in _FOR_INTEGERS_TOO else require_real)("input", input)
        return self.result(input.shape, input)

    def propagate(self, input: Array) -> Array | None:
        return -input if self.operation is UnaryOperation.NEGATIVE else None


@builder
def elementwise_unary(
    input: Operand,
    operation: UnaryOperation | str,
    *,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """Apply any `UnaryOperation`."""
    descriptor = ElementwiseUnaryDescriptor(operation=UnaryOperation(operation), requantize=requantize)
    return apply(descriptor, input, name=name)


class UnaryBuilder(Protocol):
    def __call__(
        self, input: Operand, *, requantize: Requantization | None = None, name: str | None = None
    ) -> OutputSlot: ...


def _unary(operation: UnaryOperation, doc: str) -> UnaryBuilder:
    def build(input: Operand, *, requantize: Requantization | None = None, name: str | None = None) -> OutputSlot:
        return apply(ElementwiseUnaryDescriptor(operation=operation, requantize=requantize), input, name=name)

    return named_builder(operation.value, doc, build)


absolute = _unary(UnaryOperation.ABSOLUTE, "|x|, also `abs(slot)`.")
negative = _unary(UnaryOperation.NEGATIVE, "-x, also `-slot`.")
square = _unary(UnaryOperation.SQUARE, "x * x.")
sqrt = _unary(UnaryOperation.SQRT, "The square root.")
rsqrt = _unary(UnaryOperation.RSQRT, "1 / sqrt(x).")
exp = _unary(UnaryOperation.EXP, "e ** x.")
log = _unary(UnaryOperation.LOG, "The natural logarithm.")
