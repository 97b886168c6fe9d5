"""Inserts, replaces and removes layers, and moves the connections between them."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from netwright.core import (
    INetwork,
    InputSlot,
    InvalidArgumentError,
    Layer,
    Operand,
    OutputSlot,
    ValidationError,
    require,
)
from netwright.core.graph import traversal
from netwright.core.graph.editor import editor_of
from netwright.core.graph.reconnection import hand_over, reconnect, recording_added
from netwright.core.graph.validation import layer_faults
from netwright.core.types.tensor import as_const_tensor
from netwright.layers import WriteStateDescriptor
from netwright.strategies.editing.lookup import LayerLike, TensorLike, checked_network, layer_of, tensor_of


def insert_after(network: INetwork, tensor: TensorLike, build: Callable[[OutputSlot], Operand]) -> OutputSlot:
    """Insert layers after a tensor, so that all its consumers, outputs included, read their result. Return that.

    Args:
        network: The network to change.
        tensor: The tensor, its name, or a layer with one output.
        build: A function that takes the tensor, adds layers, and returns the tensor to read instead.

    Example:
        >>> network = nw.INetwork()
        >>> _ = network.add_output("y", L.relu(network.add_input("x", nw.TensorInfo((2,)))))
        >>> _ = nw.insert_after(network, "x", lambda x: x / 2)
        >>> nw.compile(network).run({"x": [-4, 4]})["y"].tolist()
        [0.0, 2.0]
    """
    old = tensor_of(network, tensor)
    return _insert(old, _value_readers(old), build)


def insert_before(
    network: INetwork, layer: LayerLike | InputSlot, build: Callable[[OutputSlot], Operand], slot: int | str = 0
) -> OutputSlot:
    """Insert layers before one input of a layer, and return their result. Other consumers read what they did.

    Args:
        network: The network to change.
        layer: The layer or its name, or else the input slot itself.
        build: A function that takes the slot's source, adds layers, and returns the tensor to read instead.
        slot: The position or the name of the layer's input.
    """
    if isinstance(layer, InputSlot):
        slot, layer = layer.index, layer.layer
    layer = layer_of(network, layer)
    require(not _names_variable(layer.inputs[slot]), f"the state of {layer} names its variable; edit its 'value'")
    return _insert(layer.source(slot), [layer.inputs[slot]], build)


def replace(network: INetwork, layer: LayerLike, build: Callable[..., Any]) -> OutputSlot | tuple[OutputSlot, ...]:
    """Replace a layer with others, which inherit its names and metadata. Return their result, or a tuple of several.

    Whatever only the old layer read is removed with it.

    Args:
        network: The network to change.
        layer: The layer, or its name.
        build: A function that takes the layer's sources, adds layers, and returns a tensor for each of its outputs. It
            may leave out the parameters for constants at the end, such as weights.

    Example:
        >>> network = nw.INetwork()
        >>> _ = network.add_output("y", L.relu(network.add_input("x", nw.TensorInfo((2,))), name="act"))
        >>> _ = nw.replace(network, "act", L.softmax)
        >>> network.layer("act").type_name
        'Softmax'
    """
    layer = _removable(layer_of(network, layer))
    readers = [slot.consumers for slot in layer.outputs]
    with _editing(network):
        built, added = _call(network, build, layer.sources, f"the inputs of {layer}")
        results = list(built) if isinstance(built, tuple | list) else [] if built is None else [built]
        require(
            len(results) == len(layer.outputs),
            f"{layer} has {len(layer.outputs)} outputs, but the function returns {len(results)}; return one for each",
        )
        slots = [_as_slot(result, old) for result, old in zip(results, layer.outputs, strict=True)]
        reconnect(zip(readers, slots, strict=True))
        if not any(slot.is_used or slot in slots for slot in layer.outputs):
            _drop(layer, keep=[slot.layer for slot in slots])
            hand_over(layer, zip(layer.outputs, slots, strict=True), added)
    return slots[0] if len(slots) == 1 else tuple(slots)


def remove(network: INetwork, layer: LayerLike, slot: int | str | None = None) -> None:
    """Remove a layer, and whatever only it read. Its consumers read one of its inputs instead.

    Args:
        network: The network to change.
        layer: The layer, or its name. An output, or an input that nothing reads, is removed like any layer.
        slot: The position or the name of the input that its consumers are to read. By default, its one input that is
            not a constant.
    """
    layer = _removable(layer_of(network, layer), allow_bindings=True)
    used = [output for output in layer.outputs if output.is_used]
    require(len(used) < 2, f"{len(used)} outputs of {layer} are read; use `replace` to give a tensor for each")
    # An input may be the only one to have a dimension that some layer uses.
    with _editing(network) if layer.inputs or layer.binding_id is None else network.edit():
        if used:
            reconnect([(used[0].consumers, _passed_through(layer) if slot is None else layer.source(slot))])
        _drop(layer)


def remove_unused(network: INetwork, *, inputs: bool = False) -> list[Layer]:
    """Remove the layers that no output needs, in bodies too, and return them.

    Stateful layers stay, with what they read.

    Args:
        network: The network to change.
        inputs: Also remove the inputs that nothing reads.
    """
    with checked_network(network).edit():
        removed = traversal.remove_unused(network.layers)[0]
        for layer in network.layers:
            for body in layer.bodies.values():
                removed += remove_unused(body)
        for layer in network.inputs if inputs else ():
            if not layer.output.is_used:
                network.remove_layer(layer)
                removed.append(layer)
    return removed


def rewire(network: INetwork, old: TensorLike, new: TensorLike) -> None:
    """Have every consumer of one tensor, outputs included, read another. No layer is removed.

    Args:
        network: The network to change.
        old: The tensor that they read now, or its name.
        new: The tensor that they are to read, or its name.
    """
    old, new = tensor_of(network, old), tensor_of(network, new)
    with _editing(network):
        reconnect([(_value_readers(old), new)])


@contextmanager
def _editing(network: INetwork) -> Iterator[None]:
    """Open a transaction, at whose end the StandIns that waited for its types become layers."""
    with network.transaction():
        yield
        if not editor_of(network).in_edit:
            editor_of(network).resolve_placeholders()


def _names_variable(slot: InputSlot) -> bool:
    """Tell whether `slot` ties a WriteState to its ReadState. It stays connected, as it fixes the variable's type."""
    return slot.index == 0 and isinstance(slot.layer.descriptor, WriteStateDescriptor)


