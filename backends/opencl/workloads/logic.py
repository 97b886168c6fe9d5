"""Runs comparisons, logic, bit operations and Where, each as one C expression."""

from abc import abstractmethod
from collections.abc import Iterable

from netwright import layers as L
from netwright.backends.opencl.factory import cl_workload
from netwright.backends.opencl.kernels.elementwise import from_expression
from netwright.backends.opencl.language import Kernel
from netwright.backends.opencl.workloads.base import ClWorkload, D
from netwright.core import DataType, Layer
from netwright.layers import BitwiseOperation as B
from netwright.layers import ComparisonOperation as C

_COMPARISONS = {
    C.EQUAL: "==",
    C.NOT_EQUAL: "!=",
    C.GREATER: ">",
    C.GREATER_EQUAL: ">=",
    C.LESS: "<",
    C.LESS_EQUAL: "<=",
}
_CONNECTIVES = {"and": "{0} & {1}", "or": "{0} | {1}", "xor": "{0} ^ {1}"}


class ClExpressionWorkload(ClWorkload[D]):
    """The base of the workloads that compute each element by one C expression. A subclass defines `expression`."""

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        for tensor in (*layer.connected_sources, layer.output):
            if tensor.info.data_type in (DataType.FLOAT64, DataType.BFLOAT16):
                return f"it does not compute on {tensor.info.data_type}, which {tensor.name!r} is"
        return None

    @abstractmethod
    def expression(self, data_type: DataType) -> str:
        """The expression, with {0}, {1} and so on for the inputs. `data_type` is that of the first."""

    def kernels(self) -> Iterable[Kernel]:
        inputs = [self.input(index) for index in range(len(self.data.inputs))]
        yield from_expression(self.expression(inputs[0].data_type), inputs, self.destination, self.tuning)


@cl_workload(L.ComparisonDescriptor)
class ClComparisonWorkload(ClExpressionWorkload[L.ComparisonDescriptor]):
    def expression(self, data_type: DataType) -> str:
        return f"{{0}} {_COMPARISONS[self.parameters.operation]} {{1}}"


@cl_workload(L.LogicalBinaryDescriptor)
class ClLogicalBinaryWorkload(ClExpressionWorkload[L.LogicalBinaryDescriptor]):
    def expression(self, data_type: DataType) -> str:
        return _CONNECTIVES[self.parameters.operation]


@cl_workload(L.BitwiseBinaryDescriptor)
class ClBitwiseBinaryWorkload(ClExpressionWorkload[L.BitwiseBinaryDescriptor]):
    def expression(self, data_type: DataType) -> str:
        is_short = f"(ulong){{1}} < {8 * data_type.numpy.itemsize}"  # OpenCL would take the amount modulo the width
        if self.parameters.operation is B.SHIFT_LEFT:
            return f"{is_short} ? (ulong){{0}} << {{1}} : 0"
        if self.parameters.operation is B.SHIFT_RIGHT:
            return f"{is_short} ? {{0}} >> {{1}} : -({{0}} < 0)"
        return _CONNECTIVES[self.parameters.operation]


@cl_workload(L.WhereDescriptor)
class ClWhereWorkload(ClExpressionWorkload[L.WhereDescriptor]):
    takes_epilogue = True

    def expression(self, data_type: DataType) -> str:
        return "{0} ? {1} : {2}"
