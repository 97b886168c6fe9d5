"""Finds which tensor of the first network each tensor of the second stands for."""

from collections.abc import Iterator, Mapping
from typing import Any

import attrs
import numpy as np

from netwright.core import INetwork, Layer, OutputSlot, TensorInfo
from netwright.layers import (
    CastDescriptor,
    DequantizeDescriptor,
    QuantizeDescriptor,
    ReinterpretDescriptor,
    ReshapeDescriptor,
    TransposeDescriptor,
)
from netwright.strategies.comparison.losses import is_quantized
from netwright.strategies.comparison.values import Value, distance, symptom

# A transpose that has sunk through a long chain names all of it. The layer meant is among the last.
_MOST_CANDIDATES = 4
CHANNEL_SCALES = "quantization.channel_scales"
"""The key of the metadata in which the quantizer notes how it has scaled a layer's channels."""


@attrs.frozen
class Pair:
    """The partner of one of the second network's tensors."""

    tensor: OutputSlot
    """The tensor in the first network."""
    expected: Value
    """Its value there, in the second network's layout."""


def origins(layer: Layer) -> tuple[str, ...]:
    """Name the layers of the network as first built from which `layer` was made. If no rule made it, that is itself."""
    return layer.provenance.layers if layer.provenance else (layer.name,)


