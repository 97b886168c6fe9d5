"""Declares the layers that carry values from one run to the next. A compiled model holds them, never a layer."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Self

from netwright.core import (
    UNKNOWN,
    BaseDescriptor,
    Dim,
    DimLike,
    Family,
    Fault,
    INetwork,
    InvalidArgumentError,
    Layer,
    Operand,
    OutputSlot,
    TensorInfo,
    Trait,
    dims,
    layer_type,
    require,
)
from netwright.core.graph.boundary import DimensionSource
from netwright.core.graph.editor import any_order, editor_of
from netwright.core.graph.inference import settled
from netwright.core.graph.names import unused_name
from netwright.core.graph.traversal import with_bodies
from netwright.layers.builders import apply, apply_many, builder, network_of
from netwright.layers.checks import axis_of

__all__ = ["ReadStateDescriptor", "WriteStateDescriptor", "read_state", "write_state"]


@layer_type()
class VariableDescriptor(BaseDescriptor):
    """A layer that reads or writes the variable of this name."""

    family = Family.CONTROL
    traits = Trait.STATEFUL

    variable: str
    """The name under which `model.state` has the value."""
    growing_axis: int | None = None
    """The axis whose size may change from run to run, if there is one."""

    def with_length(self, info: TensorInfo, length: DimLike = UNKNOWN) -> TensorInfo:
        """Return `info` with `length` as the size of the growing axis. Without such an axis, it stays as it is."""
        if self.growing_axis is None:
            return info
        growing = axis_of(self.growing_axis, info.rank)
        return info.with_shape(length if axis == growing else size for axis, size in enumerate(info.shape))


@layer_type("ReadState")
class ReadStateDescriptor(VariableDescriptor, DimensionSource):
    """The value of `variable` as the run begins: `initial` on the first run, and after `model.reset_state()`."""

    growing_size: str | None = None
    """The name of the size of `growing_axis` as the run begins."""
    bound_size: int | None = None
    """What that size must be, in a copy of the network that is specialized for one set of sizes."""

    @property
    def dimension(self) -> str | None:
        """The name whose size the layer gives as a run begins, if any."""
        return self.growing_size if self.bound_size is None else None

    def with_dimension(self, size: Dim) -> Self:
        """Return a copy in which `dimension` has become `size`, a number or another name."""
        if isinstance(size, int):
            return self.with_changes(bound_size=size)
        require(size.name, f"the variable {self.variable!r} grows along {self.growing_size}, which cannot be {size}")
        return self.with_changes(growing_size=size.name)

    def infer(self, initial: TensorInfo) -> TensorInfo:
        require(
            (self.growing_axis is None) == (self.growing_size is None),
            "`growing_axis` and `growing_size` go together; give both or neither",
        )
        if self.growing_axis is not None and initial.quantization:
            require(
                initial.quantization.axis != axis_of(self.growing_axis, initial.rank),
                f"the variable {self.variable!r} has a scale for each place on its growing axis; quantize it otherwise",
            )
        return self.with_length(initial, self.dimension if self.bound_size is None else self.bound_size)


@builder
def read_state(
    initial: OutputSlot, variable: str, *, growing: Mapping[int, str] | None = None, name: str | None = None
) -> OutputSlot:
    """Read what the previous run wrote to a variable.

    Args:
        initial: A slot with the value for the first run and for after `model.reset_state()`, such as
            `network.add_constant(zeros)`. It fixes the variable's type.
        variable: The variable's name. Like a layer's, it gets those of the open scopes before it.
        growing: An axis whose size may change from run to run, and a name for that size, as in `{2: "past"}`.
            `initial` has any size there, usually 0. Variables and inputs that use the same name are equally long.

    Example:
        >>> network = nw.INetwork()
        >>> before = L.read_state(network.add_constant(np.float32(0)), "total")
        >>> total = before + network.add_input("x", nw.TensorInfo(()))
        >>> L.write_state(before, total)
        >>> _ = network.add_output("y", total)
        >>> model = nw.compile(network, ["CpuRef"])
        >>> [model.run({"x": np.float32(2)})["y"].item() for _ in range(3)]
        [2.0, 4.0, 6.0]
    """
    require(
        growing is None or (isinstance(growing, Mapping) and len(growing) <= 1),
        f"`growing` maps one axis to the name of its size, as in {{2: 'past'}}, and cannot be {growing!r:.80}",
    )
    axis, size = next(iter(growing.items())) if growing else (None, None)
    if isinstance(variable, str):
        variable = editor_of(network_of([initial])).prefix + variable
    return apply(ReadStateDescriptor(variable=variable, growing_axis=axis, growing_size=size), initial, name=name)


@layer_type("WriteState")
class WriteStateDescriptor(VariableDescriptor):
    """Sets what the next run reads from `variable`. `state` is what this run read, and fixes the type."""

    def output_names(self) -> tuple[str, ...]:
        return ()

    def infer(self, state: TensorInfo, value: TensorInfo) -> tuple[()]:
        grows = self.growing_axis is not None and state.rank == value.rank
        if state.conflicts_with(self.with_length(value, state.shape[self.growing_axis or 0]) if grows else value):
            raise InvalidArgumentError(f"the variable {self.variable!r} is {state}, but is given {value}; convert it")
        return ()


@builder
def write_state(state: OutputSlot, value: Operand, *, name: str | None = None) -> None:
    """Set what the next run reads from a variable. The layer has no output.

    Args:
        state: The slot that `read_state` returned for the variable.
        value: The new value, of the same type and shape. On a growing axis it may have any size, a smaller one too.
    """
    read = state.layer.descriptor if isinstance(state, OutputSlot) else None
    if not isinstance(read, ReadStateDescriptor):
        raise InvalidArgumentError("`state` must be the slot that `read_state` returned")
    apply_many(WriteStateDescriptor(variable=read.variable, growing_axis=read.growing_axis), state, value, name=name)


def first_sizes(network: INetwork) -> dict[str, Dim]:
    """Find what the size of each growing variable is on a model's first run, by its name, where the types tell."""
    sizes = ((layer.descriptor, _first_size(layer)) for layer in network.layers)
    return {
        read.dimension: size
        for read, size in sizes
        if isinstance(read, ReadStateDescriptor) and read.dimension and size is not UNKNOWN
    }


