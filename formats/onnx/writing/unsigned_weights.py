"""Stores the int8 weights of integer products as uint8.

On x86 without VNNI, ONNX Runtime multiplies uint8 by int8 with an instruction that adds pairs of products in 16 bits,
and saturates. With two uint8 operands it widens first. Values and zero points both gain 128.
"""

import attrs
import numpy as np

from netwright.core import DataType, TensorInfo
from netwright.core.types.chunks import everywhere
from netwright.formats.onnx.writing.graph import Graph, Node, Value, type_code
from netwright.formats.onnx.writing.traversal import Producers

_LARGEST_SAFE = 64
"""Two products of this and 255 fit in 16 bits."""
_FLOAT_PRODUCTS = ("Conv", "Gemm", "MatMul")
_OPERANDS = {
    "ConvInteger": [(0, 2), (1, 3)],
    "MatMulInteger": [(0, 2), (1, 3)],
    "QLinearConv": [(0, 2), (3, 5)],
    "DequantizeLinear": [(0, 2)],
}
"""The positions of each operand and of its zero point. The weights come last."""


def make_weights_unsigned(graph: Graph) -> None:
    """Convert the weights of each product in a finished graph whose sums might saturate."""
    producers = Producers(graph)
    at_risk = {each for node in graph.nodes if (each := _reader_of_weights(node, producers)) and _may_saturate(each)}
    shifter = _Shifter(graph, producers)
    for node in graph.revisit_nodes():
        if node in at_risk:
            shifter.shift_operands(node)


def _reader_of_weights(node: Node, producers: Producers) -> Node | None:
    """Find the node that reads the second operand of a product, if ONNX Runtime computes that in integers."""
    if node.states_types or node.op_type == "DequantizeLinear":
        return None
    if node.op_type in _FLOAT_PRODUCTS:
        first, second = map(producers.dequantizer_of, node.inputs[:2])
        return first and second
    return node if node.op_type in _OPERANDS else None


def _may_saturate(node: Node) -> bool:
    weights = node.inputs[_OPERANDS[node.op_type][-1][0]]
    if weights is None or weights.data_type is not DataType.INT8:
        return False
    array = weights.constant
    return array is None or not everywhere(lambda part: abs(part.astype(np.int16)) <= _LARGEST_SAFE, array)


class _Shifter:
    def __init__(self, graph: Graph, producers: Producers) -> None:
        self._graph, self._producers = graph, producers
        self._shifted: dict[Value, Value] = {}

    def shift_operands(self, node: Node) -> None:
        """Make a node's int8 operands uint8. Both change, since no kernel takes an int8 input with uint8 weights."""
        graph = self._graph
        inputs = node.inputs = [*node.inputs, *[None] * (_OPERANDS[node.op_type][-1][1] + 1 - len(node.inputs))]
        for operand, point in _OPERANDS[node.op_type]:
            if (signed := inputs[operand]) and signed.data_type is DataType.INT8:
                inputs[operand] = self._unsigned(signed)
                inputs[point] = self._unsigned(inputs[point] or graph.constant(np.int8(0)))
        if node.op_type == "QLinearConv" and (zero := inputs[7]) and zero.data_type is DataType.INT8:
            # Its result has the type of its input. A copy computes that, and the node becomes the last step back.
            inputs[7], result = self._unsigned(zero), Value(DataType.UINT8)
            graph.nodes.append(attrs.evolve(node, outputs=[result]))
            node.inputs = [graph.op("Add", graph.cast(result, DataType.INT32), -128)]
            node.op_type, node.attributes, node.name, node.metadata = "Cast", {"to": type_code(DataType.INT8)}, "", {}

    def _unsigned(self, value: Value) -> Value:
        if value.origin not in self._shifted:
            self._shifted[value.origin] = self._shift(value)
        return self._shifted[value.origin]

    def _shift(self, value: Value) -> Value:
        graph, producer = self._graph, self._producers.of(value)
        if value.constant is not None:
            array = np.asarray(value.constant.view(np.uint8) ^ np.uint8(128))
            shifted = graph.initializer(array, TensorInfo(array.shape, DataType.UINT8), value.origin.name)
            shifted.metadata = value.origin.metadata
            return shifted
        if producer and producer.op_type == "QuantizeLinear":
            real, scale, point = producer.inputs
            assert point is not None
            inputs, shifted = [real, scale, self._unsigned(point)], Value(DataType.UINT8)
            graph.nodes.append(Node(producer.op_type, inputs, [shifted], producer.attributes))
            return shifted
        return graph.cast(graph.op("Add", graph.cast(value, DataType.INT32), 128), DataType.UINT8)
