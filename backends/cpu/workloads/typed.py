"""Runs the layers that compute masks and indices: comparisons, logic, integer arithmetic, casts, Range and Trilu."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.backends.cpu.codegen.halves import HALVES
from netwright.backends.cpu.codegen.language import Call
from netwright.backends.cpu.factory import cpu_workload
from netwright.backends.cpu.kernels.elementwise import Walk
from netwright.backends.cpu.kernels.movement import copies
from netwright.backends.cpu.kernels.typed import BINARY, UNARY, TypedElementwise, divides
from netwright.backends.cpu.runtime.program import ErrorCheck, Status
from netwright.backends.cpu.workloads.base import AnySizeWorkload, D
from netwright.backends.reference.math.binary import DIVISION_BY_ZERO
from netwright.backends.reference.quantized import stored_zero
from netwright.core import (
    Array,
    BaseDescriptor,
    DataType,
    Dim,
    IWorkloadFactory,
    Layer,
    QueueDescriptorWithParameters,
    TensorInfo,
    dims,
    require,
)
from netwright.core.runtime.views import View
from netwright.layers.tensor.shape import MeasuringDescriptor


class TypedWorkload(AnySizeWorkload[D]):
    """The base of the workloads for other types than float32. A subclass states its limits in `unsupported`."""

    only_float32 = False

    def __init__(self, data: QueueDescriptorWithParameters[D], factory: IWorkloadFactory | None = None) -> None:
        reason = self.unsupported(data.parameters, [each.info for each in data.inputs if each])
        require(not reason, f"CpuAcc cannot run this layer: {reason}; use CpuRef's workload")
        super().__init__(data, factory)

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        return cls.unsupported(layer.descriptor, [each.info for each in layer.connected_sources])

    @classmethod
    def unsupported(cls, layer: Any, inputs: Sequence[TensorInfo]) -> str | None:
        """Say why a descriptor cannot run on its connected inputs, or return None."""
        return None


def plain_refusal(input: TensorInfo) -> str | None:
    """Refuse a type whose stored values a typed kernel cannot compute with, and return None for any other."""
    kind = f"quantized {input.data_type}" if input.quantization else input.data_type
    return f"it has no kernel for this layer on {kind}" if input.quantization or kind in HALVES else None


def cleared(notes: Array, lanes: int) -> Iterable[Call]:
    """The kernel that wipes out what the last run noted."""
    return copies(View.of(notes), View.of(np.zeros_like(notes)), lanes)


class DivisorCheck(ErrorCheck):
    """Raises the error for a divisor of 0, if the kernel has met one."""

    status = Status.DIVISION_BY_ZERO

    def execute(self) -> None:
        require(not self.notes[0], DIVISION_BY_ZERO)


@cpu_workload(L.ComparisonDescriptor, L.LogicalBinaryDescriptor, L.BitwiseBinaryDescriptor, L.WhereDescriptor)
@cpu_workload(L.CastDescriptor, L.RangeDescriptor, L.TriluDescriptor)
class CpuTypedElementwiseWorkload(TypedWorkload[BaseDescriptor]):
    @classmethod
    def unsupported(cls, layer: Any, inputs: Sequence[TensorInfo]) -> str | None:
        source = inputs[0].data_type
        match layer:
            case L.WhereDescriptor():
                return None
            case L.TriluDescriptor():
                return "its diagonal is uint64" if inputs[1].data_type is DataType.UINT64 else None
            case L.CastDescriptor(data_type=target):
                rounds_twice = source is DataType.FLOAT64 and target is DataType.FLOAT16
                return f"it has no kernel that casts {source} to {target}" if rounds_twice else None
            case L.ElementwiseUnaryDescriptor(operation=operation) if operation not in UNARY:
                return f"it has no {source} kernel for {operation}"
            case L.ElementwiseBinaryDescriptor(operation=operation) if operation not in BINARY:
                return f"it has no {source} kernel for {operation}"
            case L.ActivationDescriptor(bounds=(low, high)) if np.isnan([low, high]).any():
                return f"a bound is NaN, which {source} cannot hold"
        return plain_refusal(inputs[0])

    @property
    def condition(self) -> Dim:
        return 1 if divides(self.parameters) else self.output.size  # the last run's error is cleared

    def calls(self) -> Iterable[Call]:
        layer, inputs, notes = self.parameters, self.inputs_from(0), []
        shape = self.output.shape
        if isinstance(layer, L.RangeDescriptor):
            walk = Walk.of(shape, [()] * 3)
        elif isinstance(layer, L.TriluDescriptor):
            inputs.append(View.of(stored_zero(self.handle(0).info)))
            matrices = dims.product(shape[:-2]), *shape[-2:]
            walk = Walk.of(matrices, [matrices, (), ()], merges=False)
        else:
            walk = Walk.of(shape, [each.shape for each in inputs])
        if divides(layer):
            self.check = check = DivisorCheck(self.data, np.zeros(1, np.int64))
            notes.append(check.notes)
            yield from cleared(check.notes, self.target.lanes)
        types = tuple(DataType.of(each.dtype) for each in inputs)
        yield TypedElementwise(layer, types, walk), [self.output, *inputs, *notes]


@cpu_workload(L.FillDescriptor)
class CpuFillWorkload(TypedWorkload[L.FillDescriptor]):
    def calls(self) -> Iterable[Call]:
        return copies(self.output, self.input(1).reshape(()).broadcast_to(self.output.shape), self.target.lanes)


@cpu_workload(MeasuringDescriptor)
class CpuShapeWorkload(TypedWorkload[MeasuringDescriptor]):
    def calls(self) -> Iterable[Call]:
        output, result = self.output, self.parameters.measure(self.info(self.handle(0)).shape)
        sizes = result if isinstance(result, tuple) else (result,)
        table = self.table(lambda binding: np.array(binding.evaluate(sizes), output.dtype))
        return copies(output, table.reshape(output.shape, output.dtype), self.target.lanes)
