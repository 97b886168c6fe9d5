"""Joins the graphs of several signatures in one file, where variables of the same name are one, and names them."""

from collections.abc import Mapping, Sequence
from typing import Any

from netwright import layers as L
from netwright.backends.reference.evaluation import constant_value
from netwright.core import INetwork, Layer
from netwright.formats.common.conversion import Refusal
from netwright.formats.tflite.signatures import SIGNATURES, names_subgraphs
from netwright.formats.tflite.writing.encoding import Signature
from netwright.formats.tflite.writing.graph import Graph, Tensor


def agree_on_variables(networks: Sequence[INetwork]) -> None:
    """Make the first value of each shared variable one constant, or refuse signatures that differ on it."""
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


def link_subgraphs(entries: Sequence[Graph]) -> list[Graph]:
    """List the file's subgraphs, and renumber the calls to them.

    The entries come first, and then the subgraphs that they call. One initializer serves all.
    """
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
    """Add the variables that only `other` initializes. Both hold a VAR_HANDLE and an ASSIGN_VARIABLE for each."""
    known = {handle.options["shared_name"] for handle in initializer.operators[::2]}
    for handle, assignment in zip(other.operators[::2], other.operators[1::2], strict=True):
        if handle.options["shared_name"] not in known:
            initializer.operators += [handle, assignment]


def signatures_of(subgraphs: Sequence[Graph], network: INetwork) -> dict[str, Signature]:
    """Make the file's signatures, with the names that were read. A network from elsewhere gets "serving_default"."""
    usual: dict[str, Any] = {} if "tflite.version" in network.metadata else {"serving_default": {}}
    stated = [network.metadata.get(SIGNATURES, usual)]
    for key, other in network.other_signatures.items():
        own = other.metadata.get(SIGNATURES, {})
        stated.append(own if key in own else {key: next(filter(None, own.values()), {})})
    signatures = {}
    for index, (graph, own) in enumerate(zip(subgraphs, stated, strict=False)):
        for key, names in own.items():
            if names is None:
                continue
            if key in signatures:
                raise Refusal(f"two of its signatures are called {key!r}; rename the one in `other_signatures`")
            inputs, outputs = names.get("inputs", {}), names.get("outputs", {})
            signatures[key] = Signature(index, _named(graph.inputs, inputs), _named(graph.outputs, outputs))
    return signatures


def _named(tensors: Sequence[Tensor], stated: Mapping[str, str]) -> dict[str, Tensor]:
    """Map a signature's names to tensors. A tensor that the signature lacks, as after an edit, goes by its own name."""
    by_name = {tensor.name: tensor for tensor in tensors}
    kept = {alias: by_name[name] for alias, name in stated.items() if name in by_name}
    return kept | {name: tensor for name, tensor in by_name.items() if tensor not in kept.values() and name not in kept}
