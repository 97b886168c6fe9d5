"""Writes changes of type and of quantization."""

import functools

import numpy as np

from netwright import layers as L
from netwright.core import BaseDescriptor, DataType
from netwright.formats.onnx.writing.graph import Graph, Value, type_code
from netwright.formats.onnx.writing.registry import emits, emits_stored


@emits_stored(L.BitCastDescriptor)
def bit_cast(graph: Graph, descriptor: L.BitCastDescriptor, input: Value) -> Value:
    old, new = (8 * each.numpy.itemsize for each in (input.data_type, descriptor.data_type))
    if old == new:
        return _same_bits(graph, input, descriptor.data_type)
    bits, unsigned, rank = _same_bits(graph, input, DataType(f"uint{old}")), DataType(f"uint{new}"), input.info.rank
    if old > new:
        places = np.array([1 << shift for shift in range(0, old, new)], bits.data_type.numpy)
        result = graph.cast(graph.op("Div", graph.unsqueeze(bits, [rank]), places), unsigned)
    else:
        wide = graph.cast(bits, unsigned)
        digits = (graph.op("Gather", wide, np.int64(index), axis=rank - 1) for index in range(new // old))
        terms = [graph.op("Mul", digit, 1 << old * index) for index, digit in enumerate(digits)]
        result = functools.reduce(lambda a, b: graph.op("Add", a, b), terms)
    return _same_bits(graph, result, descriptor.data_type)


def _same_bits(graph: Graph, value: Value, data_type: DataType) -> Value:
    """Read a value's bits as another type of the same width."""
    if value.data_type is data_type or not (value.data_type.is_float or data_type.is_float):
        return graph.cast(value, data_type)
    return graph.ops("BitCast", value, outputs=[data_type], to=type_code(data_type))[0]


@emits(L.QuantizeDescriptor, L.DequantizeDescriptor)
@emits_stored(L.CastDescriptor, L.ReinterpretDescriptor)
def cast(graph: Graph, descriptor: BaseDescriptor, input: Value) -> Value:
    """Cast to the result's type. Any quantizing and dequantizing is added around the emitter."""
    return graph.cast(input, graph.output_infos[0].data_type)


@emits(L.DynamicQuantizeDescriptor)
def dynamic_quantize(graph: Graph, descriptor: L.DynamicQuantizeDescriptor, input: Value) -> list[Value]:
    return graph.ops("DynamicQuantizeLinear", input, outputs=[info.data_type for info in graph.output_infos])
