"""Makes a new network from a part of one, or from two in a row."""

from collections.abc import Iterable, Mapping

from netwright.core import (
    UNKNOWN,
    Dim,
    INetwork,
    InvalidArgumentError,
    Layer,
    OutputSlot,
    SymbolicDim,
    TensorInfo,
    dims,
    require,
)
from netwright.core.graph.editor import editor_of
from netwright.core.graph.metadata import inherit_metadata
from netwright.core.graph.names import unused_name
from netwright.core.graph.region import Region
from netwright.core.graph.specialization import specialized
from netwright.layers import ReadStateDescriptor, WriteStateDescriptor
from netwright.layers.control.state import separate_variables, variables_of
from netwright.strategies.editing.dimensions import change_dimensions
from netwright.strategies.editing.lookup import TensorLike, as_list, binding_of, checked_network, tensor_of
from netwright.strategies.editing.names import dimension_names, growing_names

Tensors = Iterable[TensorLike] | TensorLike
Connections = Mapping[TensorLike, Tensors]


def extract(network: INetwork, inputs: Tensors | None = None, outputs: Tensors | None = None) -> INetwork:
    """Return a new network that computes some tensors from others. `network` is not changed.

    Args:
        network: The network to take a part of.
        inputs: The tensors, or their names, that become inputs. By default, the network's inputs that are needed.
        outputs: The tensors, or their names, that become outputs. By default, the network's own.

    Example:
        >>> network = nw.INetwork()
        >>> hidden = L.relu(network.add_input("x", nw.TensorInfo((4,))), name="hidden")
        >>> _ = network.add_output("y", L.softmax(hidden))
        >>> head = nw.extract(network, inputs=["hidden"])
        >>> [layer.type_name for layer in head.layers], head.inputs.names
        (['Input', 'Softmax', 'Output'], ('hidden',))
    """
    results = _by_name(network, checked_network(network).outputs if outputs is None else outputs)
    require(results, "a piece needs at least one output")
    if inputs is None:
        needed = _region(network, {}, results.values()).inputs.values()
        inputs = [layer for layer in network.inputs if layer.output in needed]
    given = _by_name(network, inputs)
    require(len(set(given.values())) == len(given), "a tensor is listed twice in `inputs`; list it once")
    region = _region(network, {tensor: name for name, tensor in given.items()}, results.values())
    if missing := list(region.inputs)[len(given) :]:
        raise InvalidArgumentError(
            f"the piece also needs {', '.join(map(repr, missing))}; add that to `inputs`, or a tensor computed from it"
        )
    return as_piece(network, region, results)


def as_piece(network: INetwork, region: Region, results: Mapping[str, OutputSlot]) -> INetwork:
    """Make a region of `network` stand alone, with the copies of `results` as its outputs."""
    piece, outputs = region.network, editor_of(network).outputs
    piece.name = network.name
    with piece.edit():
        for layer in piece.inputs:
            layer.descriptor = layer.descriptor.with_changes(info=layer.output.info.without_elements())
        for name, tensor in results.items():
            inherit_metadata(
                [piece.add_output(name, region.copies[tensor])], [outputs[name]] if name in outputs else []
            )
        _name_derived_sizes(piece)
    return piece


def join(first: INetwork, second: INetwork, connections: Connections | None = None) -> INetwork:
    """Return a new network in which outputs of one network feed inputs of another. Neither is changed.

    The inputs and outputs that are left over stay. Where names clash, those of `second` get a number.

    Args:
        first: The network that runs first.
        second: The network that reads its results.
        connections: For an output of `first`, the input or inputs of `second` that it feeds, as in
            `{"features": "x"}`. By default all of them pair up in order.
    """
    feeds = _connected_pairs(checked_network(first), checked_network(second), connections)
    first_sizes, second_sizes = _unified_dimensions(first, second, feeds)
    joined, tail = specialized(first, first_sizes, {}), specialized(second, second_sizes, {})
    joined.metadata = second.metadata | first.metadata
    separate_variables(tail, joined)
    with joined.edit():
        copies = {tail.inputs[i.name].output: joined.outputs[o.name].source() for i, o in feeds.items()}
        for name in {output.name for output in feeds.values()}:
            joined.remove_layer(joined.outputs[name])
        editor = editor_of(joined)
        for layer in tail.layers:
            sources = [None if source is None else copies[source] for source in layer.sources]
            if layer.binding_id is None:
                copy = editor.add_copy(layer, layer.descriptor)
                for slot, source in zip(copy.inputs, sources, strict=True):
                    editor.link(slot, source)
                copies.update(zip(layer.outputs, copy.outputs, strict=True))
            elif not layer.outputs:
                joined.add_output(editor.outputs.unique(layer.name), copies[layer.source()]).metadata = layer.metadata
            elif layer.output not in copies:
                name = editor.inputs.unique(layer.name)
                descriptor = layer.descriptor.with_changes(binding_id=editor.inputs.free_id(name, None))
                copy = joined.add_layer(descriptor, name=name)
                copies[layer.output], copy.metadata = copy.output, layer.metadata
    tail.release_weights()
    return joined


