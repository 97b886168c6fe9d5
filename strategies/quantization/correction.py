"""Corrects the biases of a quantized network, so that each channel has the mean that it had in float.

Rounding shifts the means, most of all in narrow channels, and the shifts add up. So the samples go through the
quantized network together, a layer at a time, and each layer makes up for all that came before it.

A bias cannot mend an error of gain, though. In a sparse network, whose means lie far below what Relu passes, trying to
makes it grow from layer to layer. So the correction is kept only if it helps.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.backends.reference.evaluation import evaluate_descriptor
from netwright.backends.reference.quantized import quantize
from netwright.core import Array, ConstTensor, INetwork, Layer, Rounding
from netwright.strategies.execution.executor import Executor
from netwright.strategies.quantization.calibration import Progress, Samples
from netwright.strategies.toolkit.interpreter import Interpreter
from netwright.strategies.toolkit.visitor import visit

_Value = ConstTensor | list[Array] | None
"""A constant, or an array for each sample."""
_LARGEST_BIAS = 2**30


def correct_biases(
    network: INetwork,
    means: Mapping[str, Array],
    samples: Samples,
    error: Callable[[INetwork], float],
    progress: Progress,
) -> None:
    """Change the biases in place, if that lowers `error`.

    `means` has, by a layer's name, the float means of its channels on `samples`.
    """
    error_before, biases = error(network), network.execute_strategy(_Corrector(means, samples, progress))
    before = {bias: bias.descriptor for bias in biases}
    for bias, tensor in biases.items():
        bias.descriptor = L.ConstantDescriptor(tensor=tensor)
    if not error(network) < error_before:
        for bias, descriptor in before.items():
            bias.descriptor = descriptor


class _Corrector(Interpreter):
    """Finds the new data for each bias's Constant layer."""

    def __init__(self, means: Mapping[str, Array], samples: Samples, progress: Progress) -> None:
        self._means, self._samples, self._progress = means, samples, progress
        self._biases: dict[Layer, ConstTensor] = {}

    @visit(L.InputDescriptor)
    def input(self, layer: Layer) -> _Value:
        info, arrays = layer.output.info, [sample[layer.name] for sample in self._samples]
        return [
            quantize(x, info, Rounding.HALF_AWAY) if info.quantization and x.dtype.kind == "f" else x for x in arrays
        ]

    @visit(L.ConstantDescriptor)
    def constant(self, layer: Layer) -> _Value:
        return layer.output.const_tensor

    @visit(L.IfDescriptor, L.LoopDescriptor)
    def whole(self, layer: Layer, *inputs: _Value) -> Any:
        return self.default(layer, *inputs)

    def default(self, layer: Layer, *inputs: Any) -> Any:
        values, facts = dict(zip(layer.inputs.names, inputs, strict=True)), layer.descriptor.weighted_sum
        if facts and facts.bias and layer.name in self._means:
            bias = self._corrected(layer, inputs[0], values[facts.weights], values[facts.bias])
            values[facts.bias] = self._biases[layer.source(facts.bias).layer] = bias
            self._progress("correcting biases", len(self._biases), len(self._means))
        is_done = len(self._biases) == len(self._means)
        return None if is_done else _run(layer, list(values.values()), len(self._samples))

    def finish_strategy(self) -> Any:
        return self._biases

    def _corrected(self, layer: Layer, inputs: list[Array], weights: ConstTensor, bias: ConstTensor) -> ConstTensor:
        facts, quantization = layer.descriptor.weighted_sum, layer.source().info.quantization
        assert facts and quantization and bias.info.quantization
        by_shape = defaultdict(list)
        for array in inputs:
            by_shape[array.shape].append(array)
        in_float, sums, count = layer.descriptor.with_changes(requantize=None), np.zeros(1), 0
        rest = [ConstTensor(weights.dequantized()), *[None] * (len(layer.sources) - 2)]
        for arrays in by_shape.values():  # the layer is linear, so the mean of its inputs gives that of its results
            mean = (sum(arrays, np.float32(0)) / len(arrays) - quantization.zero_point) * quantization.scale
            (result,) = evaluate_descriptor(in_float, [ConstTensor(mean), *rest])
            rows = np.moveaxis(result.array, facts.channel_axis, -1).reshape(-1, bias.array.size)
            sums, count = sums + rows.sum(0, np.float64) * len(arrays), count + len(rows) * len(arrays)
        steps = np.rint((self._means[layer.name] - sums / count) / bias.info.quantization.scales)
        if bias.array.dtype == np.int32:
            steps = steps.clip(-_LARGEST_BIAS, _LARGEST_BIAS)
        return ConstTensor(steps.astype(bias.array.dtype), bias.info.quantization)


def _run(layer: Layer, inputs: Sequence[_Value], count: int) -> Any:
    """Run one layer on every sample."""
    alone, operands, given = INetwork(), list[Any](), dict[str, list[Array]]()
    for source, value in zip(layer.sources, inputs, strict=True):
        if isinstance(value, list) and source is not None:
            given[name := str(len(given))] = value
            operands.append(alone.add_input(name, source.info))
        else:
            operands.append(value)
    for index, output in enumerate(alone.add_layer(layer.descriptor, operands).outputs):
        alone.add_output(f"output {index}", output)
    model = alone.execute_strategy(Executor(threads=1))
    results = [model.run({name: arrays[each] for name, arrays in given.items()}).values() for each in range(count)]
    outputs = [list(arrays) for arrays in zip(*results, strict=True)]
    return outputs[0] if len(outputs) == 1 else outputs
