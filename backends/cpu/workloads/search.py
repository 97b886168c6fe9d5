"""Runs ArgMinMax, TopK and DetectionPostProcess."""

from collections.abc import Iterable, Sequence
from typing import Any

from netwright import layers as L
from netwright.backends.common.parameters import parameter_refusal
from netwright.backends.cpu.codegen.language import Call
from netwright.backends.cpu.factory import cpu_workload
from netwright.backends.cpu.kernels.search.detection import Detect
from netwright.backends.cpu.kernels.search.extremes import ArgExtreme, TopK
from netwright.backends.cpu.workloads.base import D
from netwright.backends.cpu.workloads.scan import around
from netwright.backends.cpu.workloads.typed import TypedWorkload, plain_refusal
from netwright.core import DataType, Dim, Layer, TensorInfo
from netwright.layers.checks import axis_of


class SearchingWorkload(TypedWorkload[D]):
    """The base of the workloads that give positions along an axis."""

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        return super().refusal(layer) or parameter_refusal(layer.sources[1:])

    @classmethod
    def unsupported(cls, layer: Any, inputs: Sequence[TensorInfo]) -> str | None:
        if layer.index_type.numpy.itemsize < 4:
            return f"its positions are {layer.index_type}, not of 32 or 64 bits"
        # With one scale, stored integers are in the order of the real numbers.
        quantization, is_narrow = inputs[0].quantization, inputs[0].data_type.numpy.itemsize <= 2
        return None if quantization and quantization.axis is None and is_narrow else plain_refusal(inputs[0])


@cpu_workload(L.ArgMinMaxDescriptor)
class CpuArgMinMaxWorkload(SearchingWorkload[L.ArgMinMaxDescriptor]):
    def calls(self) -> Iterable[Call]:
        layer, input = self.parameters, self.input(0)
        axis, is_largest = axis_of(layer.axis, input.ndim), layer.function is L.ArgMinMaxFunction.MAX
        operation = L.BinaryOperation.MAXIMUM if is_largest else L.BinaryOperation.MINIMUM
        shape, data_type = around(input.shape, slice(axis, axis + 1)), DataType.of(input.dtype)
        yield ArgExtreme(shape, data_type, operation, layer.select_last, layer.index_type), [self.output, input]


@cpu_workload(L.TopKDescriptor)
class CpuTopKWorkload(SearchingWorkload[L.TopKDescriptor]):
    def calls(self) -> Iterable[Call]:
        layer, input = self.parameters, self.input(0)
        axis = axis_of(layer.axis, input.ndim)
        shape, count = around(input.shape, slice(axis, axis + 1)), self.output.shape[axis]
        kernel = TopK(shape, count, DataType.of(input.dtype), layer.index_type, layer.largest)
        yield kernel, [self.output, self.view(self.data.outputs[1]), input]


@cpu_workload(L.DetectionPostProcessDescriptor)
class CpuDetectionPostProcessWorkload(TypedWorkload[L.DetectionPostProcessDescriptor]):
    @classmethod
    def unsupported(cls, layer: Any, inputs: Sequence[TensorInfo]) -> str | None:
        if layer.max_classes_per_detection > 1 and not layer.use_regular_nms:
            return "it reports only one class for each box, unless it suppresses class by class"
        return None if all(each.data_type is DataType.FLOAT32 for each in inputs) else "it computes only in float32"

    @property
    def condition(self) -> Dim:
        return 1  # there is a count even without a row

    def calls(self) -> Iterable[Call]:
        encodings, scores, anchors = self.inputs_from(0)
        kernel = Detect(self.parameters, anchors.shape[0], encodings.shape[2], scores.shape[2])
        yield kernel, [*map(self.view, self.data.outputs), encodings, scores, anchors]
