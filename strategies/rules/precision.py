"""Converts float32 layers to float16, as Arm NN's ReduceFp32ToFp16 does.

Each layer is put between Casts, and the Casts between two converted layers then cancel.
"""

from collections.abc import Iterable, Iterator
from weakref import WeakKeyDictionary

import attrs
import numpy as np

from netwright import layers as L
from netwright.core import (
    ConstTensor,
    DataType,
    INetwork,
    InputSlot,
    IRule,
    Layer,
    NetwrightError,
    OutputSlot,
    Patch,
    Proposal,
    Trait,
    rule,
)
from netwright.core.errors import not_found
from netwright.core.types.chunks import chunks
from netwright.core.types.storage import read_only
from netwright.strategies.rules.formulas import is_operation
from netwright.strategies.rules.neighbours import is_arithmetic, moves_data, nearby_layers

_LARGEST, _SMALLEST = 65504.0, 2.0**-14
_INDEX_TYPES = (DataType.INT32, DataType.INT64, DataType.UINT32, DataType.UINT64)
_U = L.UnaryOperation


def to_float16(keep: Iterable[str] | str = (), *, tolerance: float = 0.02) -> list[IRule]:
    """Lossy rules that turn float32 layers and weights into float16. Inputs and outputs stay float32.

    So do the layers named in `keep`, and what float16 would wreck: constants out of its range, arithmetic on sizes and
    positions, exponentials, functions that jump, state and StandIns.
    `verify=True` lets each layer's result move by `tolerance`.
    """
    return [cancel_conversions, _UseFloat16({keep} if isinstance(keep, str) else set(keep), tolerance)]


class _UseFloat16(IRule):
    """A float32 layer becomes a float16 one between Casts."""

    name = "use_float16"

    def __init__(self, keep: set[str], tolerance: float) -> None:
        self._keep, self.tolerance = keep, tolerance
        self._narrowed: WeakKeyDictionary[Layer, ConstTensor] = WeakKeyDictionary()

    def check_arguments(self, network: INetwork) -> None:
        known = dict.fromkeys(names_in(network) if self._keep else ())
        if unknown := sorted(self._keep - known.keys(), key=str):
            raise not_found("layer to keep in float32 named", unknown[0], known)

    def propose(self, layer: Layer) -> Proposal:
        if not self._keep.isdisjoint(names_of(layer)):
            return "it is named in `keep`"
        if reason := _why_float32(layer):
            return reason
        patch = Patch(layer)
        narrowed = {source: self._narrow(patch, source) for source in _float_data(layer)}
        inputs: list[OutputSlot | None] = []
        for slot, source in zip(layer.inputs, layer.sources, strict=True):
            if source is None:
                inputs.append(None)
            else:
                inputs.append(narrowed[source] if source in narrowed and not _is_position(slot) else patch.tap(source))
        try:
            results = L.apply_many(layer.descriptor, *inputs, name=patch.network.unique_name(layer.name))
        except NetwrightError as error:
            return f"it takes no float16: {error}"
        for old, new in zip(layer.outputs, results, strict=True):
            patch.replace(old, L.cast(new, DataType.FLOAT32))
        return patch

    def _narrow(self, patch: Patch, source: OutputSlot) -> OutputSlot:
        if (constant := source.constant) is None:
            return L.cast(patch.tap(source), DataType.FLOAT16)
        if source.layer not in self._narrowed:  # so that shared weights stay shared
            self._narrowed[source.layer] = ConstTensor(read_only(constant.astype(np.float16)))
        return patch.network.add_constant(self._narrowed[source.layer])


def names_of(layer: Layer) -> list[str]:
    """The names by which `keep` may mean `layer`: its own, its path, and those of the layers that it came from."""
    return [layer.name, layer.path, *(layer.provenance.layers if layer.provenance else ())]


def names_in(network: INetwork) -> Iterator[str]:
    """The names of every layer, in bodies too."""
    for layer in network.layers:
        yield from names_of(layer)
        for body in layer.bodies.values():
            yield from names_in(body)


