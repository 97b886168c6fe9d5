"""Runs layers of 16-bit floats as the float32 layers that CpuAcc has, with Casts only where the two kinds meet.

half -> multiply -> reshape -> softmax -> half      becomes      half -> Cast -> multiply -> reshape -> softmax -> Cast

So a result is rounded only if it is an output, joins a 16-bit tensor, or goes to a variable, to another backend or to
a layer that relies on the rounding. The network's own Casts stay.
Small constants are widened once, while a product's weights and gathered tables are not.
"""

from collections.abc import Callable, Sequence

import numpy as np

from netwright import layers as L
from netwright.backends.common.lowering import WIDENED
from netwright.backends.cpu.codegen.halves import HALVES
from netwright.core import (
    BaseDescriptor,
    ConstTensor,
    DataType,
    INetwork,
    Layer,
    NetwrightError,
    OutputSlot,
    Patch,
    Trait,
)
from netwright.core.graph.editor import editor_of
from netwright.core.graph.traversal import is_stateful, remove_unused
from netwright.core.rewriting.patch import provenance_after
from netwright.core.types.storage import read_only
from netwright.layers.tensor.shape import MeasuringDescriptor

Refusal = Callable[[Layer], str | None]
_Declared = dict[Layer, list[DataType]]
"""The types that the outputs of some layers had before those were widened."""
_MOST_COPIED_ELEMENTS = 1 << 16
_DEPEND_ON_THE_TYPE = L.BitCastDescriptor, L.RangeDescriptor, L.SegmentReduceDescriptor, L.StandInDescriptor
_WHOLE_FROM = {DataType.FLOAT16: 2**10, DataType.BFLOAT16: 2**7}
_SELECTING = L.WhereDescriptor, L.TriluDescriptor, L.CastDescriptor


def in_float32(layer: Layer) -> Layer | None:
    """Build, beside the network, the float32 layer that does a 16-bit one's work. None if there is no such layer."""
    if not any(map(_is_half, (*layer.connected_sources, *layer.outputs))):
        return None
    if isinstance(layer.descriptor, _DEPEND_ON_THE_TYPE) or layer.bodies or is_stateful(layer):
        return None
    patch = Patch(layer)
    try:
        descriptor, inputs = _wide_descriptor(layer), patch.tap_inputs(layer)
        for index, tap in enumerate(inputs):
            if tap is not None and _is_half(tap):
                inputs[index] = _widened(tap, folds=not _is_weights(layer, index))
        wide = patch.network.add_layer(descriptor, inputs)
    except NetwrightError:
        return None
    return wide if all(map(_stands_for, wide.outputs, layer.outputs)) else None


def widen(network: INetwork, layers: Sequence[Layer], refusal: Refusal) -> list[Layer]:
    """Widen a share of a network in place, and return the new share. `refusal` is that of the workloads themselves."""
    own = set(layers)
    chosen: _Declared = {}
    for layer in network.layers:
        halves = list(filter(_is_half, layer.connected_sources))
        if layer not in own or not (halves or any(map(_is_half, layer.outputs))):
            continue
        is_wanted = refusal(layer) or _is_better_wide(layer, halves, chosen)
        if is_wanted and (wide := in_float32(layer)) and not refusal(wide):
            chosen[layer] = [each.info.data_type for each in layer.outputs]
    if not chosen:
        return list(layers)
    foreign = set(network.layers) - own
    with network.transaction():
        _Widener(network).run(chosen)
    return [layer for layer in network.layers if layer.computes and layer not in foreign]


class _Widener:
    """Changes layers where they stand, so that they keep their names for profiles and errors."""

    def __init__(self, network: INetwork) -> None:
        self._network = network
        self._unrounded: dict[OutputSlot, OutputSlot] = {}
        """For each Cast that narrows a widened layer's result, that result."""
        self._copies: dict[tuple[OutputSlot, bool], OutputSlot] = {}
        """The float32 form of each other 16-bit tensor, by whether that is a constant in its turn."""

    def run(self, chosen: _Declared) -> None:
        """Widen these layers, whose producers come first."""
        editor, spared = editor_of(self._network), {layer for layer in self._network.layers if layer.computes}
        for layer, types in chosen.items():
            rounds = _relies_on_rounding(layer)
            for index, (slot, source) in enumerate(zip(layer.inputs, layer.sources, strict=True)):
                if source is not None and _is_half(source):
                    editor.link(slot, self._wide(source, rounds, folds=not _is_weights(layer, index)))
            if (descriptor := _wide_descriptor(layer)) is not layer.descriptor:
                editor.describe(layer, descriptor)
            for result, declared in zip(layer.outputs, types, strict=True):
                if result.info.data_type is not declared:
                    self._narrow(result, declared)
        names = {narrow: (result.name, narrow.info.data_type) for narrow, result in self._unrounded.items()}
        remove_unused((each.layer for each in (*self._unrounded, *(tensor for tensor, _ in self._copies))), spared)
        for narrow, (name, declared) in names.items():
            is_kept = narrow.layer in self._network
            self._unrounded[narrow].name = editor.tensors.unique(name + ("@float32" if is_kept else WIDENED[declared]))
            if is_kept:
                narrow.name = name

    def _wide(self, tensor: OutputSlot, rounds: bool, folds: bool) -> OutputSlot:
        if tensor in self._unrounded and not rounds:
            return self._unrounded[tensor]
        if (key := (tensor, folds and tensor.const_tensor is not None)) not in self._copies:
            self._copies[key] = _widened(*key)
        return self._copies[key]

    def _narrow(self, result: OutputSlot, declared: DataType) -> None:
        readers = [slot for slot in result.consumers if not isinstance(slot.layer.descriptor, MeasuringDescriptor)]
        narrow = _cast(result, declared)
        self._unrounded[narrow] = result
        for slot in readers:
            editor_of(self._network).link(slot, narrow)


