"""Joining the graphs of several signatures in one file, where variables of the same name are one."""

from collections.abc import Sequence

from netwright import layers as L
from netwright.backends.reference.evaluation import constant_value
from netwright.core import INetwork, Layer
from netwright.formats.common.conversion import Refusal
from netwright.formats.tflite.signatures import names_subgraphs
from netwright.formats.tflite.writing.graph import Graph


def agree_on_variables(networks: Sequence[INetwork]) -> None:
    """Make the first value of each shared variable one constant, however each of these private networks gets it."""
    readers: dict[str, list[Layer]] = {}
    for layer in (layer for network in networks for layer in network.layers):
        if isinstance(layer.descriptor, L.ReadStateDescriptor):
            readers.setdefault(layer.descriptor.variable, []).append(layer)
    for name, layers in readers.items():
        if len(layers) == 1:
            continue
        first, *others = (constant_value(layer.source()) or layer.source().info for layer in layers)
        if any(first != other for other in others):
            raise Refusal(
                f"its signatures share the variable {name!r}, but give it different first values; "
                "make them equal, or rename the variable in one"
            )
        for layer in layers:
            if layer.source().constant is None and (value := constant_value(layer.source())):
                layer.inputs[0].connect(layer.network.add_constant(value))


def linked(entries: Sequence[Graph]) -> list[Graph]:
    """The file's subgraphs: these first, and then those that they call, with one initializer for all."""
    initializers = [
        entry.subgraphs[entry.operators[0].options["init_subgraph_index"]]
        for entry in entries
        if entry.operators and entry.operators[0].name == "CALL_ONCE"
    ]
    subgraphs = [*entries, *(g for entry in entries for g in entry.subgraphs[1:] if g not in initializers[1:])]
    indices = {graph: index for index, graph in enumerate(subgraphs)}
    for other in initializers[1:]:
        _take_variables(initializers[0], other)
        indices[other] = indices[initializers[0]]
    for graph in subgraphs:
        for operator in graph.operators:
            for name in filter(names_subgraphs, operator.options):
                operator.options[name] = indices[graph.subgraphs[operator.options[name]]]
    return subgraphs


def _take_variables(initializer: Graph, other: Graph) -> None:
    """Both hold a VAR_HANDLE and an ASSIGN_VARIABLE for each variable."""
    known = {handle.options["shared_name"] for handle in initializer.operators[::2]}
    for handle, assignment in zip(other.operators[::2], other.operators[1::2], strict=True):
        if handle.options["shared_name"] not in known:
            initializer.operators += [handle, assignment]
