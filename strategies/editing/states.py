"""Turns a network's state into inputs and outputs that the caller carries from run to run, and back."""

from collections.abc import Collection, Iterable, Mapping

import attrs
import numpy as np
from numpy.typing import ArrayLike

from netwright import layers as L
from netwright.backends.reference.evaluation import constant_value
from netwright.core import (
    UNKNOWN,
    Array,
    ConstTensor,
    Dim,
    INetwork,
    InputDescriptor,
    Layer,
    OutputSlot,
    Shape,
    SymbolicDim,
    TensorInfo,
    Trait,
    UnsupportedError,
    ValidationError,
    dims,
    require,
)
from netwright.core.errors import not_found
from netwright.core.graph.names import unused_name
from netwright.core.graph.traversal import inner_layers, remove_unused, with_bodies
from netwright.layers.control.state import VariableDescriptor, first_sizes, growth_faults
from netwright.strategies.editing.connections import rewire
from netwright.strategies.editing.dimensions import substitute_dimensions
from netwright.strategies.editing.lookup import TensorLike, binding_of, checked_network
from netwright.strategies.editing.names import dimension_names
from netwright.strategies.execution.arguments import checked_inputs


@attrs.frozen
class CarriedState:
    """A variable as an input, and the output that the next run is to be given for it. `state_to_io` returns these."""

    variable: str
    """The variable's name."""
    input: str
    """The input's name."""
    output: str
    """The output's name."""
    info: TensorInfo
    """The input's type."""
    initial: ConstTensor
    """What the first value is broadcast from. A scalar stands for that value everywhere."""
    growing_axis: int | None = None
    """The axis along which the variable grows, if it does."""
    first_length: Dim = 0
    """The size of that axis on the first run."""

    @property
    def first_shape(self) -> Shape:
        """The shape of the first run's value."""
        sizes = enumerate(self.info.shape)
        return tuple(self.first_length if axis == self.growing_axis else size for axis, size in sizes)

    @property
    def starts_at_zero(self) -> bool:
        """Whether the initial value is zero everywhere. A quantized one is zero at its zero point."""
        return bool(np.all(self.initial.array == _zero(self.info)))

    def first_value(self, sizes: Mapping[str, Dim] | None = None) -> Array:
        """Return what the first run is given, as a read-only array.

        Args:
            sizes: The size of each named dimension that the value has, such as a batch.
        """
        shape = [dims.substitute(dim, sizes or {}) for dim in self.first_shape]
        missing = sorted(set().union(*map(dims.names_in, shape)))
        require(not missing, f"the first value of {self.input!r} needs the sizes {missing}; give them by name")
        return np.broadcast_to(self.initial.array, self.info.with_shape(shape).static_shape)


def state_to_io(network: INetwork) -> list[CarriedState]:
    """Turn each variable into a last input with its name, and a last output with `.next` added. Return the pairs.

    A variable that nothing writes becomes its initial value. State inside a body is refused, and so is an initial
    value that depends on the inputs' values.

    Args:
        network: The network to change.

    Example:
        >>> network = nw.INetwork()
        >>> total = L.read_state(network.add_constant(0.0), "total")
        >>> L.write_state(total, total + network.add_input("x", nw.TensorInfo(())))
        >>> (carried,) = nw.state_to_io(network)
        >>> carried.input, carried.output, carried.first_value().item()
        ('total', 'total.next', 0.0)
    """
    for layer in with_bodies(each for outer in checked_network(network).layers for each in inner_layers(outer)):
        if isinstance(layer.descriptor, VariableDescriptor):
            raise UnsupportedError(str(layer.fault("it keeps state inside a body; pass the value in and out instead")))
    _check_growth(network)
    variables: dict[str, list[Layer]] = {}
    for layer in network.layers:
        if isinstance(layer.descriptor, VariableDescriptor):
            variables.setdefault(layer.descriptor.variable, []).append(layer)
    if not variables:
        return []
    lengths = first_sizes(network)
    with network.edit():
        carried = [_carry(network, variable, layers) for variable, layers in variables.items()]
        if unchanging := lengths.keys() - dimension_names(network):
            substitute_dimensions(network, {name: lengths[name] for name in unchanging})
    return [each for each in carried if each]


