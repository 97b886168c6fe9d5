"""Weights in the block formats of GGUF."""

from netwright import layers as L
from netwright.formats.converting import Refusal
from netwright.formats.onnx.writing.graph import Graph, Value
from netwright.formats.onnx.writing.registry import emits


@emits(L.DequantizePackedDescriptor)
def dequantize_packed(graph: Graph, descriptor: L.DequantizePackedDescriptor, input: Value) -> Value:
    raise Refusal(f"ONNX cannot decode {descriptor.format}; make the bytes a constant, which is saved decoded")