class Pairing:
    """Pairs the tensors that both sides computed. Values are by tensor name."""

    def __init__(
        self, first: INetwork, first_values: Mapping[str, Value], second: INetwork, second_values: Mapping[str, Value]
    ) -> None:
        self._first, self._second = first, second
        self._expected, self._found = first_values, second_values
        self._position = {layer: index for index, layer in enumerate(first.layers)}
        self._by_origin = {name: layer for layer in first.layers if layer.computes for name in origins(layer)}

    def pairs(self, outputs_differ: bool) -> dict[str, Pair]:
        """Find the partners of the second network's tensors, by their names there.

        Provenance only suggests a pair, so one whose values differ counts only if the networks do differ.
        """
        tensors = [tensor for tensor in map(self._second.tensor, self._found) if tensor.layer.computes]
        pairs = {tensor.name: pair for tensor in tensors if (pair := self._by_name(tensor))}
        differ = outputs_differ or any(symptom(pair.expected, self._found[name], 0) for name, pair in pairs.items())
        for tensor in tensors:
            if tensor.name not in pairs and (pair := self._by_provenance(tensor, differ)):
                pairs[tensor.name] = pair
        if is_quantized(self._second.layers):
            pairs = dict(self._as_quantized(pairs))
            for tensor in tensors:
                if tensor.name not in pairs and isinstance(tensor.layer.descriptor, QuantizeDescriptor):
                    self._pair_once_quantized(tensor, pairs)
        return pairs

    def _as_quantized(self, pairs: Mapping[str, Pair]) -> Iterator[tuple[str, Pair]]:
        """Adapt the pairs of float tensors to what the quantizer and the writers have made of them."""
        is_all_float = not is_quantized(self._first.layers)
        for name, pair in pairs.items():
            tensor = self._second.tensor(name)
            if (
                is_all_float
                and not pair.tensor.is_named
                and pair.expected.stored.shape != self._found[name].stored.shape
            ):
                continue  # a writer has drawn the same name for a part of another layer
            if pair.tensor.info.data_type.is_float:
                # In ONNX the name goes to the bare integers.
                if isinstance(tensor.layer.descriptor, ReinterpretDescriptor) and not tensor.info.quantization:
                    tensor = tensor.layer.connected_sources[0]
                pair = _equalized(pair, tensor)
            yield tensor.name, pair

    def _pair_once_quantized(self, tensor: OutputSlot, pairs: dict[str, Pair]) -> None:
        """Give a Quantize layer's `tensor` the partner of its source, if only the second network quantizes that.

        The floats before it are not yet the layer's result: in ONNX, the Quantize also does the work of a Relu.
        """
        source = tensor.layer.connected_sources[0]
        pair = pairs.get(source.name)
        if not source.layer.computes and source.name in self._expected:
            pair = Pair(self._first.tensor(source.name), self._expected[source.name])
        if pair is None or not pair.tensor.info.data_type.is_float or len(source.consumers) > 1:
            return
        if not any(isinstance(reader.layer.descriptor, QuantizeDescriptor) for reader in pair.tensor.consumers):
            pairs.pop(source.name, None)
            pairs[tensor.name] = pair

    def _by_name(self, tensor: OutputSlot) -> Pair | None:
        """Pair a tensor with its namesake, unless their layers' histories show that the name is a coincidence."""
        if tensor.name not in self._expected:
            return None
        other = self._first.tensor(tensor.name)
        if tensor.layer.provenance != other.layer.provenance:
            # A new layer may have drawn a name that had come free.
            is_drawn = any(each.layer.provenance and not each.is_named for each in (tensor, other))
            if is_drawn or set(origins(tensor.layer)).isdisjoint(origins(other.layer)):
                return None
            # A layer in another layout may have the name of the one that it replaced, and its tensor with it.
            return min(self._layouts(other), key=lambda pair: distance(pair.expected, self._found[tensor.name]))
        return Pair(other, self._expected[tensor.name].beside(tensor.info))

    def _by_provenance(self, tensor: OutputSlot, networks_differ: bool) -> Pair | None:
        """Pair a tensor with the nearest result of the layers that it came from.

        This serves a layer that was given another layout or precision, and whose name went to the conversion after it.
        """
        layer, found = tensor.layer, self._found[tensor.name]
        if isinstance(layer.descriptor, TransposeDescriptor | ReshapeDescriptor | CastDescriptor):
            return None
        relatives = {self._by_origin[name] for name in origins(layer) if name in self._by_origin}
        latest = sorted(relatives, key=self._position.__getitem__, reverse=True)[:_MOST_CANDIDATES]
        candidates = [
            pair
            for each in latest
            if (layer.provenance or each.provenance) and tensor.index < len(each.outputs)
            for pair in self._layouts(each.outputs[tensor.index])
            if pair.expected.stored.shape == found.stored.shape
        ]
        if not candidates:
            return None
        best = min(candidates, key=lambda pair: distance(pair.expected, found))
        if not symptom(best.expected, found, 0):
            return best
        is_converted = best.expected is not self._expected[best.tensor.name] or not found.has_type_of(best.tensor.info)
        is_same_kind = any(each.type_name == layer.type_name for each in latest)
        return best if networks_differ and is_converted and is_same_kind else None

    def _layouts(self, tensor: OutputSlot) -> Iterator[Pair]:
        """Yield a tensor of the first network as it is, and with its channels moved last or first."""
        if value := self._expected.get(tensor.name):
            yield Pair(tensor, value)
            for source, target in ((1, -1), (-1, 1)) if value.stored.ndim > 2 else ():
                if value.info.quantization and value.info.quantization.axis is not None:
                    value = Value(value.real, TensorInfo(value.stored.shape))
                yield Pair(tensor, Value(np.moveaxis(value.stored, source, target), value.info))


def _channel_scales(tensor: OutputSlot) -> Any:
    """Look up the quantizer's note on the layer that computes a tensor, behind any conversions."""
    while isinstance(tensor.layer.descriptor, QuantizeDescriptor | DequantizeDescriptor | ReinterpretDescriptor):
        tensor = tensor.layer.connected_sources[0]
    return tensor.layer.metadata.get(CHANNEL_SCALES)


def _equalized(pair: Pair, tensor: OutputSlot) -> Pair:
    """Scale the channels of a float tensor as the quantizer has noted that it scaled those of its partner, `tensor`."""
    noted, value = _channel_scales(tensor), pair.expected
    if noted is None or _channel_scales(pair.tensor) is not None:
        return pair
    try:
        scaled = np.moveaxis(value.stored, noted["axis"], -1) * np.array(noted["scales"], value.stored.dtype)
    except (LookupError, TypeError, ValueError):  # the layer has changed since
        return pair
    return Pair(pair.tensor, Value(np.moveaxis(scaled, -1, noted["axis"]), value.info))
