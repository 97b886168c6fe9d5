"""Runs elementwise layers: chains on floats, and single layers on integers and booleans."""

from collections.abc import Iterable

from netwright import layers as L
from netwright.backends.common.elementwise_fusion import ChainDescriptor, chain_of, links_of
from netwright.backends.common.formulas import ELEMENTWISE
from netwright.backends.opencl.factory import cl_workload
from netwright.backends.opencl.formulas import formula
from netwright.backends.opencl.kernels.elementwise import elementwise
from netwright.backends.opencl.language import Kernel
from netwright.backends.opencl.results import Destination
from netwright.backends.opencl.workloads.logic import ClExpressionWorkload
from netwright.core import BaseDescriptor, DataType, Layer
from netwright.layers import ActivationFunction as F
from netwright.layers import BinaryOperation as B
from netwright.layers import UnaryOperation as U

_TESTS = {U.IS_NAN: "isnan((float){0})", U.IS_INF: "isinf((float){0})", U.LOGICAL_NOT: "!{0}"}
# Arithmetic is on WORD, an unsigned type, because only that wraps in C.
_INTEGER_UNARY = {
    U.ABSOLUTE: "abs({0})",
    U.NEGATIVE: "-(WORD){0}",
    U.SQUARE: "(WORD){0} * (WORD){0}",
    U.SIGN: "({0} > 0) - ({0} < 0)",
    U.BITWISE_NOT: "~{0}",
}
_INTEGER_BINARY = {
    B.ADD: "(WORD){0} + (WORD){1}",
    B.SUBTRACT: "(WORD){0} - (WORD){1}",
    B.MULTIPLY: "(WORD){0} * (WORD){1}",
    B.MAXIMUM: "max({0}, {1})",
    B.MINIMUM: "min({0}, {1})",
}


def _expression(descriptor: BaseDescriptor, data_type: DataType) -> str | None:
    """The C expression of a layer whose result is no float, or None if there is none."""
    match descriptor:
        case L.ElementwiseUnaryDescriptor(operation=test) if test in _TESTS:
            return _TESTS[test]
        case L.ElementwiseUnaryDescriptor() if data_type.is_integer:
            found = _INTEGER_UNARY.get(descriptor.operation)
        case L.ElementwiseBinaryDescriptor() if data_type.is_integer:
            found = _INTEGER_BINARY.get(descriptor.operation)
        case L.ActivationDescriptor(function=F.RELU) if data_type.is_integer:
            found = "{0} > 0 ? {0} : 0"
        case _:
            return None
    return found and found.replace("WORD", "ulong" if data_type.numpy.itemsize == 8 else "uint")


@cl_workload(*ELEMENTWISE, ChainDescriptor)
class ClElementwiseWorkload(ClExpressionWorkload[BaseDescriptor]):
    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        data_type = layer.source().info.data_type
        is_known = links_of(layer, formula) or _expression(layer.descriptor, data_type)
        missing = f"it has no formula for {layer.descriptor.default_name()} on {data_type}"
        return super().refusal(layer) or (None if is_known else missing)

    def expression(self, data_type: DataType) -> str:
        expression = _expression(self.parameters, data_type)
        assert expression is not None
        return expression

    def kernels(self) -> Iterable[Kernel]:
        output, count = self.output(), len(self.data.inputs)
        if not output.data_type.is_float:
            return super().kernels()
        first, *others = (self.input(index).broadcast_to(output.shape) for index in range(count))
        links = chain_of(self.parameters, list(map(self.constant, range(count))), formula)
        assert links
        return [elementwise(first, Destination(output, links, tuple(others)), self.tuning)]
