"""Gives the channels of a tensor like ranges, so that one scale suits them all (Nagel and others, 2019).

The layer that makes a channel multiplies it by a factor, and the layers that read it divide again. That keeps the
results if all between them commutes with a positive factor, as Relu does. Swish and its kin do not, but they are
`x * gate(x)`, and so can be taken apart for two more layers:

    factors * swish(x) = y * sigmoid(y / factors)        where y = factors * x
"""

from collections.abc import Callable

import attrs
import numpy as np

from netwright import layers as L
from netwright.core import Array, ConstTensor, INetwork, InputSlot, Layer, OutputSlot
from netwright.strategies.comparison.pairing import CHANNEL_SCALES
from netwright.strategies.quantization.calibration import Samples
from netwright.strategies.quantization.rounding import has_constant_weights
from netwright.strategies.quantization.statistics import excess, values_of

_F, _Activation = L.ActivationFunction, L.ActivationDescriptor
_MOST_SAMPLES = 64
_LARGEST_FACTOR = 32.0
"""A channel that was quiet on the samples may not stay so."""
_LEAST_GAIN = 2.0
"""By how much the variance of the rounding error must fall, for an activation to be taken apart."""
_GATES = {
    _Activation(function=_F.HARD_SWISH): (_Activation(function=_F.HARD_SIGMOID, alpha=1 / 6), -3.0),
    _Activation(function=_F.SWISH): (_Activation(function=_F.SIGMOID), -7.0),
}
"""Each function's gate, and the value below which that is shut."""


@attrs.frozen
class _Region:
    """The layers that a weighted sum's channels pass through, with any factors that they have."""

    maker: Layer
    gated: Layer | None
    """The activation straight after it, if that must be taken apart."""
    inside: list[Layer]
    readers: list[Layer]
    """The weighted sums, which can divide for free."""
    others: list[InputSlot]

    @property
    def measured(self) -> OutputSlot:
        """The tensor whose ranges count: that after a Relu, and otherwise the maker's."""
        first = self.inside[0] if self.inside and self.maker.output.sole_consumer else None
        is_activated = first and isinstance(first.descriptor, L.ActivationDescriptor) and not self.gated
        return first.output if first and is_activated else self.maker.output


def equalize(network: INetwork, samples: Samples, is_integer: Callable[[Layer], bool]) -> None:
    """Edit the network in place. Each layer whose channels are scaled says so in its metadata."""
    makers = (layer for layer in network.layers if has_constant_weights(layer) and is_integer(layer))
    regions = [each for each in map(_region, makers) if each.readers and (each.gated or not each.others)]
    regions = [each for each in regions if not each.gated or is_integer(each.gated)]
    for maker, (depths, heights) in _extremes(network, regions, samples.spread(_MOST_SAMPLES)).items():
        if not (largest := np.maximum(depths, heights)).any():
            continue
        if (region := _region(maker)).gated:  # found again, since an earlier edit may have added to it
            _equalize_gated(region, region.gated, depths, heights)
        elif not region.others:
            _scale(region, largest.max() / np.maximum(largest, largest.max() / _LARGEST_FACTOR))


def _extremes(network: INetwork, regions: list[_Region], samples: Samples) -> dict[Layer, Array]:
    """For each region's maker, how far each channel reaches below zero and above it."""
    seen: dict[Layer, list[tuple[Array, float]]] = {region.maker: [] for region in regions}
    for arrays in values_of(network, [region.measured for region in regions], samples) if regions else ():
        for region in regions:
            array = arrays[region.measured]
            others = tuple(axis for axis in range(array.ndim) if axis != _axis(region.maker))
            both = np.stack([-array.min(others, initial=0), array.max(others, initial=0)])
            seen[region.maker].append((both, float(np.square(both[1], dtype=float).sum())))
    found = {maker: [np.array(each) for each in zip(*pairs, strict=True)] for maker, pairs in seen.items()}
    finite = {maker: pair for maker, pair in found.items() if np.isfinite(pair[0]).all()}
    return {maker: (both.T / np.sqrt(excess(energies))).T.max(0) for maker, (both, energies) in finite.items()}


def _region(maker: Layer) -> _Region:
    reader = maker.output.sole_consumer
    gated = reader.layer if reader and _gate_of(reader.layer) else None
    region, pending = _Region(maker, gated, [gated] if gated else [], [], []), [(gated or maker).output]
    while pending:
        for slot in pending.pop().consumers:
            if has_constant_weights(slot.layer) and not slot.index and _from_end(slot.layer) == _from_end(maker):
                region.readers.append(slot.layer)
            elif _commutes(slot, maker) and slot.layer not in region.inside:
                region.inside.append(slot.layer)
                pending.append(slot.layer.output)
            else:
                region.others.append(slot)
    return region


def _commutes(slot: InputSlot, maker: Layer) -> bool:
    """Whether a positive factor for each channel of this input comes out the same on the layer's result."""
    layer, rank = slot.layer, maker.output.info.rank
    if len(layer.outputs) != 1 or layer.output.info.rank != rank:
        return False
    match layer.descriptor:
        case L.ActivationDescriptor(function=_F.RELU | _F.LEAKY_RELU):
            return True
        case L.PoolingDescriptor(layout=layout):
            return layout.channel_axis(rank) == _axis(maker)
        case L.ReduceDescriptor(operation=L.ReduceOperation.MEAN, axes=axes) if axes:
            return _axis(maker) not in {axis % rank for axis in axes}
        case L.ElementwiseBinaryDescriptor(operation=L.BinaryOperation.MULTIPLY):  # by a squeeze-and-excite gate
            gate = layer.source(1 - slot.index).layer.descriptor
            is_gate = isinstance(gate, L.ActivationDescriptor) and gate.function in (_F.SIGMOID, _F.HARD_SIGMOID)
            return is_gate and layer.output.info.shape == layer.source(slot.index).info.shape
    return False


