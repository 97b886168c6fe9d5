"""Builds the integer form of each layer, from the statistics."""

from collections.abc import Callable, Sequence, Set
from typing import Any

import attrs
import numpy as np

from netwright import layers as L
from netwright.backends.reference.quantized import quantize
from netwright.core import (
    Array,
    BaseDescriptor,
    ConstTensor,
    DataType,
    Layer,
    OutputSlot,
    Quantization,
    Requantization,
    Rounding,
)
from netwright.strategies.quantization.ranges import quantization_for
from netwright.strategies.quantization.rounding import LARGEST_WEIGHT, has_constant_weights
from netwright.strategies.quantization.statistics import Statistics
from netwright.strategies.quantization.targets import PROBABILITIES, Target, joins, only_selects
from netwright.strategies.rules.quantized import is_clamp

ChooseRange = Callable[[OutputSlot], tuple[float, float]]
_LARGEST_BIAS = 2**29  # in steps of the sum, which leaves room for its correction and for the products
_FINEST_SUM_STEP = 2**-24  # in steps of the output; runtimes refuse a multiplier that is too small


class Converter:
    """Adds integer layers to a new network, for the layers of the network that the statistics are of."""

    def __init__(self, statistics: Statistics, target: Target, choose_range: ChooseRange, tail: Set[Layer]) -> None:
        """`tail` has the layers that will stay in float if they would need a scale of their own."""
        self._statistics, self._target, self._choose_range, self._tail = statistics, target, choose_range, tail
        self._ranges: dict[OutputSlot, tuple[float, float]] = {}
        self._weights: dict[tuple[Layer, Quantization], ConstTensor] = {}

    def integer_layer(self, layer: Layer, inputs: Sequence[OutputSlot | None], data_type: DataType) -> list[OutputSlot]:
        """Add `layer` in int8 or int16. Its new `inputs` may be floats, or quantized in any way."""
        descriptor, first = layer.descriptor, inputs[0]
        assert first is not None
        if self._target.keeps_scale(descriptor):
            data = self.stored(first, layer.source(), data_type)
            if not only_selects(descriptor):
                descriptor = descriptor.with_changes(requantize=self._requantization(layer, data.info.quantization))
            return list(L.apply_many(descriptor, data, *map(real, inputs[1:])))
        result = self.quantization(layer.output, data_type)
        descriptor = descriptor.with_changes(requantize=self._requantization(layer, result))
        operands: list[Any] = list(inputs)
        weighted = has_constant_weights(layer)
        for index, (slot, source) in enumerate(zip(layer.inputs, layer.sources, strict=True)):
            if source is None or not source.info.data_type.is_float or (weighted and index):
                continue
            if slot.name in descriptor.position_inputs:
                operands[index] = real(operands[index])
            else:
                operands[index] = self.stored(operands[index], source, data_type, result if joins(descriptor) else None)
        if weighted:
            self._quantize_parameters(layer, operands, result)
        elif is_clamp(layer) and _only_saturates(descriptor, operands[0], result):
            return [operands[0]]
        elif self._target.splits_gates and (in_parts := _gate_in_parts(descriptor, operands[0])) is not None:
            return [in_parts]
        return [L.apply(descriptor, *operands)]

    def stored(
        self, tensor: OutputSlot, old: OutputSlot, data_type: DataType, wanted: Quantization | None = None
    ) -> OutputSlot:
        """Give `tensor`, which stands for `old`, in an integer type, and with the quantization `wanted` if any."""
        if tensor.info.data_type is data_type and wanted in (None, tensor.info.quantization):
            return tensor
        if (values := tensor.constant) is not None:
            wanted = wanted or quantization_for(float(values.min(initial=0)), float(values.max(initial=0)), data_type)
            steps = quantize(values, tensor.info.with_type(data_type, wanted), Rounding.HALF_EVEN)
            return tensor.network.add_constant(ConstTensor(steps, wanted))
        requantize = Requantization(wanted or self.quantization(old, data_type), data_type, self._target.rounding)
        return _shared(L.QuantizeDescriptor(requantize=requantize), tensor)

    def quantization(self, tensor: OutputSlot, data_type: DataType) -> Quantization:
        """Choose the scale and the zero point of one of the old tensors."""
        if data_type is DataType.INT8 and (fixed := self._target.fixed_quantization(tensor.layer.descriptor)):
            return fixed
        tensor = self._range_owner(tensor)
        if data_type is not DataType.INT8:
            statistics = self._statistics.tensors[tensor]
            return quantization_for(float(statistics.lows.min()), float(statistics.highs.max()), data_type)
        if tensor not in self._ranges:
            low, high = self._choose_range(tensor)
            self._ranges[tensor] = min(low, 0), max(high, 0)
        return quantization_for(*self._ranges[tensor], data_type)

    def _range_owner(self, tensor: OutputSlot) -> OutputSlot:
        """Follow a tensor through the layers that only pass its values on, to save requantizing them on the way."""
        while (slot := tensor.sole_consumer) and len((layer := slot.layer).outputs) == 1:
            descriptor = layer.descriptor
            passes = (only_selects(descriptor) or is_clamp(layer)) and not slot.index
            known = self._statistics.tensors.get(layer.output)
            is_joined = known and joins(descriptor) and layer not in self._tail and self.is_balanced(layer)
            if not (known and np.isfinite(known.span) and (passes or is_joined)):
                break
            tensor = layer.output
        return tensor

    def is_balanced(self, layer: Layer) -> bool:
        """Whether each computed input of a sum or a join spans at least a few steps of its 8-bit result.

        A detector's scores beside its boxes do not, nor does anything beside an attention mask.
        """
        known = self._statistics.tensors
        spans = [known[source].span for source in layer.connected_sources if source in known]
        return all(span == 0 or span * 32 >= known[layer.output].span for span in spans)

    def _requantization(self, layer: Layer, quantization: Quantization | None) -> Requantization:
        assert quantization
        return Requantization(quantization, rounding=self._target.rounding_of(layer.descriptor))

    def _quantize_parameters(self, layer: Layer, operands: list[Any], result: Quantization) -> None:
        """Put int8 weights with a scale for each channel among the operands, and a bias in steps of the sum."""
        facts, names, input = layer.descriptor.weighted_sum, list(layer.inputs.names), operands[0].info
        assert facts
        weights = layer.source(facts.weights).constant
        assert weights is not None
        axis, step = facts.output_axis % weights.ndim, input.quantization.scale
        given = layer.inputs[facts.bias].constant if facts.bias else None
        bias = np.zeros(weights.shape[axis]) if given is None else given.astype(np.float64)
        scales = np.abs(np.moveaxis(weights, axis, 0)).reshape(len(bias), -1).max(1) / LARGEST_WEIGHT
        # A dead channel has tiny weights, in whose steps its bias would overflow.
        least_step = np.maximum(np.abs(bias) / _LARGEST_BIAS, result.scale * _FINEST_SUM_STEP)
        quantization = Quantization(np.maximum(scales, least_step / step), axis=axis)
        operands[names.index(facts.weights)] = self._rounded(layer, weights, quantization)
        if facts.bias:
            steps = Quantization(np.float32(step) * np.array(quantization.scales, np.float32), axis=0)
            stored = np.rint(bias / steps.scales).astype(np.int32 if input.data_type is DataType.INT8 else np.int64)
            operands[names.index(facts.bias)] = ConstTensor(stored, steps)

    def _rounded(self, layer: Layer, weights: Array, quantization: Quantization) -> ConstTensor:
        if (key := (layer, quantization)) not in self._weights:
            steps, moments = weights / quantization.arrays(weights.ndim)[0], self._statistics.moments.get(layer)
            whole = moments.rounded(steps) if moments else np.rint(steps)
            self._weights[key] = ConstTensor(whole.astype(np.int8, order="C"), quantization)
        return self._weights[key]


