"""Storing the int8 weights of integer products as uint8.

On x86 without VNNI, ONNX Runtime multiplies uint8 by int8 with an instruction that adds pairs of products in 16 bits,
and saturates. With two uint8 operands it widens first. Values and zero points both gain 128.
"""

from collections.abc import Mapping

import numpy as np

from netwright.core import DataType, TensorInfo
from netwright.core.chunks import everywhere
from netwright.formats.onnx.writing.graph import Graph, Node, Value

_LARGEST_SAFE = 64
"""Two products of this and 255 fit in 16 bits."""
_FLOAT_PRODUCTS = ("Conv", "Gemm", "MatMul")
_LOOKED_THROUGH = ("Reshape", "Squeeze", "Transpose", "Unsqueeze")
"""ONNX Runtime moves a DequantizeLinear past these, and then fuses it."""
_OPERANDS = {
    "ConvInteger": [(0, 2), (1, 3)],
    "MatMulInteger": [(0, 2), (1, 3)],
    "QLinearConv": [(0, 2), (3, 5)],
    "DequantizeLinear": [(0, 2)],
}
"""The positions of each operand and of its zero point. The weights come last."""


def make_weights_unsigned(graph: Graph) -> None:
    producers = {value: node for node in graph.nodes for value in node.outputs if value}
    at_risk = {each for node in graph.nodes if (each := _reader_of_weights(node, producers)) and _may_saturate(each)}
    shifter = _Shifter(graph, producers)
    nodes, graph.nodes = graph.nodes, []
    for node in nodes:
        first = len(graph.nodes)
        if node in at_risk:
            shifter.add_unsigned(node)
        else:
            graph.nodes.append(node)
        for added in graph.nodes[first:]:
            added.owner = added.owner or node.owner


def _reader_of_weights(node: Node, producers: Mapping[Value, Node]) -> Node | None:
    """The node that reads the second operand of a product that ONNX Runtime computes in integers."""
    if node.states_types or node.op_type == "DequantizeLinear":
        return None
    if node.op_type in _FLOAT_PRODUCTS:
        first, second = (_dequantizer(each, producers) for each in node.inputs[:2])
        return first and second
    return node if node.op_type in _OPERANDS else None


def _dequantizer(value: Value | None, producers: Mapping[Value, Node]) -> Node | None:
    while value and (node := producers.get(value.origin)) and not node.states_types:
        if node.op_type == "DequantizeLinear":
            return node
        value = node.inputs[0] if node.op_type in _LOOKED_THROUGH else None
    return None


def _may_saturate(node: Node) -> bool:
    weights = node.inputs[_OPERANDS[node.op_type][-1][0]]
    if weights is None or weights.data_type is not DataType.INT8:
        return False
    array = weights.constant
    return array is None or not everywhere(lambda part: abs(part.astype(np.int16)) <= _LARGEST_SAFE, array)


class _Shifter:
    def __init__(self, graph: Graph, producers: Mapping[Value, Node]) -> None:
        self._graph, self._producers = graph, producers
        self._shifted: dict[Value, Value] = {}

    def add_unsigned(self, node: Node) -> None:
        """The integer operators have no kernel for an int8 input with uint8 weights, so both operands change."""
        graph = self._graph
        inputs = node.inputs = [*node.inputs, *[None] * (_OPERANDS[node.op_type][-1][1] + 1 - len(node.inputs))]
        for operand, point in _OPERANDS[node.op_type]:
            if (signed := inputs[operand]) and signed.data_type is DataType.INT8:
                inputs[operand] = self._unsigned(signed)
                inputs[point] = self._unsigned(inputs[point] or graph.constant(np.int8(0)))
        graph.nodes.append(node)
        if node.op_type == "QLinearConv" and (zero := inputs[7]) and zero.data_type is DataType.INT8:
            inputs[7], results, sums = self._unsigned(zero), node.outputs, Value(DataType.UINT8)
            node.outputs = [sums]
            self._offset(sums, -128, DataType.INT8)
            graph.nodes[-1].outputs = results

    def _unsigned(self, value: Value) -> Value:
        if value.origin not in self._shifted:
            self._shifted[value.origin] = self._shift(value)
        return self._shifted[value.origin]

    def _shift(self, value: Value) -> Value:
        graph, producer = self._graph, self._producers.get(value.origin)
        if value.constant is not None:
            array = np.asarray(value.constant.view(np.uint8) ^ np.uint8(128))
            shifted = graph.initializer(array, TensorInfo(array.shape, DataType.UINT8), value.origin.name)
            shifted.metadata = value.origin.metadata
            return shifted
        if producer and producer.op_type == "QuantizeLinear" and not producer.states_types:
            real, scale, point = producer.inputs
            assert point is not None
            inputs, shifted = [real, scale, self._unsigned(point)], Value(DataType.UINT8)
            graph.nodes.append(Node(producer.op_type, inputs, [shifted], producer.attributes))
            return shifted
        return self._offset(value, 128, DataType.UINT8)

    def _offset(self, value: Value, amount: int, data_type: DataType) -> Value:
        graph = self._graph
        return graph.cast(graph.op("Add", graph.cast(value, DataType.INT32), amount), data_type)
