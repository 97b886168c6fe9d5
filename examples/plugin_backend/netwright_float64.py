"""The backend "Float64": it computes each layer in double precision and rounds once, to show what float32 loses.

pip install ./examples/plugin_backend
netwright compare MODEL --backends Float64,CpuRef --against CpuAcc,CpuRef --all
"""

from abc import abstractmethod

import numpy as np

import netwright as nw
from netwright import layers as L

U, B = L.UnaryOperation, L.BinaryOperation
FORMULAS = {
    **{U.ABSOLUTE: np.abs, U.NEGATIVE: np.negative, U.SQUARE: np.square, U.SQRT: np.sqrt, U.EXP: np.exp},
    **{U.LOG: np.log, U.SIN: np.sin, U.COS: np.cos, U.TAN: np.tan, U.RSQRT: lambda x: 1 / np.sqrt(x)},
    **{B.ADD: np.add, B.SUBTRACT: np.subtract, B.MULTIPLY: np.multiply, B.DIVIDE: np.divide, B.POWER: np.power},
}


class Float64Factory(nw.IWorkloadFactory):
    backend_id = nw.BackendId("Float64")
    workloads = nw.WorkloadRegistry()
    device = "the host, in double precision"


class Float64Workload(nw.BaseWorkload):
    @classmethod
    def refusal(cls, layer):
        """A layer that is refused goes to the next backend in the list, and the reason goes into the report."""
        for tensor in [*layer.connected_sources, *layer.outputs]:
            if tensor.info.data_type not in (nw.DataType.FLOAT32, nw.DataType.FLOAT16):
                return f"it takes only float32 and float16, and {tensor.name!r} is {tensor.info.data_type}"
        return None

    def execute(self):
        inputs = [handle and handle.read().astype(np.float64) for handle in self.data.inputs]
        with np.errstate(all="ignore"):  # infinity and NaN are results too
            self.data.outputs[0].write(self.compute(self.data.parameters, *inputs))

    @abstractmethod
    def compute(self, descriptor, *inputs):
        """The layer's result from an array, or None, for each of its input slots."""


@Float64Factory.workloads.register(L.ElementwiseUnaryDescriptor, L.ElementwiseBinaryDescriptor)
class Elementwise(Float64Workload):
    @classmethod
    def refusal(cls, layer):
        operation = layer.descriptor.operation
        return super().refusal(layer) if operation in FORMULAS else f"it has no formula for {operation.value}"

    def compute(self, descriptor, *inputs):
        return FORMULAS[descriptor.operation](*inputs)


@Float64Factory.workloads.register(L.FullyConnectedDescriptor)
class FullyConnected(Float64Workload):
    def compute(self, descriptor, x, weights, bias):
        return x @ weights.T + (0 if bias is None else bias)


@Float64Factory.workloads.register(L.BatchMatMulDescriptor)
class BatchMatMul(Float64Workload):
    def compute(self, descriptor, left, right):
        return (left.mT if descriptor.transpose_left else left) @ (right.mT if descriptor.transpose_right else right)


@Float64Factory.workloads.register(L.SoftmaxDescriptor)
class Softmax(Float64Workload):
    def compute(self, descriptor, x):
        scores = descriptor.beta * x
        powers = np.exp(scores - scores.max(descriptor.axis, keepdims=True, initial=-np.inf))
        return powers / powers.sum(descriptor.axis, keepdims=True)


nw.register_backend(Float64Factory.backend_id, Float64Factory)
