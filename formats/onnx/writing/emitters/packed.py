"""Writes packed weights: for the operator of ONNX Runtime that they came with, or else behind a DequantizeLinear."""

import attrs
import numpy as np

from netwright import layers as L
from netwright.backends.reference.quantization.packed import spread
from netwright.core import Array, DataType, InputSlot, TensorInfo
from netwright.core.types.bits import pack_bits, unpack_bits
from netwright.formats.common.conversion import Refusal
from netwright.formats.onnx.packing import FORMATS, MICROSOFT, READER
from netwright.formats.onnx.writing.graph import Graph, Node, Value
from netwright.formats.onnx.writing.registry import emits
from netwright.layers.quantization.packed import plain_bits

_TYPES = {format: code for code, format in FORMATS.items()}
_OPSETS = {2: 25, 4: 21, 8: 13}
"""Where DequantizeLinear takes so many bits."""
_Packed = L.DequantizePackedDescriptor


@emits(_Packed)
def dequantize_packed(graph: Graph, layer: _Packed, input: Value, scales: Value | None, points: Value | None) -> Value:
    if layer.format not in _TYPES or input.constant is None or scales is None or (points and points.constant is None):
        raise Refusal(f"ONNX cannot decode this {layer.format}; make its inputs constants, which are saved decoded")
    if not input.constant.size:
        raise Refusal("ONNX Runtime decodes no empty tensor")
    given = points.constant if points else None
    if forms := _reader_forms(graph, layer, input, scales, given):
        return Value(layer.data_type, packed_forms=forms)
    bits, blocks = plain_bits(layer.format)[0], scales.info.static_shape
    steps = None if given is None else _as_steps(np.broadcast_to(given, blocks), layer.format)
    if given is not None and steps is None:
        raise Refusal(f"ONNX's zero points must be {layer.format} too")
    shape, attributes = _scale_form(layer, blocks)
    has_blocks = "block_size" in attributes
    is_half = scales.data_type is layer.data_type is DataType.FLOAT16
    graph.require(max(_OPSETS[bits], 21 * has_blocks, 19 * is_half), f"this DequantizeLinear of {layer.format}")

    def fitted(values: Array) -> Array:
        """Repeat or reshape each block's entry, since ONNX has blocks along one axis only."""
        if not has_blocks:
            return values.reshape(shape)
        others = tuple(1 if axis == attributes["axis"] else size for axis, size in enumerate(layer.block_shape))
        return np.broadcast_to(spread(values, others, shape), shape)

    if shape != blocks:
        if scales.constant is None and has_blocks:
            raise Refusal("ONNX has blocks along one axis only")
        scales = graph.reshape(scales, shape) if scales.constant is None else graph.constant(fitted(scales.constant))
    scales = scales if is_half else graph.cast(scales, DataType.FLOAT32)
    inputs = [_tensor(graph, layer.format, layer.shape, input.constant, input.name), scales]
    if steps is not None:
        inputs.append(_tensor(graph, layer.format, shape, pack_bits(fitted(steps).reshape(-1), bits)))
    graph.nodes.append(Node("DequantizeLinear", inputs, [result := Value(scales.data_type)], attributes))
    return graph.cast(result, layer.data_type)


def _scale_form(layer: _Packed, blocks: tuple[int, ...]) -> tuple[tuple[int, ...], dict[str, int]]:
    """Return the shape that DequantizeLinear wants of the scales, and its attributes."""
    long = [axis for axis, size in enumerate(layer.block_shape) if size > 1]
    varying = [axis for axis, count in enumerate(blocks) if count > 1]
    if not varying:
        return (), {}
    if len(varying) == 1 and varying[0] not in long:
        return (blocks[varying[0]],), {"axis": varying[0]}
    axis = max(long, default=len(blocks) - 1)
    shape = (*layer.shape[:axis], blocks[axis], *layer.shape[axis + 1 :])
    return shape, {"axis": axis, "block_size": layer.block_shape[axis]}


def _reader_forms(graph: Graph, layer: _Packed, input: Value, scales: Value, points: Array | None) -> dict[str, Node]:
    """Return the operator for each type of reader, if the weights came with one and every reader can be one."""
    kept, readers = graph.layer.metadata.get(READER), graph.layer.output.consumers
    block = max(layer.block_shape, default=1)
    is_usual = block >= 16 and block.bit_count() == 1 and np.prod(layer.block_shape) == block
    if kept is None or not is_usual or scales.data_type is not layer.data_type:
        return {}
    assert input.constant is not None
    weights, in_bytes = _Weights(graph, layer, input.constant, input.name, scales, points), kept.get("in_bytes", True)
    forms = {}
    if any(map(_multiplies, readers)) and (form := weights.for_product(kept.get("accuracy_level"))):
        forms["FullyConnected"] = form
    if any(_gathers(each, in_bytes) for each in readers) and (form := weights.for_gather(in_bytes)):
        forms["Gather"] = form
    are_all = all(each.layer.type_name in forms and (_multiplies(each) or _gathers(each, in_bytes)) for each in readers)
    return forms if are_all else {}