def growth_faults(network: INetwork) -> Iterator[Fault]:
    """Yield the faults of growing variables that no one layer's types show."""
    first_with_variable: dict[str, tuple[Layer, int | None, str | None]] = {}
    first_with_size: dict[str, Layer] = {}
    for layer in _variable_layers(network):
        use = layer.descriptor
        assert isinstance(use, VariableDescriptor)
        if (info := _first_input(layer)) is None:
            continue
        axis = None if use.growing_axis is None else use.growing_axis % info.rank
        name = use.dimension if isinstance(use, ReadStateDescriptor) else None
        first, first_axis, first_name = first_with_variable.setdefault(use.variable, (layer, axis, name))
        if axis is not None and layer.network is not network:
            yield layer.fault("a variable cannot grow inside a body; read and write it outside, and pass its value")
        elif axis != first_axis:
            yield layer.fault(f"its growing axis is {axis}, but that of {first} is {first_axis}; use the same")
        elif name and name != first_name:
            yield layer.fault(f"{first} has another name than {name!r} for the variable's size; use the same")
        elif name:
            size, sharer = _first_size(layer), first_with_size.setdefault(name, layer)
            if dims.differ(size, other := _first_size(sharer)):
                yield layer.fault(
                    f"{name!r} starts as {size} for {use.variable!r}, but as {other} in {sharer}; "
                    "give them equally long initial values, or a name each"
                )
            elif name in dims.names_in(size) and not any(name in each.shape for each in network.input_infos.values()):
                yield layer.fault(f"its initial value takes the size {name!r} from itself; give it a length, such as 0")


def _variable_layers(network: INetwork) -> Iterator[Layer]:
    """Yield the layers that read or write variables, in bodies too. The network may be invalid."""
    for layer in any_order(network):
        if isinstance(layer.descriptor, VariableDescriptor):
            yield layer
        for body in layer.bodies.values():
            yield from _variable_layers(body)


def _first_input(layer: Layer) -> TensorInfo | None:
    """Return the type of a layer's first input, or None if the layer or one before it has a fault."""
    return layer.source().info if settled(layer).sound else None


def _first_size(layer: Layer) -> Dim:
    """Return the size of a ReadState's initial value on its growing axis. For other layers it is unknown."""
    read = layer.descriptor
    if isinstance(read, ReadStateDescriptor) and read.growing_axis is not None and (info := _first_input(layer)):
        return info.shape[read.growing_axis]
    return UNKNOWN


def variables_of(layers: Iterable[Layer], kind: type[VariableDescriptor]) -> set[str]:
    """Name the variables that the layers of this `kind` use, in bodies too."""
    descriptors = (each.descriptor for each in with_bodies(layers))
    return {each.variable for each in descriptors if isinstance(each, kind)}


def separate_variables(network: INetwork, other: INetwork, prefix: str = "") -> None:
    """Put `prefix` before the variables of `network`, and number those that `other` has too, to share no state."""
    names = {variable: prefix + variable for variable in sorted(variables_of(network.layers, VariableDescriptor))}
    theirs = variables_of(editor_of(other).others.values(), ReadStateDescriptor) if names else set()
    for variable, name in names.items():
        if name in theirs:
            names[variable] = unused_name(name, {*theirs, *names.values()})
    for layer in list(with_bodies(network.layers)):
        if isinstance(descriptor := layer.descriptor, VariableDescriptor):
            layer.descriptor = descriptor.with_changes(variable=names[descriptor.variable])
