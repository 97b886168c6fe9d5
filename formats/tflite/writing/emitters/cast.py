"""Writes the layers that change how values are stored: casts, quantizing and dequantizing."""

from netwright import layers as L
from netwright.core import DataType, Layer
from netwright.formats.tflite.writing.graph import Graph, constant
from netwright.formats.tflite.writing.guards import check_scale, check_type, refuse_unless
from netwright.formats.tflite.writing.limits import BYTES, FLOAT, NARROW, SIGNED
from netwright.formats.tflite.writing.packed import lookup_table, narrow_tensor, set_version
from netwright.formats.tflite.writing.registry import emits
from netwright.formats.tflite.writing.weights import packed_operands

_REQUANTIZED = {
    DataType.FLOAT32: NARROW,
    DataType.INT8: (*BYTES, DataType.INT16),
    DataType.UINT8: (*BYTES, DataType.INT16),
    DataType.INT16: (*SIGNED, DataType.INT32),
    DataType.INT32: SIGNED,
}


@emits(L.CastDescriptor)
def cast(graph: Graph, layer: Layer, descriptor: L.CastDescriptor) -> None:
    source = layer.source()
    types = source.info.data_type, descriptor.data_type
    refuse_unless(DataType.UINT64 not in types, "LiteRT does not cast uint64; use int64")
    # Delegates know float16 weights by this operator.
    widens_weights = types == (DataType.FLOAT16, DataType.FLOAT32) and source.constant is not None
    graph.add("DEQUANTIZE" if widens_weights else "CAST", layer.sources, layer.outputs)


@emits(L.BitCastDescriptor)
def bit_cast(graph: Graph, layer: Layer, descriptor: L.BitCastDescriptor) -> None:
    graph.add("BITCAST", layer.sources, layer.outputs)


@emits(L.ReinterpretDescriptor)
def reinterpret(graph: Graph, layer: Layer, descriptor: L.ReinterpretDescriptor) -> None:
    source = layer.source()
    if source.constant is not None:
        graph.bind(layer.output, constant(source.constant, descriptor.quantization, layer.output.name))
    elif graph.is_micro:  # which has no BITCAST
        graph.copy(source, layer.output)
    else:
        graph.add("BITCAST", layer.sources, layer.outputs)


@emits(L.QuantizeDescriptor)
def quantize(graph: Graph, layer: Layer, descriptor: L.QuantizeDescriptor) -> None:
    given, result = layer.source().info, layer.output.info
    allowed = _REQUANTIZED.get(given.data_type, ())
    refuse_unless(result.data_type in allowed, f"LiteRT does not quantize {given.data_type} to {result.data_type}")
    if given.quantization:
        assert result.quantization
        refuse_unless(given.quantization.axis is None and result.quantization.axis is None, "it rescales by channel")
        if given.data_type is DataType.INT16 and result.data_type is DataType.INT16:
            check_scale(given)
            check_scale(result)
    graph.add("QUANTIZE", layer.sources, layer.outputs)


@emits(L.DequantizeDescriptor)
def dequantize(graph: Graph, layer: Layer, descriptor: L.DequantizeDescriptor) -> None:
    given = layer.source().info
    by_channel = given.quantization and given.quantization.axis is not None
    allowed = BYTES if by_channel else (*NARROW, DataType.FLOAT16)
    refuse_unless(given.data_type in allowed, f"LiteRT does not dequantize this {given.data_type}")
    if given.data_type is DataType.INT16:
        check_scale(given)
    check_type(layer.output, *FLOAT)
    graph.add("DEQUANTIZE", layer.sources, layer.outputs)


@emits(L.DequantizePackedDescriptor)
def dequantize_packed(graph: Graph, layer: Layer, descriptor: L.DequantizePackedDescriptor) -> None:
    stored = narrow_tensor(layer)
    refuse_unless(stored, f"LiteRT has no tensor for this {descriptor.format}; constants are saved decoded")
    assert stored
    if not stored.blocks:
        set_version(graph.add("DEQUANTIZE", [graph.shared(layer.output, stored)], layer.outputs), layer)
        return
    for slot in layer.output.consumers:  # each of which reads the blocks itself
        is_product = type(slot.layer.descriptor) is L.FullyConnectedDescriptor and slot.name == "weights"
        takes_blocks = packed_operands(graph, slot.layer) if is_product else lookup_table(slot.layer)
        refuse_unless(takes_blocks, "LiteRT takes blocks only in lookups, and in products that round their input")


@emits(L.FakeQuantizationDescriptor)
def fake_quantize(graph: Graph, layer: Layer, descriptor: L.FakeQuantizationDescriptor) -> None:
    check_type(layer.source(), *FLOAT)
    refuse_unless(not descriptor.narrow_range, "LiteRT's kernel has no narrow range")
    limits = {"min": descriptor.minimum, "max": descriptor.maximum}
    graph.add("FAKE_QUANT", layer.sources, layer.outputs, num_bits=descriptor.bits, **limits)
