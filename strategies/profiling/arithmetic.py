"""The arithmetic that a layer's definition calls for, whatever the algorithm that runs it."""

import math

from netwright import layers as L
from netwright.core import Layer
from netwright.layers.nn.recurrent import RecurrentDescriptor


def operations(layer: Layer) -> int:
    """Two for each multiply-add of a convolution or a matrix product; 0 for other layers, and for unknown sizes."""
    if not all(slot.info.is_static for slot in (*layer.sources, *layer.outputs) if slot is not None):
        return 0
    return 2 * _multiply_adds(layer)


def _multiply_adds(layer: Layer) -> int:
    def shape(slot: int | str) -> tuple[int, ...]:
        return layer.source(slot).info.static_shape

    results = math.prod(layer.outputs[0].info.static_shape) if layer.outputs else 0
    match layer.descriptor:
        case L.ConvolutionDescriptor() | L.FullyConnectedDescriptor() | L.DeformableConvolutionDescriptor():
            return results * math.prod(shape("weights")[1:])
        case L.DepthwiseConvolution2dDescriptor():
            return results * math.prod(shape("weights")[:-1])
        case L.TransposeConvolutionDescriptor(layout=layout):
            batch, sizes, _ = layout.unpack(shape(0))
            return batch * math.prod(sizes) * math.prod(shape("weights"))
        case L.BatchMatMulDescriptor(transpose_left=is_transposed):
            return results * shape(0)[-2 if is_transposed and len(shape(0)) > 1 else -1]
        case L.GroupedMatMulDescriptor() | L.IntegerMatMulDescriptor():
            return results * shape(0)[-1]
        case L.AttentionDescriptor():
            return math.prod(shape("query")[:3]) * shape("key")[2] * (shape("key")[3] + shape("value")[3])
        case L.EinsumDescriptor() as einsum if len(layer.inputs) > 1:
            shapes = [shape(slot) for slot in range(len(layer.inputs))]
            terms, _ = einsum.labels([len(each) for each in shapes])
            axes = (axis for pair in zip(terms, shapes, strict=True) for axis in zip(*pair, strict=True))
            return math.prod({label: size for label, size in axes if size != 1}.values())
        case RecurrentDescriptor():
            matrices = [slot.name for slot in layer.inputs if slot.source is not None and slot.name.endswith("weights")]
            return math.prod(shape(0)[:-1]) * sum(math.prod(shape(each)) for each in matrices if len(shape(each)) > 1)
    return 0