@rule(L.CastDescriptor)
def cancel_conversions(layer: Layer) -> Proposal:
    """A float16 tensor that is widened and narrowed again is read as it is, and a tensor is narrowed only once."""
    source = layer.source()
    if (source.info.data_type, layer.output.info.data_type) != (DataType.FLOAT32, DataType.FLOAT16):
        return "it does not narrow float32"
    widens = isinstance(source.layer.descriptor, L.CastDescriptor | L.DequantizeDescriptor)
    if widens and source.layer.source().info.data_type is DataType.FLOAT16:
        return Patch(layer).replace(layer.output, source.layer.source())
    first = next(slot.layer for slot in source.consumers if slot.layer.descriptor == layer.descriptor)
    return "its input was never float16" if first is layer else Patch(layer).replace(layer.output, first.output)


def _why_float32(layer: Layer) -> str | None:
    """The reason to leave `layer` as it is, or None if it may compute in float16."""
    traits = layer.descriptor.traits
    if not (Trait.TOLERATES_FLOAT16 in traits or moves_data(layer)) or Trait.DISCONTINUOUS in traits:
        return "its kind of layer needs its precision"
    if not _float_data(layer) or any(slot.info.data_type is not DataType.FLOAT32 for slot in layer.outputs):
        return "it does not compute in float32"
    if any(source.info.quantization for source in layer.connected_sources):
        return "it has quantized weights"
    if any(map(_is_out_of_range, nearby_layers(layer, _elementwise_producers))):
        return "it works with values that float16 cannot hold"
    if _follows_from_indices(layer) or any(map(_gives_positions, nearby_layers(layer, _simple_readers))):
        return "it computes sizes, scales or indices"
    return None


def _is_position(slot: InputSlot) -> bool:
    return slot.name in slot.layer.descriptor.position_inputs


def _float_data(layer: Layer) -> list[OutputSlot]:
    """The float32 tensors that `layer` reads as values, rather than as positions."""
    sources = dict.fromkeys(slot.source for slot in layer.inputs if not _is_position(slot))
    return [source for source in sources if source is not None and source.info.data_type is DataType.FLOAT32]


def _elementwise_producers(layer: Layer) -> list[Layer]:
    return [source.layer for source in _float_data(layer) if is_arithmetic(source.layer)]


def _simple_readers(layer: Layer) -> list[Layer]:
    return [slot.layer for output in layer.outputs for slot in output.consumers if is_arithmetic(slot.layer)]


def _is_out_of_range(layer: Layer) -> bool:
    """Whether it overflows on ordinary inputs, or has a constant that is too large or too small."""
    descriptor = layer.descriptor
    if is_operation(layer, _U.EXP, _U.EXPM1, _U.SINH, _U.COSH):
        return True
    if not (isinstance(descriptor, L.ActivationDescriptor) and descriptor.bounds):
        parameters = attrs.astuple(descriptor, recurse=False)
        if any(isinstance(value, float) and _LARGEST < abs(value) < np.inf for value in parameters):
            return True
    for source in _float_data(layer):
        if (constant := source.constant) is not None:
            largest = max(np.abs(each).max(initial=0, where=np.isfinite(each)) for each in chunks(constant))
            if largest > _LARGEST or 0 < largest < _SMALLEST:
                return True
    return False


def _follows_from_indices(layer: Layer) -> bool:
    """Whether all that it reads is made from constants and wide integers, as sizes and positions are."""
    near = set(nearby_layers(layer, _elementwise_producers))
    roots = {s.layer for each in near for s in _float_data(each) if s.layer not in near and not s.const_tensor}
    return bool(roots) and all(
        isinstance(root.descriptor, L.RangeDescriptor)
        or (isinstance(root.descriptor, L.CastDescriptor) and root.source().info.data_type in _INDEX_TYPES)
        for root in roots
    )


def _gives_positions(layer: Layer) -> bool:
    """Whether a result of `layer` is read as a position, a bound of a Range, or an index."""
    return any(
        _is_position(slot)
        or isinstance(slot.layer.descriptor, L.RangeDescriptor)
        or (isinstance(slot.layer.descriptor, L.CastDescriptor) and slot.layer.descriptor.data_type in _INDEX_TYPES)
        for output in layer.outputs
        for slot in output.consumers
    )