def _value_readers(tensor: OutputSlot) -> list[InputSlot]:
    return [slot for slot in tensor.consumers if not _names_variable(slot)]


def _removable(layer: Layer, allow_bindings: bool = False) -> Layer:
    require(allow_bindings or layer.binding_id is None, f"{layer} cannot be replaced; use `rewire`, or insert layers")
    for slot in (slot for output in layer.outputs for slot in output.consumers if _names_variable(slot)):
        raise InvalidArgumentError(f"{slot.layer} writes the variable of {layer}; remove it first")
    return layer


def _insert(old: OutputSlot, readers: Sequence[InputSlot], build: Callable[..., Any]) -> OutputSlot:
    with _editing(old.network):
        new = _as_slot(_call(old.network, build, [old], f"the tensor {old.name!r}")[0], old)
        reconnect([(readers, new)])
    return new


def _call(
    network: INetwork, build: Callable[..., Any], sources: Sequence[OutputSlot | None], what: str
) -> tuple[Any, set[Layer]]:
    """Return the result of `build` and the layers that it added. It need not take constants or None at the end."""
    require(callable(build), f"expected a function of slots, such as `layers.relu`, not {build!r:.80}")
    signature, sources = inspect.signature(build), list(sources)
    while True:
        try:
            signature.bind(*sources)
            break
        except TypeError as error:
            if not sources or (sources[-1] is not None and sources[-1].const_tensor is None):
                raise InvalidArgumentError(f"the function must take {what}: {error}") from None
            sources.pop()
    with recording_added(network) as added:
        result = build(*sources)
    if not editor_of(network).in_edit and (faults := [fault for layer in added for fault in layer_faults(layer)]):
        raise ValidationError(faults)
    return result, set(added)


def _as_slot(result: Operand | None, old: OutputSlot) -> OutputSlot:
    """Turn what `build` returned in place of `old` into a tensor. Arrays and numbers become constants."""
    if result is None or (isinstance(result, tuple | list) and any(isinstance(x, OutputSlot) for x in result)):
        raise InvalidArgumentError(f"the function must return one tensor for {old.name!r}, not {result!r:.80}")
    if not isinstance(result, OutputSlot):
        return old.network.add_constant(as_const_tensor(result, old.info))
    return tensor_of(old.network, result)


def _passed_through(layer: Layer) -> OutputSlot:
    """Choose the source that the consumers of a removed layer read: its only one that is not a constant."""
    sources = list(dict.fromkeys(layer.connected_sources))
    require(sources, f"{layer} is still read, and has no input to stand in for it; `rewire` its consumers first")
    varying = [source for source in sources if source.const_tensor is None] or sources[:1]
    names = ", ".join(map(repr, layer.inputs.names))
    require(len(varying) == 1, f"{layer} has several inputs; give `slot`, one of {names}, for its consumers to read")
    return varying[0]


def _drop(layer: Layer, keep: Sequence[Layer] = ()) -> None:
    """Remove a layer and whatever only it read, except for the producers in `keep`."""
    producers = [source.layer for source in layer.connected_sources if source.layer not in keep]
    layer.network.remove_layer(layer)
    traversal.remove_unused(producers)


def freeze_defaults(network: INetwork) -> list[str]:
    """Make constants of the inputs that have defaults, and return their names."""
    defaults = network.input_defaults
    for name, default in defaults.items():
        rewire(network, network.inputs[name].output, network.add_constant(default))
        network.remove_layer(network.inputs[name])
    return list(defaults)
