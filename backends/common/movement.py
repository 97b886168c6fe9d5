"""Describes the layers that only move elements as copies between views, which a backend then carries out."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import attrs

from netwright import layers as L
from netwright.backends.common.parameters import parameter_refusal, parameter_value
from netwright.core import Layer, QueueDescriptorWithParameters, UnsupportedError
from netwright.layers.checks import axes_of
from netwright.layers.tensor.concat import view_slices
from netwright.layers.vision.space_to_depth import RegroupingDescriptor


@attrs.frozen(kw_only=True)
class Move:
    """One copy from an input to an output. In NumPy's terms, leaving out each step whose field is None:

    view = broadcast_to(inputs[input][source].reshape(shape).transpose(permutation), repeated)
    outputs[output][target].reshape(view.shape)[...] = view
    """

    input: int = 0
    source: Sequence[slice] = ()
    shape: Sequence[int] | None = None
    permutation: Sequence[int] | None = None
    repeated: Sequence[int] | None = None
    output: int = 0
    target: Sequence[slice] = ()


def movement_refusal(layer: Layer) -> str | None:
    """Say why `moves` cannot describe a layer of a type that it knows, or return None."""
    if isinstance(layer.descriptor, L.StridedSliceDescriptor | L.ReverseDescriptor):
        return parameter_refusal(layer.sources[1:])
    if isinstance(layer.descriptor, RegroupingDescriptor):
        steps = layer.descriptor.regrouping(layer.source().info)
        return "it pads or crops, which is a layer of its own" if steps.pads or steps.crops else None
    return None


def moves(data: QueueDescriptorWithParameters[Any]) -> Iterator[Move]:
    """Yield the copies that make up a workload's layer."""
    inputs, outputs = [each.info for each in data.inputs if each], [each.shape for each in data.outputs]
    layer, shape = data.parameters, inputs[0].static_shape
    match layer:
        case L.TransposeDescriptor():
            yield Move(permutation=layer.permutation)
        case L.ReshapingDescriptor() | L.ReinterpretDescriptor():
            yield Move(shape=None if shape == outputs[0] else [math.prod(shape)])
        case L.OriginsDescriptor():
            for index, window in enumerate(layer.views([each.shape for each in inputs])):
                yield Move(input=index, target=view_slices(window))
        case L.ViewsDescriptor():
            for index, window in enumerate(layer.views_of(shape, outputs)):
                yield Move(output=index, source=view_slices(window))
        case L.StridedSliceDescriptor():
            *entries, _ = layer.index(shape, *map(parameter_value, data.inputs[1:]))
            yield Move(source=[each if isinstance(each, slice) else slice(each, each + 1 or None) for each in entries])
        case L.ReverseDescriptor():
            given = parameter_value(data.inputs[1])
            axes = axes_of(layer.axes or () if given is None else given.tolist(), len(shape))
            yield Move(source=[slice(None, None, -1 if axis in axes else 1) for axis in range(len(shape))])
        case L.BroadcastToDescriptor():
            yield Move(repeated=outputs[0])
        case L.TileDescriptor():  # each axis becomes two: the repeats, and the data
            repeated = [each for whole, size in zip(outputs[0], shape, strict=True) for each in (whole // size, size)]
            yield Move(shape=[each for size in shape for each in (1, size)], repeated=repeated)
        case RegroupingDescriptor():  # ChannelShuffle, and the moves between space and depth or the batch
            steps = layer.regrouping(inputs[0])
            yield Move(shape=inputs[0].with_shape(steps.factors).static_shape, permutation=steps.permutation)
        case _:
            raise UnsupportedError(f"{layer.type_name} is not known as copies; give it a workload of its own")