def real(tensor: Any) -> Any:
    """Give a slot as floats if it is quantized. Anything else stays as it is."""
    is_quantized = isinstance(tensor, OutputSlot) and tensor.info.quantization
    return _shared(L.DequantizeDescriptor(), tensor) if is_quantized else tensor


def _shared(descriptor: L.QuantizeDescriptor | L.DequantizeDescriptor, tensor: OutputSlot) -> OutputSlot:
    """Convert a tensor, unless another of its readers has had it converted so."""
    same = next((slot.layer.output for slot in tensor.consumers if slot.layer.descriptor == descriptor), None)
    return L.apply(descriptor, tensor) if same is None else same


def _gate_in_parts(descriptor: BaseDescriptor, x: OutputSlot) -> OutputSlot | None:
    """Build an int8 Swish or hard sigmoid from the kernels that TFLite has, so that it rounds as its file will."""
    if not isinstance(descriptor, L.ActivationDescriptor) or not (result := descriptor.requantize):
        return None
    given, alpha, beta = x.info.quantization, descriptor.alpha, descriptor.beta
    assert given

    def stored_as(quantization: Quantization) -> Requantization:
        return attrs.evolve(result, quantization=quantization)

    def number(value: float) -> ConstTensor:
        return ConstTensor(np.array(64, np.int8), Quantization(value / 64))

    if descriptor.function is L.ActivationFunction.SWISH and alpha == 1:
        return L.multiply(x, L.sigmoid(x, requantize=stored_as(PROBABILITIES)), requantize=result)
    if descriptor.function is not L.ActivationFunction.HARD_SIGMOID or min(alpha, beta) <= 0:
        return None
    slope = L.multiply(x, number(alpha), requantize=stored_as(Quantization(given.scale * alpha, given.zero_point)))
    line = L.add(slope, number(beta), requantize=result)
    clamp = L.ActivationDescriptor(function=L.ActivationFunction.BOUNDED_RELU, alpha=0, beta=1, requantize=result)
    return line if _only_saturates(clamp, line, result.quantization) else L.apply(clamp, line)


def _only_saturates(descriptor: Any, input: OutputSlot, result: Quantization) -> bool:
    """Whether the ends of its input's range apply a clamp already."""
    if input.info.quantization != result:
        return False
    low, high = (bound / result.scale + result.zero_point for bound in descriptor.bounds)
    least, most = input.info.data_type.integer_range
    return bool(low < least + 0.5 and high > most - 0.5)
