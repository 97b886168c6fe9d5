"""Runs the float layers that work along some axes: reductions, softmax and normalizations."""

from collections.abc import Collection, Iterable

from netwright import layers as L
from netwright.backends.cpu.codegen.language import Call
from netwright.backends.cpu.codegen.target import Target
from netwright.backends.cpu.factory import cpu_workload
from netwright.backends.cpu.kernels.reduction import Lines, Normalization, Reduce, Softmax
from netwright.backends.cpu.workloads.base import AnySizeWorkload
from netwright.core import Layer, Shape, TensorInfo, dims, require
from netwright.layers.checks import axes_of

_R = L.ReduceOperation
_OPERATIONS = _R.SUM, _R.MEAN, _R.L2_NORM, _R.MAX, _R.MIN
_Normalizing = L.LayerNormalizationDescriptor | L.RmsNormalizationDescriptor


def neighbours(axes: Collection[int]) -> list[slice]:
    """Group axes into runs of adjacent ones, in order."""
    starts = sorted(axis for axis in axes if axis - 1 not in axes)
    return list(map(slice, starts, sorted(axis + 1 for axis in axes if axis + 1 not in axes)))


def _lines(shape: Shape, axes: slice, target: Target) -> Lines:
    outer, length, inner = map(dims.product, (shape[: axes.start], shape[axes], shape[axes.stop :]))
    return Lines.of(outer, length, inner, target)


@cpu_workload(L.ReduceDescriptor)
class CpuReduceWorkload(AnySizeWorkload[L.ReduceDescriptor]):
    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        assert isinstance(layer.descriptor, L.ReduceDescriptor)
        return super().refusal(layer) or cls._unsupported(layer.descriptor)

    @staticmethod
    def _unsupported(reduce: L.ReduceDescriptor) -> str | None:
        if reduce.operation in _OPERATIONS:
            return None
        return f"it reduces only to the sum, mean, L2 norm, max or min, not to the {reduce.operation}"

    def calls(self) -> Iterable[Call]:
        input, reason = self.input(0), self._unsupported(self.parameters)
        require(not reason, f"CpuAcc cannot run this layer: {reason}")
        runs = neighbours(self.parameters.reduced_axes(input.ndim)) or [slice(0, 0)]
        for axes in reversed(runs):
            shape = input.shape[: axes.start] + input.shape[axes.stop :]
            output = self.output if axes is runs[0] else self.temporary(shape)
            yield Reduce(_lines(input.shape, axes, self.target), self.parameters.operation), [output, input]
            input = output


@cpu_workload(L.SoftmaxDescriptor, L.LogSoftmaxDescriptor)
class CpuSoftmaxWorkload(AnySizeWorkload[L.SoftmaxDescriptor | L.LogSoftmaxDescriptor]):
    def calls(self) -> Iterable[Call]:
        input, layer = self.input(0), self.parameters
        axis = layer.axis % input.ndim
        lines = _lines(input.shape, slice(axis, axis + 1), self.target)
        yield Softmax(lines, layer.beta, isinstance(layer, L.LogSoftmaxDescriptor)), [self.output, input]


@cpu_workload(L.LayerNormalizationDescriptor, L.RmsNormalizationDescriptor)
class CpuNormalizationWorkload(AnySizeWorkload[_Normalizing]):
    """Runs a normalization over neighbouring axes. What it refuses runs as reductions and elementwise layers."""

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        assert isinstance(layer.descriptor, _Normalizing)
        return super().refusal(layer) or cls._unsupported(layer.descriptor, *(s.info for s in layer.connected_sources))

    @staticmethod
    def _unsupported(layer: _Normalizing, input: TensorInfo, *operands: TensorInfo) -> str | None:
        axes = axes_of(layer.axes, input.rank)
        if len(neighbours(axes)) > 1:
            return f"it normalizes only over neighbouring axes, not {sorted(axes)}"
        line = tuple(size if axis in axes else 1 for axis, size in enumerate(input.shape))
        if any((1,) * (input.rank - each.rank) + each.shape != line for each in operands):
            return "its scale and bias must span the normalized axes, and no others"
        return None

    def calls(self) -> Iterable[Call]:
        layer, handles = self.parameters, self.data.inputs
        reason = self._unsupported(layer, *(self.info(each) for each in handles if each))
        require(not reason, f"CpuAcc cannot run this layer: {reason}")
        (axes,) = neighbours(axes_of(layer.axes, self.output.ndim))
        lines = _lines(self.output.shape, axes, self.target)
        is_centered = isinstance(layer, L.LayerNormalizationDescriptor)
        kernel = Normalization(lines, layer.epsilon, is_centered, bool(handles[1]), bool(handles[2]))
        yield kernel, [self.output, *self.inputs_from(0)]
