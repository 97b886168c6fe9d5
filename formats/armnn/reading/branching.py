"""Works out which layers run under which condition, where a file has Switch and Merge layers.

As in TensorFlow, a Switch passes its data to output 0 if its predicate is false and to output 1 if it is true.
A Merge passes on whichever input has a value.
"""

from typing import TypeAlias

from netwright.formats.armnn.reading.source import Entry, Port, Source
from netwright.formats.armnn.reading.tensors import shape_of

Conditions: TypeAlias = frozenset[tuple[Port, bool]]
"""Predicates, each with the value that it must have."""


class Branching:
    """Follows the predicates from each Switch to the Merge that ends its branches."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._conditions: dict[int, Conditions] = {}
        self.merges: dict[int, tuple[Port, dict[bool, Port]]] = {}
        """For each Merge, its predicate and what it gives for either value."""
        self.is_paired = all(map(self._follow, source.entries.values()))
        """Whether every Merge joins the two sides of one predicate, and no output is left on one side."""

    def conditions(self, entry: Entry) -> Conditions:
        """Return what must hold for a layer to run."""
        return self._conditions[entry.index] if self.is_paired else frozenset()

    def region(self, result: Port, assumed: Conditions) -> tuple[list[Entry], list[Port]]:
        """Return the layers behind `result` that need more than `assumed`, and the computed tensors that they take."""
        inside, taken, pending = set(), set(), [result]
        while pending:
            port = pending.pop()
            entry = self._source.entries[port[0]]
            if self.conditions(entry) <= assumed:
                taken |= set() if entry.kind == "Constant" else {port}
            elif entry.index not in inside:
                inside.add(entry.index)
                pending += [*entry.sources, *self.merges.get(entry.index, ())[:1]]
        return [entry for entry in self._source.entries.values() if entry.index in inside], sorted(taken)

    def _follow(self, entry: Entry) -> bool:
        """Record the conditions of a layer, and return whether the branches can still be paired."""
        given = [self._of_tensor(port) for port in entry.sources]
        conditions: Conditions = frozenset().union(*given)
        if entry.kind == "Merge":
            sides = {predicate for predicate, value in conditions if (predicate, not value) in conditions}
            if len(given) != 2 or len(sides) != 1:
                return False
            (predicate,) = sides
            ports = {(predicate, True) in each: port for each, port in zip(given, entry.sources, strict=True)}
            self.merges[entry.index] = predicate, ports
            conditions -= {(predicate, False), (predicate, True)}
        self._conditions[entry.index] = conditions
        if entry.kind == "Switch" and not self._has_one_predicate(entry):
            return False
        is_possible = len({predicate for predicate, _ in conditions}) == len(conditions)
        return is_possible and not (entry.kind == "Output" and conditions)

    def _has_one_predicate(self, switch: Entry) -> bool:
        return len(switch.sources) == 2 and set(shape_of(self._source.declared(switch.sources[1])) or ()) <= {1}

    def _of_tensor(self, port: Port) -> Conditions:
        entry = self._source.entries[port[0]]
        own = {(entry.sources[1], bool(port[1]))} if entry.kind == "Switch" else set()
        return self._conditions[entry.index] | own
