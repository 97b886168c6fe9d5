"""Turns a network's state into inputs and outputs that the caller carries from run to run, and back."""

from collections.abc import Iterable, Mapping

import attrs
import numpy as np

from netwright import layers as L
from netwright.backends.reference.evaluation import constant_value
from netwright.core import (
    UNKNOWN,
    Array,
    ConstTensor,
    Dim,
    INetwork,
    Layer,
    OutputSlot,
    TensorInfo,
    Trait,
    UnsupportedError,
    dims,
)
from netwright.core.graph.traversal import inner_layers, remove_unused, with_bodies
from netwright.layers.control.state import VariableDescriptor
from netwright.strategies.editing.connections import rewire
from netwright.strategies.editing.names import unused_name


@attrs.frozen
class CarriedState:
    """A variable as an input, and the output that the next run is to be given for it."""

    variable: str
    input: str
    output: str
    info: TensorInfo
    initial: ConstTensor
    """A scalar stands for that value everywhere."""

    @property
    def starts_at_zero(self) -> bool:
        """Whether the initial value is zero everywhere. A quantized one is zero at its zero point."""
        zero = self.info.quantization.arrays(self.info.rank)[1] if self.info.quantization else 0
        return bool(np.all(self.initial.array == zero))

    def first_value(self, sizes: Mapping[str, Dim]) -> Array:
        """Return what the first run is given, when the named dimensions have these sizes."""
        sized = self.info.with_shape(dims.substitute(dim, sizes) for dim in self.info.shape)
        return np.broadcast_to(self.initial.array, sized.static_shape)


def state_to_io(network: INetwork) -> list[CarriedState]:
    """Give each variable that is written a last input and a last output. Any other keeps its initial value."""
    for layer in with_bodies(each for outer in network.layers for each in inner_layers(outer)):
        if isinstance(layer.descriptor, VariableDescriptor):
            raise UnsupportedError(str(layer.fault("it keeps state inside a body; pass the value in and out instead")))
    variables: dict[str, list[Layer]] = {}
    for layer in network.layers:
        if isinstance(layer.descriptor, VariableDescriptor):
            variables.setdefault(layer.descriptor.variable, []).append(layer)
    with network.transaction():
        carried = [_carry(network, variable, layers) for variable, layers in variables.items()]
    return [each for each in carried if each]


def io_to_state(network: INetwork, carried: Iterable[CarriedState]) -> None:
    """Turn each of these pairs of an input and an output back into a variable. It undoes `state_to_io`."""
    with network.transaction():
        for each in carried:
            input, output = network.inputs[each.input], network.outputs[each.output]
            info = each.info
            values = each.first_value({}) if info.is_static else each.initial.array
            initial = network.add_constant(ConstTensor(values, info.quantization))
            state = L.read_state(initial if info.is_static else L.broadcast_to(initial, info.shape), each.variable)
            rewire(network, input.output, state)
            L.write_state(state, output.source())
            network.remove_layer(output)
            network.remove_layer(input)


def _carry(network: INetwork, variable: str, layers: list[Layer]) -> CarriedState | None:
    """Replace the `layers` that read and write a variable with an input and an output. None if nothing writes it."""
    readers = [layer for layer in layers if layer.outputs]
    writers = [layer for layer in layers if not layer.outputs]
    starts = [reader.source() for reader in readers]
    carried = None
    if writers:
        initial = _initial_value(readers, writers)
        name = free_binding_name(network, variable)
        current = [network.add_input(name, readers[0].output.info, _next_id(network.inputs))] * len(readers)
        value = writers[0].source(1)
        output = network.add_output(free_binding_name(network, f"{name}.next"), value, _next_id(network.outputs))
        carried = CarriedState(variable, name, output.name, current[0].info, initial)
    for reader, value in zip(readers, current if writers else starts, strict=True):
        rewire(network, reader.output, value)
    for layer in (*writers, *readers):
        network.remove_layer(layer)
    remove_unused([start.layer for start in starts])
    return carried


def _next_id(bindings: Iterable[Layer]) -> int:
    """Choose a binding id that comes last, for the formats that order inputs and outputs by id."""
    return 1 + max((each.binding_id for each in bindings if each.binding_id is not None), default=-1)


def _initial_value(readers: list[Layer], writers: list[Layer]) -> ConstTensor:
    """Find the one constant from which a variable starts, or raise if there is none."""
    first, *others = (_fixed_value(reader.source()) for reader in readers)
    if len(writers) > 1:
        cause = "its variable is written twice; write it once"
    elif first is None or UNKNOWN in readers[0].output.info.shape:
        cause = "its initial value depends on the inputs; start from a constant, or carry the value yourself"
    elif any(other != first for other in others):
        cause = "its variable is read with different initial values; read it once"
    else:
        return first
    raise UnsupportedError(str(readers[0].fault(cause)))


def _fixed_value(slot: OutputSlot) -> ConstTensor | None:
    """Find a tensor's constant value. It is a scalar if all elements are equal, as they must be at symbolic sizes."""
    source = slot
    while (value := constant_value(source)) is None:
        if isinstance(source.layer.descriptor, L.FillDescriptor):
            source = source.layer.source(1)
        elif Trait.REARRANGES in source.layer.descriptor.traits:
            source = source.layer.source()
        else:
            return None
    array = value.array
    if array.size and (array == array.flat[0]).all():
        return ConstTensor(array.flat[0])
    return ConstTensor(array) if source is slot else None


def free_binding_name(network: INetwork, wanted: str) -> str:
    """Return `wanted`, with a number if an input or an output has that name."""
    return unused_name(wanted, {*network.inputs.names, *network.outputs.names})
