"""Reads each entry point of a TFLite file as a network."""

from collections.abc import Callable
from contextlib import nullcontext, suppress

from netwright.core import FileError, INetwork, UnsupportedError
from netwright.core.files import ModelFile
from netwright.core.limits import counted_apart
from netwright.formats.common.input_shapes import Shapes
from netwright.formats.tflite.annotations import debug_entry, file_metadata
from netwright.formats.tflite.attachments import read_attachments
from netwright.formats.tflite.memory_plans import PLAN
from netwright.formats.tflite.reading.graph import GraphReader
from netwright.formats.tflite.reading.inputs import Inputs, input_types, named_inputs
from netwright.formats.tflite.reading.source import Source
from netwright.formats.tflite.signatures import SIGNATURES, EntryPoint, borrowed_initializers, entry_points
from netwright.formats.tflite.tensors import given_info_of
from netwright.layers.control.stand_in import count_stand_ins


def read_tflite(path: ModelFile, shapes: Shapes | None = None, signature: str | None = None) -> INetwork:
    """Read the network of that signature, or else that of the first subgraph with the others in `other_signatures`.

    An operator or a variant that layers cannot express becomes a StandIn. A size that the file lets vary
    gets a name, unless the operators hold only for the stored shapes.
    """
    source = Source(path)
    entries = entry_points(source.file)
    first, *others = [entry for entry in entries if signature in entry.signatures] or entries
    with source.reading("the graph"):
        source.check_calls([entry.subgraph for entry in (first, *others)])
    if not others and not source.file.subgraph(first.subgraph).outputs:
        raise FileError(f"{path}: the graph has no outputs, so there is nothing to compute; export one with outputs")
    network = _read_entry_point(source, first, shapes or {})
    network.metadata = file_metadata(source.file, source.layer_metadata) | read_attachments(path) | network.metadata
    for entry in others:
        name = next(iter(entry.signatures))
        try:
            network.other_signatures[name] = _read_entry_point(source, entry, {}, name)
        except (FileError, UnsupportedError) as error:
            raise type(error)(f"{error}. That is in the signature {name!r}; `signature=` loads one alone") from error
    return network


def _read_entry_point(source: Source, entry: EntryPoint, shapes: Shapes, other: str | None = None) -> INetwork:
    """Read one entry point as a network. `other` is the name of one that is not the first."""
    graph = source.file.subgraph(entry.subgraph)

    def read(inputs: Inputs) -> INetwork:
        # The other signatures all count against the limits together.
        with source.reading("the graph"), counted_apart() if other is None else nullcontext():
            scope = GraphReader(source, INetwork(graph.name), variable_prefix="" if other is None else f"{other}/")
            for index in borrowed_initializers(source.file, entry.subgraph):
                scope.inline(index, [], initializing=True)
            return scope.read_network(graph, inputs)

    with source.reading("the graph"):
        (named, pinned), stored = input_types(graph, shapes), list(map(given_info_of, graph.inputs))
    try:
        network = _best_reading(read, named, pinned, stored)
    except FileError as error:
        inputs = named_inputs(graph).items()
        if name := next((name for name, each in inputs if not each.has_rank and name not in shapes), None):
            remedy = f"the file states no rank for the input {name!r}, so give it with `shapes={{{name!r}: (...)}}`"
            raise FileError(f"{str(error).rpartition('; ')[0]}; {remedy}") from error
        raise
    network.metadata |= source.layer_metadata.find(graph.index, "", "network") | debug_entry(graph.debug_index)
    tensors = [*graph.inputs, *(tensor for operator in graph.operators for tensor in operator.outputs)]
    if plan := {tensor.name: tensor.offset for tensor in tensors if tensor.offset >= 0}:
        network.metadata[PLAN] = plan
    if entry.signatures:
        network.metadata[SIGNATURES] = entry.signatures
    return network


def _best_reading(read: Callable[[Inputs], INetwork], named: Inputs, pinned: Inputs, stored: Inputs) -> INetwork:
    """Read with named sizes, unless that fails or leaves more StandIns than the stored sizes do.

    If the caller's shapes do not fit, the file's own are used, and it is for `load` to say so.
    """
    try:
        network = read(named)
    except FileError:
        if named != pinned:
            return _best_reading(read, pinned, pinned, stored)
        if [info.rank for info in named] != [info.rank for info in stored] or named == stored:
            raise
        return read(stored)
    if named != pinned and count_stand_ins(network):
        with suppress(FileError):
            return min(network, read(pinned), key=count_stand_ins)
    return network