@attrs.frozen
class _Weights:
    """Weights in blocks along one axis, as the operands of ONNX Runtime's operators."""

    graph: Graph
    layer: _Packed
    data: Array
    name: str
    scales: Value
    points: Array | None

    def for_product(self, accuracy_level: int | None) -> Node | None:
        """Return their MatMulNBits, if they can have one."""
        graph, layer, data = self.graph, self.layer, self.data
        bits, is_signed = plain_bits(layer.format)
        if is_signed or layer.block_shape[0] != 1:
            return None
        (columns, depth), block = layer.shape, layer.block_shape[1]
        if depth % block:
            values = unpack_bits(data, bits, columns * depth).reshape(layer.shape)
            data = pack_bits(np.pad(values, [(0, 0), (0, -depth % block)]), bits)
        is_real = self._steps is None or self._stated.dtype.kind not in "iu"
        points = graph.constant(self._stated, layer.data_type) if is_real else self._packed_points()
        shape = (*self._stated.shape, block * bits // 8)
        attributes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
        attributes |= {} if accuracy_level is None else {"accuracy_level": accuracy_level}
        inputs = [_tensor(graph, L.PackedFormat.UINT8, shape, data, self.name), self.scales, points]
        return Node("MatMulNBits", inputs, [], attributes, MICROSOFT)

    def for_gather(self, in_bytes: bool) -> Node | None:
        """Return their GatherBlockQuantized, if they can have one."""
        graph, layer, steps = self.graph, self.layer, self._steps
        (bits, is_signed), block = plain_bits(layer.format), max(layer.block_shape)
        attributes = {"block_size": block, "quantize_axis": layer.block_shape.index(block)}
        if steps is None or (in_bytes and (is_signed or layer.shape[-1] * bits % 8)):
            return None
        if in_bytes:
            shape, attributes["bits"] = (*layer.shape[:-1], layer.shape[-1] * bits // 8), bits
            table, points = _tensor(graph, L.PackedFormat.UINT8, shape, self.data, self.name), self._packed_points()
        else:
            graph.require(_OPSETS[bits], f"tensors of {layer.format}")
            table, flat = _tensor(graph, layer.format, layer.shape, self.data, self.name), steps.reshape(-1)
            points = None if self.points is None else _tensor(graph, layer.format, steps.shape, pack_bits(flat, bits))
        return Node("GatherBlockQuantized", [table, self.scales, points], [], attributes, MICROSOFT)

    @property
    def _stated(self) -> Array:
        return np.broadcast_to(np.uint8(0) if self.points is None else self.points, self.scales.info.static_shape)

    @property
    def _steps(self) -> Array | None:
        return _as_steps(self._stated, self.layer.format)

    def _packed_points(self) -> Value | None:
        """Pack the zero points row by row. Left out, they are the middle of the range."""
        bits = plain_bits(self.layer.format)[0]
        if self.points is not None and not self.points.ndim and self.points == 2 ** (bits - 1):
            return None
        return self.graph.constant(pack_bits(self._stated.astype(np.uint8), bits))


def _multiplies(reader: InputSlot) -> bool:
    layer = reader.layer
    is_product = type(layer.descriptor) is L.FullyConnectedDescriptor and reader.name == "weights"
    return is_product and len({each.info.data_type for each in (*layer.connected_sources, layer.output)}) == 1


def _gathers(reader: InputSlot, only_rows: bool) -> bool:
    gather = reader.layer.descriptor
    return type(gather) is L.GatherDescriptor and not gather.batch_dims and not (only_rows and gather.axis)


def _as_steps(points: Array, format: L.PackedFormat) -> Array | None:
    """Return zero points as integers, or None unless the format holds them all."""
    bits, is_signed = plain_bits(format)
    low, real = -(2 ** (bits - 1)) * is_signed, points.astype(np.float32)
    return real.astype(np.int16) if np.all((real == np.rint(real)) & (real >= low) & (real < low + 2**bits)) else None


def _tensor(graph: Graph, format: L.PackedFormat, shape: tuple[int, ...], data: Array, name: str = "") -> Value:
    """Add an initializer of a plain format from its bytes."""
    is_narrow = format.block[0] > 1
    array = data if is_narrow else data.view(format.value).reshape(shape)
    value = graph.initializer(array, TensorInfo(array.shape, array.dtype), name)
    value.narrow = (_TYPES[format], shape) if is_narrow else None
    return value
