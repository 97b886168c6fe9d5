"""Rewriting CpuAcc's share of a network: first the layout, and then fusion.

Each NCHW window layer becomes an NHWC one between two transposes. The second of them sinks through the
layers that do not mind the layout, until it meets the first transpose of the next one and both go.
"""

from collections.abc import Callable, Sequence

from netwright import layers as L
from netwright.backends.cpu.passes import blocks, chains, fusion, quantized, transformer
from netwright.backends.formulas import ELEMENTWISE
from netwright.backends.naming import CHANNELS_LAST
from netwright.core import (
    Applied,
    BaseDescriptor,
    INetwork,
    IRule,
    Layer,
    OutputSlot,
    Patch,
    Proposal,
    apply_patch,
    layer_type,
    rule,
)
from netwright.core.rewriting import Rewriter

_TO_NHWC = L.DataLayout.NCHW.permutation_to(L.DataLayout.NHWC, 4)
_TO_NCHW = L.DataLayout.NHWC.permutation_to(L.DataLayout.NCHW, 4)


@layer_type()
class ToChannelsLastDescriptor(L.TransposeDescriptor):
    permutation: tuple[int, ...] = _TO_NHWC


@layer_type()
class ToChannelsFirstDescriptor(L.TransposeDescriptor):
    permutation: tuple[int, ...] = _TO_NCHW


def lower(network: INetwork, layers: Sequence[Layer]) -> None:
    foreign = set(network.layers).difference(layers)

    def own(function: Callable[[Layer], Proposal], *roots: type[BaseDescriptor]) -> IRule:
        def propose(layer: Layer) -> Proposal:
            return "another backend runs it" if layer in foreign else function(layer)

        propose.__name__ = function.__name__.lstrip("_")
        return rule(*roots)(propose)

    layout = [
        own(_use_channels_last, L.Convolution2dDescriptor, L.DepthwiseConvolution2dDescriptor, L.Pooling2dDescriptor),
        own(_sink_through_elementwise, *ELEMENTWISE),
        own(_sink_through_mean, L.ReduceDescriptor),
    ]
    transposes = [own(lambda layer: _merge_transposes(layer, foreign), L.TransposeDescriptor)]

    def apply(patch: Patch, rule: IRule, at: Layer) -> Applied | str:
        touched = [*patch.replaced, *(old.layer for old in patch.replacements)]
        return "another backend runs it" if foreign.intersection(touched) else apply_patch(patch, rule.name)

    for rules in (layout, transposes, quantized.RULES, transformer.RULES, fusion.RULES, blocks.RULES, chains.RULES):
        if rules:
            Rewriter(rules, apply).run(layer for layer in network.layers if layer not in foreign)


def _is_from_channels_last(tensor: OutputSlot) -> bool:
    return isinstance(tensor.layer.descriptor, ToChannelsFirstDescriptor)


def _channels_last(patch: Patch, tensor: OutputSlot) -> OutputSlot:
    """An NCHW tensor, or one that broadcasts to such, as NHWC."""
    if _is_from_channels_last(tensor):
        return patch.tap(tensor.layer.source())
    shape = (1,) * (4 - tensor.info.rank) + tensor.info.static_shape
    if (constant := tensor.constant) is not None:
        # A view, so that every plan finds the same packed weights.
        return patch.network.add_constant(constant[(None,) * (4 - constant.ndim) + (...,)].transpose(_TO_NHWC))
    for reader in tensor.consumers:
        if isinstance(reader.layer.descriptor, ToChannelsLastDescriptor):
            return patch.tap(reader.layer.output)
    tap = patch.tap(tensor)
    return L.apply(ToChannelsLastDescriptor(), tap if tensor.info.rank == 4 else L.reshape(tap, shape))


def _restored(patch: Patch, layer: Layer, result: OutputSlot) -> Patch:
    if result.info.rank != 4:
        return patch.replace(layer.output, result)
    result.layer.name = layer.output.name + CHANNELS_LAST
    return patch.replace(layer.output, L.apply(ToChannelsFirstDescriptor(), result))


def _use_channels_last(layer: Layer) -> Proposal:
    descriptor = layer.descriptor
    assert isinstance(descriptor, L.WindowDescriptor)
    if descriptor.layout is L.DataLayout.NHWC:
        return "it is channels-last"
    patch = Patch(layer)
    count = 2 if isinstance(descriptor, L.ConvolutionDescriptor) else 1  # these weights follow the layout
    inputs = [
        source and (_channels_last(patch, source) if index < count else patch.tap(source))
        for index, source in enumerate(layer.sources)
    ]
    return _restored(patch, layer, L.apply(descriptor.with_changes(layout=L.DataLayout.NHWC), *inputs))


def _sink_through_elementwise(layer: Layer) -> Proposal:
    sources = [source for source in layer.sources if source]
    if layer.output.info.rank != 4 or not any(map(_is_from_channels_last, sources)):
        return "no input comes from a channels-last layer"
    patch = Patch(layer)
    return _restored(patch, layer, L.apply(layer.descriptor, *(_channels_last(patch, each) for each in sources)))


def _sink_through_mean(layer: Layer) -> Proposal:
    descriptor = layer.descriptor
    assert isinstance(descriptor, L.ReduceDescriptor)
    if not _is_from_channels_last(layer.source()) or sorted(descriptor.reduced_axes(4)) != [2, 3]:
        return "it is not over the spatial axes of a channels-last layer"
    patch = Patch(layer)
    return _restored(patch, layer, L.apply(descriptor.with_changes(axes=(1, 2)), _channels_last(patch, layer.source())))


def _merge_transposes(layer: Layer, foreign: set[Layer]) -> Proposal:
    before = layer.source().layer
    first, second = before.descriptor, layer.descriptor
    assert isinstance(second, L.TransposeDescriptor)
    if before in foreign or not isinstance(first, L.TransposeDescriptor):
        return "it does not follow one of this backend's transposes"
    patch, permutation = Patch(layer), [first.permutation[axis] for axis in second.permutation]
    source = patch.tap(before.source())
    return patch.replace(
        layer.output, source if permutation == sorted(permutation) else L.transpose(source, permutation)
    )
