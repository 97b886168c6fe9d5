"""Comparisons. LiteRT first rounds 8-bit values to 256ths, so that near ones count as equal."""

import numpy as np

from netwright import layers as L
from netwright.backends.reference.integer import fixed_point
from netwright.backends.reference.quantized import dequantize
from netwright.core import Array, DataType, OutputSlot, TensorInfo
from netwright.formats.tflite.reading.node import Node
from netwright.formats.tflite.reading.registry import converts

_COMPARISONS = {
    "EQUAL": L.equal,
    "GREATER": L.greater,
    "GREATER_EQUAL": L.greater_equal,
    "LESS": L.less,
    "LESS_EQUAL": L.less_equal,
    "NOT_EQUAL": L.not_equal,
}


@converts(*_COMPARISONS)
def compare(node: Node) -> OutputSlot:
    left, right = node.input(0), node.input(1)
    if is_8_bit(left.info) and is_8_bit(right.info) and rounding_matters(left.info, right.info):
        left, right = _in_256ths(left), _in_256ths(right)
    return _COMPARISONS[node.name](left, right)


def is_8_bit(info: TensorInfo) -> bool:
    return info.data_type.numpy.itemsize == 1 and info.quantization is not None and info.quantization.axis is None


def _every_value(info: TensorInfo) -> Array:
    low, high = info.data_type.integer_range
    return np.arange(low, high + 1)


def _table(info: TensorInfo) -> Array:
    assert info.quantization
    steps = _every_value(info) - info.quantization.zero_point
    return fixed_point.rescale(steps << 8, info.quantization.scale)


def rounding_matters(left: TensorInfo, right: TensorInfo) -> bool:
    exact = np.subtract.outer(*(dequantize(_every_value(info), info) for info in (left, right)))
    return not np.array_equal(np.sign(exact), np.sign(np.subtract.outer(_table(left), _table(right))))


def _in_256ths(slot: OutputSlot) -> OutputSlot:
    positions = L.cast(L.reinterpret(slot), DataType.INT32) - slot.info.data_type.integer_range[0]
    return L.gather(_table(slot.info).astype(np.int32), positions)
