"""Writes Fourier transforms and filter banks."""

from netwright import layers as L
from netwright.core import DataType
from netwright.formats.onnx.writing.emitters.gather import as_scalar
from netwright.formats.onnx.writing.graph import Graph, Value
from netwright.formats.onnx.writing.registry import emits
from netwright.layers.checks import axis_of


@emits(L.DftDescriptor)
def dft(graph: Graph, descriptor: L.DftDescriptor, input: Value, axis: Value, length: Value | None) -> Value:
    count = length and as_scalar(graph, length, DataType.INT64)
    flags = {"inverse": int(descriptor.inverse), "onesided": int(descriptor.onesided)}
    if graph.opset < 20 and axis.constant is not None:
        return graph.op("DFT", input, count, axis=axis_of(axis.constant.item(), input.info.rank), **flags)
    return graph.op("DFT", input, count, as_scalar(graph, axis, DataType.INT64), **flags)


@emits(L.StftDescriptor)
def stft(
    graph: Graph, descriptor: L.StftDescriptor, input: Value, step: Value, window: Value | None, length: Value | None
) -> Value:
    """Write an STFT, whose signal has one batch axis, and whose frames have a window or a stated length."""
    rank = input.info.rank
    count = length and as_scalar(graph, length, DataType.INT64)
    if not (window or count):
        count = graph.squeeze(graph.shape(input, [rank - 2]), [0])
    signal = input if rank == 3 else graph.reshape(input, [-1, graph.shape(input, [rank - 2, rank - 1])])
    operands = signal, as_scalar(graph, step, DataType.INT64), window and graph.cast(window, input.data_type), count
    frames = graph.op("STFT", *operands, onesided=int(descriptor.onesided))
    if rank == 3:
        return frames
    return graph.reshape(frames, [graph.shape(input, range(rank - 2)), graph.shape(frames, [1, 2, 3])])


@emits(L.MelWeightMatrixDescriptor)
def mel_weight_matrix(graph: Graph, descriptor: L.MelWeightMatrixDescriptor, *inputs: Value) -> Value:
    types = [DataType.INT64] * 3 + [DataType.FLOAT32] * 2
    return graph.op("MelWeightMatrix", *(as_scalar(graph, *pair) for pair in zip(inputs, types, strict=True)))