def _gate_of(layer: Layer) -> tuple[L.ActivationDescriptor, float] | None:
    descriptor = layer.descriptor
    return _GATES.get(descriptor) if isinstance(descriptor, L.ActivationDescriptor) else None


def _equalize_gated(region: _Region, activation: Layer, depths: Array, heights: Array) -> None:
    """Take the activation apart, if the factors that this allows are worth two more layers."""
    found = _gate_of(activation)
    assert found
    gate, shut = found
    depths, top = np.minimum(depths, -shut), heights.max()
    if not (top and depths.max()):
        return
    gains = sum(_squared_columns(reader) for reader in region.readers)

    def plan(bottom: float) -> tuple[float, float, Array]:
        # The inverses are whole 255ths, so that 8 bits hold them exactly.
        inverses = np.maximum(np.maximum(heights / top, depths / bottom), 1 / _LARGEST_FACTOR)
        inverses = np.ceil(inverses.clip(max=1) * 255) / 255
        return (top + bottom) ** 2 * float(np.sum(gains * inverses**2)), bottom, inverses

    bottoms = (depths.max() * 2**power for power in range(6))
    error, bottom, inverses = min(map(plan, bottoms), key=lambda each: each[0])
    if error * _LEAST_GAIN >= (top + depths.max()) ** 2 * np.sum(gains):
        return
    _scale(region, 1 / inverses)
    network, rank, name = activation.network, activation.output.info.rank, activation.name
    row = inverses.astype(np.float32).reshape([-1 if axis == _axis(region.maker) else 1 for axis in range(rank)])

    def named(part: str) -> str:
        return network.unique_name(f"{name}.{part}")

    scaled = L.bounded_relu(activation.source(), -bottom, np.inf, name=named("clamp"))
    opening = L.apply(gate, L.multiply(scaled, row, name=named("unscaled")), name=named("gate"))
    product, tensor_name = L.multiply(scaled, opening), activation.output.name
    for slot in activation.output.consumers:
        slot.connect(product)
    product.layer.metadata, product.layer.provenance = dict(activation.metadata), activation.provenance
    network.remove_layer(activation)
    product.layer.name, product.name = name, tensor_name
    for slot in region.others:
        slot.connect(L.multiply(slot.layer.source(slot.index), row, name=named("restored")))


def _scale(region: _Region, factors: Array) -> None:
    _scale_outputs(region.maker, factors)
    for reader in region.readers:
        _scale_inputs(reader, 1 / factors)
    for layer in (region.maker, *region.inside):
        layer.metadata[CHANNEL_SCALES] = {"axis": _axis(region.maker), "scales": factors.tolist()}


def _squared_columns(layer: Layer) -> Array:
    """For each input channel, the sum of the squares of the weights that it meets."""
    facts = layer.descriptor.weighted_sum
    assert facts
    weights = np.asarray(layer.source(facts.weights).constant)
    if facts.input_axis is None:
        channels = layer.source().info.shape[facts.channel_axis]
        assert isinstance(channels, int)
        return np.asarray(np.square(np.moveaxis(weights, facts.output_axis, 0).reshape(channels, -1)).sum(1))
    rows = np.moveaxis(weights, (facts.output_axis, facts.input_axis), (0, 1))
    by_group = rows.reshape(facts.groups, len(rows) // facts.groups, rows.shape[1], -1)
    return np.ravel(np.square(by_group).sum((1, 3)))


def _from_end(layer: Layer) -> int:
    return _axis(layer) - layer.output.info.rank


def _axis(layer: Layer) -> int:
    assert layer.descriptor.weighted_sum
    return layer.descriptor.weighted_sum.channel_axis % layer.output.info.rank


def _scale_outputs(layer: Layer, factors: Array) -> None:
    facts = layer.descriptor.weighted_sum
    assert facts
    _multiply(layer, facts.weights, factors, [facts.output_axis])
    if facts.bias and layer.inputs[facts.bias].source is not None:
        _multiply(layer, facts.bias, factors, [0])


def _scale_inputs(layer: Layer, factors: Array) -> None:
    facts = layer.descriptor.weighted_sum
    assert facts
    by_group = factors.reshape(len(factors) if facts.input_axis is None else facts.groups, -1)
    by_output = by_group.repeat(layer.source(facts.weights).info.static_shape[facts.output_axis] // len(by_group), 0)
    if facts.input_axis is None:
        _multiply(layer, facts.weights, by_output[:, 0], [facts.output_axis])
    else:
        _multiply(layer, facts.weights, by_output, [facts.output_axis, facts.input_axis])


def _multiply(layer: Layer, name: str, factors: Array, axes: list[int]) -> None:
    """Multiply a constant input by `factors`, whose axes lie along these of its own."""
    source, last = layer.source(name), range(-len(axes), 0)
    assert source.constant is not None
    values = np.moveaxis(np.moveaxis(source.constant, axes, last) * factors.astype(np.float32), last, axes)
    if source.sole_consumer:
        source.layer.descriptor = L.ConstantDescriptor(tensor=ConstTensor(values))
    else:
        layer.inputs[name].connect(values)