def before_widening(tensor: OutputSlot) -> OutputSlot | None:
    """The 16-bit tensor of which this one is the Cast to float32, if it is one."""
    is_cast = isinstance(tensor.layer.descriptor, L.CastDescriptor) and tensor.info.data_type is DataType.FLOAT32
    return tensor.layer.source() if is_cast and _is_half(tensor.layer.source()) else None


def _is_half(tensor: OutputSlot) -> bool:
    return tensor.info.data_type in HALVES


def _stands_for(wide: OutputSlot, declared: OutputSlot) -> bool:
    return wide.info.data_type in (declared.info.data_type, DataType.FLOAT32 if _is_half(declared) else None)


def _cast(tensor: OutputSlot, data_type: DataType) -> OutputSlot:
    """Add a Cast, which counts as part of the layer that gives `tensor`."""
    cast, before = L.cast(tensor, data_type).layer, tensor.layer
    cast.origin, cast.provenance = before.origin, provenance_after([before], "widen")
    return cast.output


def _widened(tensor: OutputSlot, folds: bool) -> OutputSlot:
    if not folds or (values := tensor.constant) is None:
        return _cast(tensor, DataType.FLOAT32)
    return tensor.network.add_constant(ConstTensor(read_only(values.astype(np.float32))))


def _wide_descriptor(layer: Layer) -> BaseDescriptor:
    """The descriptor for float32 inputs. One that states its result's type gets float32 there, unless it is a Cast."""
    descriptor = layer.descriptor
    if getattr(descriptor, "data_type", None) in HALVES and not isinstance(descriptor, L.CastDescriptor):
        return descriptor.with_changes(data_type=DataType.FLOAT32)
    return descriptor


def _is_weights(layer: Layer, index: int) -> bool:
    """Whether this input is a product's matrix, whose Cast `read_half_weights` leaves to the kernel."""
    descriptor = layer.descriptor
    is_by_rows = isinstance(descriptor, L.BatchMatMulDescriptor) and not descriptor.transpose_left
    is_product = is_by_rows or isinstance(descriptor, L.FullyConnectedDescriptor)
    return is_product and index == 1 and layer.source(1).info.rank == 2


def _relies_on_rounding(layer: Layer) -> bool:
    """Whether it asks if a value has outgrown its 16 bits, or rounds one as `x + 1536 - 1536` does."""
    match layer.descriptor:
        case L.ElementwiseUnaryDescriptor(operation=L.UnaryOperation.IS_INF):
            return True
        case L.ElementwiseBinaryDescriptor(operation=L.BinaryOperation.ADD | L.BinaryOperation.SUBTRACT):
            return any(map(_has_no_fraction_bits, layer.connected_sources))
    return False


def _has_no_fraction_bits(tensor: OutputSlot) -> bool:
    """Whether it is one constant number, so large that its 16-bit type has only whole numbers there."""
    values = tensor.constant if tensor.info.size == 1 and _is_half(tensor) else None
    return values is not None and abs(float(values.item())) >= _WHOLE_FROM[tensor.info.data_type]


def _is_better_wide(layer: Layer, halves: Sequence[OutputSlot], chosen: _Declared) -> bool:
    """Whether a layer that could copy 16-bit values has only widened results, and small constants, to copy."""
    descriptor = layer.descriptor
    if not (descriptor.traits & (Trait.REARRANGES | Trait.JOINS) or isinstance(descriptor, _SELECTING)):
        return False
    rest = [each for each in halves if each.layer not in chosen or isinstance(each.layer.descriptor, L.CastDescriptor)]
    is_small = all(each.constant is not None and each.constant.size <= _MOST_COPIED_ELEMENTS for each in rest)
    return is_small and len(rest) < len(halves)