def io_to_state(
    network: INetwork,
    pairs: Mapping[TensorLike, TensorLike] | Iterable[CarriedState],
    initial: Mapping[str, ArrayLike] | None = None,
) -> None:
    """Turn pairs of an input and an output into variables, each named after its input. It undoes `state_to_io`.

    A variable grows along the axis on which the input has a size that varies and the output another, as a key-value
    cache does. Its other named sizes, such as a batch, follow the inputs that remain.

    Args:
        network: The network to change.
        pairs: For each input, the output that the next run would be given for it. Or what `state_to_io` returned.
        initial: First values by input name, each a number or an array with the input's rank. The others are the
            input's default or else zeros, with a length of 0 on an axis that grows.

    Example:
        >>> network = nw.INetwork()
        >>> past, x = network.add_input("past", nw.TensorInfo(("length",))), network.add_input("x", nw.TensorInfo((1,)))
        >>> _ = network.add_output("present", present := L.concat([past, x], 0))
        >>> _ = network.add_output("mean", L.reduce_mean(present))
        >>> nw.io_to_state(network, {"past": "present"})
        >>> model = nw.compile(network, ["CpuRef"])
        >>> [model.run({"x": [x]})["mean"].item() for x in (1, 2, 6)]
        [1.0, 1.5, 3.0]
    """
    checked_network(network)
    require(isinstance(initial, Mapping | None), f"`initial` maps names of inputs to arrays, not {initial!r:.80}")
    carried = _paired(network, pairs) if isinstance(pairs, Mapping) else _refreshed(network, pairs)
    inputs = [each.input for each in carried]
    require(len(set(inputs)) == len(inputs), "an input is listed twice in `pairs`; list it once")
    if unknown := [name for name in initial or () if name not in inputs]:
        raise not_found("paired input", unknown[0], inputs)
    given = _given_sizes(network, inputs)
    carried = [_starting(e, initial[e.input], given) if initial and e.input in initial else e for e in carried]
    descriptors = (layer.descriptor for layer in with_bodies(network.layers))
    variables = {each.variable for each in descriptors if isinstance(each, VariableDescriptor)}
    for each in carried:
        require(each.variable not in variables, f"a variable {each.variable!r} exists; rename the input {each.input!r}")
        variables.add(each.variable)
        _check_fit(each, network.outputs[each.output].source().info, given)
    with network.edit():
        states = [_read(network, each) for each in carried]
        for each, state in zip(carried, states, strict=True):
            rewire(network, network.inputs[each.input].output, state)
        for each, state in zip(carried, states, strict=True):
            L.write_state(state, network.outputs[each.output].source())
        for layer in dict.fromkeys(x for e in carried for x in (network.outputs[e.output], network.inputs[e.input])):
            network.remove_layer(layer)
        _check_growth(network)


def _check_growth(network: INetwork) -> None:
    if faults := list(growth_faults(network)):
        raise ValidationError(faults)


def _zero(info: TensorInfo) -> Array:
    """Return what stands for zero in a tensor of this type, in a shape that broadcasts to it."""
    if not info.quantization:
        return np.zeros((), info.data_type.numpy)
    points = np.asarray(info.quantization.arrays(info.rank)[1], info.data_type.numpy)
    return points.reshape(()) if points.size == 1 else points


def _given_sizes(network: INetwork, paired: Collection[str]) -> set[str]:
    """Name the sizes that the inputs will still give without the `paired` ones."""
    shapes = (info.shape for name, info in network.input_infos.items() if name not in paired)
    return {size.name for shape in shapes for size in shape if isinstance(size, SymbolicDim) and size.name}


def _paired(network: INetwork, pairs: Mapping[TensorLike, TensorLike]) -> list[CarriedState]:
    """Describe the variable for each pair of an input and an output, starting from the input's default or zeros."""
    layers = [(binding_of(network.inputs, a), binding_of(network.outputs, b)) for a, b in pairs.items()]
    given, carried = _given_sizes(network, {input.name for input, _ in layers}), []
    for input, output in layers:
        assert isinstance(input.descriptor, InputDescriptor)
        info, default = input.output.info.without_elements(), input.descriptor.default
        axis = _growing_axis(input, output, given)
        state = CarriedState(input.name, input.name, output.name, info, ConstTensor(_zero(info)), axis)
        carried.append(_starting(state, default.array, given) if default else state)
    return carried


def _refreshed(network: INetwork, pairs: Iterable[CarriedState]) -> list[CarriedState]:
    """Give what `state_to_io` returned the types that its inputs have now, since edits may have come between."""
    carried = list(pairs) if isinstance(pairs, Iterable) else [pairs]
    require(
        all(isinstance(each, CarriedState) for each in carried),
        f"`pairs` is a dict such as {{'past': 'present'}}, or what `state_to_io` returned, not {pairs!r:.80}",
    )
    return [attrs.evolve(each, info=network.inputs[each.input].output.info) for each in carried]


def _growing_axis(input: Layer, output: Layer, given: Collection[str]) -> int | None:
    """Find the axis on which an input's size varies and is not that of its output."""
    before, after = input.output.info, output.source().info
    require(before.rank == after.rank, f"{input} is {before}, but {output} is {after}; pair it with an output like it")

    def grows(old: Dim, new: Dim) -> bool:
        if isinstance(old, int) or dims.same_shape((old,), (new,)):
            return False
        if old.name not in given:
            return True
        # Other inputs give it, as they do a batch, and the output may have the same size under another name or none.
        samples = (dims.substitute(new, dict.fromkeys(dims.names_in(new), size)) - size for size in (2, 1009))
        return not isinstance(new, int) and any(dims.differ(each, 0) for each in samples)

    axes = [axis for axis in range(before.rank) if grows(before.shape[axis], after.shape[axis])]
    require(
        len(axes) < 2,
        f"{input} is {before} and {output} is {after}, so the axes {axes} would grow, but only one can; "
        "fix the others with `fix_input_shape`",
    )
    return axes[0] if axes else None