def _by_name(network: INetwork, things: Tensors) -> dict[str, OutputSlot]:
    """Look up tensors, each under the name by which it was given."""
    tensors: dict[str, OutputSlot] = {}
    for thing in as_list(things):
        tensor = tensor_of(network, thing)
        name = thing if isinstance(thing, str) else thing.name
        require(tensors.setdefault(name, tensor) is tensor, f"two of the tensors are called {name!r}; rename one")
    return tensors


def _region(network: INetwork, inputs: Mapping[OutputSlot, str], results: Iterable[OutputSlot]) -> Region:
    """Copy the layers between `inputs`, each with its name, and `results`.

    Those that write a variable which the copy reads come too, or it would never change.
    """
    region = Region([*inputs, *results], inputs.__contains__, inputs)
    writers = {layer: written for layer in network.layers if (written := variables_of([layer], WriteStateDescriptor))}
    while writers:
        read = variables_of(region.network.layers, ReadStateDescriptor)
        needed = [layer for layer, written in writers.items() if written & read]
        for layer in needed:
            del writers[layer]
            for source in layer.connected_sources:
                region.copy_of(source)
            if all(slot not in region.copies or slot in inputs for slot in layer.outputs):
                region.add_layer(layer)
        if not needed:
            break
    return region


def _name_derived_sizes(piece: INetwork) -> None:
    """Give a name of its own to an input's size such as `height//2`, if no input tells the height any more."""
    sizes = [dim for info in piece.input_infos.values() for dim in info.shape if isinstance(dim, SymbolicDim)]
    told, taken = {dim.name for dim in sizes} | growing_names(piece), set(dimension_names(piece))
    names: dict[Dim, Dim] = {}
    for dim in sizes:
        if dim not in names and (untold := sorted(dims.names_in(dim) - told)):
            name = unused_name(untold[0], taken)
            taken.add(name)
            names[dim] = dims.as_dim(name)
    for layer in piece.layers:
        change_dimensions(layer, lambda dim: names.get(dim, dim))


def _connected_pairs(first: INetwork, second: INetwork, connections: Connections | None) -> dict[Layer, Layer]:
    """Find the output of `first` for each input of `second` that has one."""
    if connections is None:
        require(
            len(first.outputs) == len(second.inputs),
            f"the outputs {first.outputs.names} do not pair with the inputs {second.inputs.names}; give `connections`",
        )
        return dict(zip(second.inputs, first.outputs, strict=True))
    require(isinstance(connections, Mapping), "`connections` maps outputs of the first network to inputs of the second")
    feeds: dict[Layer, Layer] = {}
    for output, inputs in connections.items():
        for layer in (binding_of(second.inputs, each) for each in as_list(inputs)):
            require(layer not in feeds, f"{layer} is given two outputs; connect one")
            feeds[layer] = binding_of(first.outputs, output)
    return feeds


def _unified_dimensions(
    first: INetwork, second: INetwork, feeds: Mapping[Layer, Layer]
) -> tuple[dict[str, Dim], dict[str, Dim]]:
    """Work out what each network's dimensions become. Those that meet at a connection become one.

    The names of `first` prevail, and the other names of `second` are kept apart from them.
    """
    ours, theirs = sorted(dimension_names(first)), sorted(dimension_names(second))
    taken = {*ours, *theirs}
    first_sizes, second_sizes = {name: dims.as_dim(name) for name in ours}, {}
    for name in theirs:
        taken.add(apart := unused_name(name, taken) if name in ours else name)
        second_sizes[name] = dims.as_dim(apart)
    growing = {*map(dims.as_dim, growing_names(first)), *map(second_sizes.get, growing_names(second))}

    def sized(info: TensorInfo, sizes: Mapping[str, Dim]) -> TensorInfo:
        return info.with_shape(dims.substitute(dim, sizes) for dim in info.shape)

    for input, output in feeds.items():
        for axis in range(max(input.output.info.rank, 1)):
            wanted, given = sized(input.output.info, second_sizes), sized(output.source().info, first_sizes)
            require(not wanted.conflicts_with(given), f"{output} is {given}, but {input} takes {wanted}; convert it")
            # A plain name on either side takes the other side's size, in both networks. A variable's stays its own.
            pair = (*wanted.shape[axis : axis + 1], *given.shape[axis : axis + 1])
            for dim, other in (pair, pair[::-1]) if len(pair) == 2 and UNKNOWN not in pair else ():
                if dim in growing:
                    continue
                if isinstance(dim, SymbolicDim) and dim.name and dim.name not in dims.names_in(other):
                    for sizes in (first_sizes, second_sizes):
                        sizes.update({name: dims.substitute(size, {dim.name: other}) for name, size in sizes.items()})
                    break
    return first_sizes, second_sizes
