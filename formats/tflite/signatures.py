"""Finds the entry points of a file: the subgraphs that are run from outside, each of which becomes a network."""

import re
from collections.abc import Iterator
from typing import Any

import attrs

from netwright.formats.tflite.schema import File, Operator

SIGNATURES = "tflite.signatures"
"""The key in a network's metadata for its `EntryPoint.signatures`."""


@attrs.frozen
class EntryPoint:
    """A subgraph that is run from outside, with the signatures that name it."""

    subgraph: int
    signatures: dict[str, Any]
    """By key, the names that each gives to the inputs and outputs. A name that only Netwright gives has None."""


def entry_points(file: File) -> list[EntryPoint]:
    """List the first subgraph, those with a signature, and those that no operator calls."""
    found: dict[int, dict[str, Any]] = {0: {}}
    for key, (index, names) in file.signatures.items():
        found.setdefault(index, {})[key] = names
    called = {index for graph in file.subgraphs for operator in graph.operators for index in subgraphs_of(operator)}
    for index, graph in enumerate(file.subgraphs):
        if index not in called and (graph.operators or graph.outputs):
            found.setdefault(index, {})
    taken = set(file.signatures)
    for index, signatures in found.items():
        if not signatures and len(found) > 1:
            name = file.subgraphs[index].name or f"subgraph{index}"
            while name in taken:
                name += f"#{index}"
            signatures[name] = None
            taken.add(name)
    return [EntryPoint(index, signatures) for index, signatures in found.items()]


def names_subgraphs(option: str) -> bool:
    """Whether the option of that name holds indices of subgraphs."""
    return bool(re.search("subgraph|computation", option))


def subgraphs_of(operator: Operator) -> Iterator[int]:
    """Yield the index of each subgraph that an operator calls."""
    for name, value in operator.options.items():
        if names_subgraphs(name):
            yield from value if isinstance(value, list) else [value]


def borrowed_initializers(file: File, index: int) -> list[int]:
    """List the subgraphs that initialize resources, for an entry point that uses some but leaves that to the others."""
    reached, pending, names = {index}, [index], set()
    while pending:
        for operator in file.subgraph(pending.pop()).operators:
            names.add(operator.name)
            pending += (called := set(subgraphs_of(operator)) - reached)
            reached |= called
    if "CALL_ONCE" in names or names.isdisjoint({"VAR_HANDLE", "HASHTABLE"}):
        return []
    calls = (operator for graph in file.subgraphs for operator in graph.operators if operator.name == "CALL_ONCE")
    return sorted({called for operator in calls for called in subgraphs_of(operator)})