def _starting(state: CarriedState, value: ArrayLike, given: Collection[str]) -> CarriedState:
    """Have a variable start from `value`, which also settles the sizes that no input gives."""
    info, axis = state.info, state.growing_axis
    array = checked_inputs({state.input: info}, {state.input: value})[state.input].astype(info.data_type.numpy)
    state = attrs.evolve(state, initial=ConstTensor(array))
    if not array.ndim:
        return state
    require(
        not dims.shapes_differ(array.shape, info.shape),
        f"the input {state.input!r} is {info}, but its initial value has the shape {dims.format_shape(array.shape)}",
    )
    shape = [
        old if place == axis or (new == 1 and old is not UNKNOWN and dims.names_in(old) <= {*given}) else new
        for place, (old, new) in enumerate(zip(info.shape, array.shape, strict=True))
    ]
    return attrs.evolve(state, info=info.with_shape(shape), first_length=0 if axis is None else array.shape[axis])


def _check_fit(state: CarriedState, result: TensorInfo, given: Collection[str]) -> None:
    """Raise unless the variable's first value can be built, and the output, of type `result`, can be its next."""
    info, axis, what = state.info, state.growing_axis, f"the input {state.input!r} is {state.info}"
    require(info.is_declared, f"the input {state.input!r} has a type that Netwright lacks, so it cannot be a variable")
    if axis is not None:
        length = info.shape[axis] if axis < info.rank else 0
        is_named = length is UNKNOWN or (isinstance(length, SymbolicDim) and length.name)
        require(is_named, f"{what}, but its axis {axis} grows; give that size a name of its own")
    require(
        not VariableDescriptor(variable=state.variable, growing_axis=axis).with_length(info).conflicts_with(result),
        f"{what}, but the output {state.output!r} is {result}; pair it with an output like it",
    )
    for size in state.first_shape:
        require(
            size is not UNKNOWN and dims.names_in(size) <= {*given},
            f"{what}, and no remaining input gives the size {size}; fix it with `fix_input_shape`, or give an array "
            "in `initial`",
        )
    first = state.first_shape[info.rank - state.initial.info.rank :]
    require(
        state.initial.info.rank <= info.rank
        and not any(
            size != 1 and dims.differ(size, n) for size, n in zip(state.initial.info.shape, first, strict=True)
        ),
        f"{what}, but its initial value is {state.initial.info}; give another in `initial`",
    )


def _read(network: INetwork, state: CarriedState) -> OutputSlot:
    """Add the layers that read a variable."""
    info, growing = state.info.with_shape(state.first_shape), None
    initial = network.add_constant(
        ConstTensor(state.first_value() if info.is_static else state.initial.array, info.quantization)
    )
    if (axis := state.growing_axis) is not None:
        size = state.info.shape[axis]
        name = size.name if isinstance(size, SymbolicDim) else None
        growing = {axis: name or unused_name("past", dimension_names(network))}
    initial = initial if info.is_static else L.broadcast_to(initial, info.shape)
    return L.read_state(initial, state.variable, growing=growing)


def _carry(network: INetwork, variable: str, layers: list[Layer]) -> CarriedState | None:
    """Replace the `layers` that read and write a variable with an input and an output. None if nothing writes it."""
    readers = [layer for layer in layers if layer.outputs]
    writers = [layer for layer in layers if not layer.outputs]
    starts = [reader.source() for reader in readers]
    carried = None
    if writers:
        initial, read = _initial_value(readers, writers), readers[0].descriptor
        assert isinstance(read, L.ReadStateDescriptor)
        name, info = free_binding_name(network, variable), readers[0].output.info
        current = [network.add_input(name, info, _next_id(network.inputs))] * len(readers)
        value = writers[0].source(1)
        output = network.add_output(free_binding_name(network, f"{name}.next"), value, _next_id(network.outputs))
        carried = CarriedState(variable, name, output.name, info, initial)
        if (axis := read.growing_axis) is not None:
            carried = attrs.evolve(carried, growing_axis=axis % info.rank, first_length=starts[0].info.shape[axis])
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
    elif first is None or UNKNOWN in readers[0].source().info.shape:
        cause = "its initial value depends on the inputs; start from a constant, or carry the value yourself"
    elif any(other != first for other in others):
        cause = "its variable is read with different initial values; read it once"
    else:
        return first
    raise UnsupportedError(str(readers[0].fault(cause)))


def _fixed_value(slot: OutputSlot) -> ConstTensor | None:
    """Find a tensor's constant value. At symbolic sizes it is what the tensor is broadcast from, often a scalar."""
    if 0 in slot.info.shape:
        return ConstTensor(_zero(slot.info))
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
    is_broadcast = isinstance(slot.layer.descriptor, L.BroadcastToDescriptor) and slot.layer.source() is source
    return ConstTensor(array) if source is slot or is_broadcast else None


def free_binding_name(network: INetwork, wanted: str) -> str:
    """Return `wanted`, with a number if an input or an output has that name."""
    return unused_name(wanted, {*network.inputs.names, *network.outputs.names})
