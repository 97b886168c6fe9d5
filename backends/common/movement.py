"""Describes the layers that only move elements as copies between views, which a backend then carries out."""

from collections.abc import Iterator, Sequence

import attrs

from netwright import layers as L
from netwright.backends.common.parameters import parameter_refusal
from netwright.core import BaseDescriptor, Dim, Layer, Shape, TensorInfo, UnsupportedError, dims
from netwright.core.runtime.views import Span
from netwright.layers.checks import axes_of
from netwright.layers.vision.space_to_depth import RegroupingDescriptor


@attrs.frozen(kw_only=True)
class Move:
    """One copy from an input to an output. In NumPy's terms, leaving out each step whose field is None:

    view = broadcast_to(inputs[input][source].reshape(shape).transpose(permutation), repeated)
    outputs[output][target].reshape(view.shape)[...] = view
    """

    input: int = 0
    source: Sequence[Span] = ()
    shape: Sequence[Dim] | None = None
    permutation: Sequence[int] | None = None
    repeated: Sequence[Dim] | None = None
    output: int = 0
    target: Sequence[Span] = ()


def movement_refusal(layer: Layer) -> str | None:
    """Say why `moves` cannot describe a layer of a type that it knows, or return None."""
    if isinstance(layer.descriptor, L.StridedSliceDescriptor | L.ReverseDescriptor):
        return parameter_refusal(layer.sources[1:])
    if isinstance(layer.descriptor, RegroupingDescriptor):
        steps = layer.descriptor.regrouping(layer.source().info)
        return "it pads or crops, which is a layer of its own" if steps.pads or steps.crops else None
    return None


def moves(layer: BaseDescriptor, inputs: Sequence[TensorInfo | None], outputs: Sequence[Shape]) -> Iterator[Move]:
    """Yield the copies that make up a layer. The types of its parameter inputs have their values."""
    shapes = [each.shape for each in inputs if each]
    shape, output = shapes[0], outputs[0]
    match layer:
        case L.TransposeDescriptor():
            yield Move(permutation=layer.permutation)
        case L.ReshapingDescriptor() | L.ReinterpretDescriptor():
            yield Move(shape=None if shape == output else [dims.product(shape)])
        case L.OriginsDescriptor():
            for index, window in enumerate(layer.views(shapes)):
                yield Move(input=index, target=list(map(Span, *window)))
        case L.ViewsDescriptor():
            for index, window in enumerate(layer.views_of(shape, outputs)):
                yield Move(output=index, source=list(map(Span, *window)))
        case L.StridedSliceDescriptor():
            yield Move(source=layer.spans(shape, output, *inputs[1:]))
        case L.ReverseDescriptor():
            axes = axes_of((inputs[1].elements if inputs[1] else layer.axes) or (), len(shape))
            yield Move(source=[Span(n - 1, n, -1) if axis in axes else Span(0, n) for axis, n in enumerate(shape)])
        case L.BroadcastToDescriptor():
            yield Move(repeated=output)
        case L.TileDescriptor():  # each axis becomes two: the repeats, and the data
            repeated = [each for whole, size in zip(output, shape, strict=True) for each in (whole // size, size)]
            yield Move(shape=[each for size in shape for each in (1, size)], repeated=repeated)
        case RegroupingDescriptor():  # ChannelShuffle, and the moves between space and depth or the batch
            steps = layer.regrouping(TensorInfo(shape))
            yield Move(shape=steps.factors, permutation=steps.permutation)
        case _:
            raise UnsupportedError(f"{layer.type_name} is not known as copies; give it a workload of its own")
