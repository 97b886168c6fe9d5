"""Checks the connections among the layers of an `.armnn` file, and puts the layers in order."""

from typing import TypeAlias

import networkx as nx

from netwright.core import require
from netwright.core.files import ModelFile
from netwright.formats.armnn.reading.decoding import Record

Port: TypeAlias = tuple[int, int]
"""A tensor: the index of its layer, and its output slot there."""

BIAS_SLOT = 2
_WEIGHTED = ("Convolution2d", "Convolution3d", "DepthwiseConvolution2d", "FullyConnected")


class Entry:
    """One layer of the file: its table, its kind, the tensors that it reads and the types of its outputs."""

    def __init__(self, record: Record) -> None:
        self.record = record
        self.kind = record.table.removesuffix("Layer")
        base = record.base.base if self.kind in ("Input", "Output") else record.base
        self.index: int = base.index
        self.name: str = base.layerName
        self.label = f"{self.kind} layer {repr(self.name) if self.name else self.index}"
        inputs, outputs = self._by_index(base.inputSlots), self._by_index(base.outputSlots)
        self.sources: list[Port] = [slot.connection for slot in inputs]
        self.overrides: list[Record | None] = [
            slot.overriddenTensorInfo if slot.isOverridden else None for slot in inputs
        ]
        self.infos: list[Record] = [slot.tensorInfo for slot in outputs]

    @property
    def binding_id(self) -> int:
        """The binding id of an Input or Output layer."""
        return int(self.record.base.layerBindingId)

    def _by_index(self, slots: list[Record]) -> list[Record]:
        numbers = sorted(slot.index for slot in slots)
        require(numbers == list(range(len(slots))), f"{self.label} numbers its slots {numbers}")
        return sorted(slots, key=lambda slot: slot.index)


class Source:
    """The file that is being read: its layers in order, and its inputs and outputs."""

    def __init__(self, path: ModelFile, root: Record) -> None:
        self.path = path
        versions = root.featureVersions if root.has("featureVersions") else None
        self.has_old_depthwise_weights = not (versions and versions.weightsLayoutScheme)
        self.entries = _in_order([Entry(each.layer) for each in root.layers])
        """By index, each after those that it reads from."""
        by_binding_id = bool(versions and versions.bindingIdsScheme)
        self.inputs = self._bound("Input", root.inputIds.tolist(), by_binding_id)
        self.outputs = self._bound("Output", root.outputIds.tolist(), by_binding_id)
        require(self.outputs, "it has no outputs, so it is empty or not an Arm NN model")
        weighted = (entry for entry in self.entries.values() if entry.kind in _WEIGHTED)
        self.biases = {port for entry in weighted for port in entry.sources[BIAS_SLOT:]}

    def declared(self, port: Port) -> Record:
        """Return the type that the file states for a tensor."""
        index, slot = port
        return self.entries[index].infos[slot]

    def _bound(self, kind: str, ids: list[int], by_binding_id: bool) -> list[Entry]:
        """Sort the listed Input or Output layers by binding id.

        The order of `ids` is only that of a graph traversal.
        """
        layers = [entry for entry in self.entries.values() if entry.kind == kind]
        keys = [entry.binding_id if by_binding_id else entry.index for entry in layers]
        missing = sorted(set(ids) - set(keys))
        require(not missing, f"it lists the {kind.lower()} ids {missing}, which no {kind} layer has")
        listed = (entry for entry, key in zip(layers, keys, strict=True) if key in ids)
        return sorted(listed, key=lambda entry: entry.binding_id)


def _in_order(entries: list[Entry]) -> dict[int, Entry]:
    by_index = {entry.index: entry for entry in entries}
    require(len(by_index) == len(entries), "several layers have the same index")
    graph: nx.DiGraph[int] = nx.DiGraph()
    graph.add_nodes_from(by_index)
    for entry in entries:
        for index, slot in entry.sources:
            require(
                index in by_index and slot < len(by_index[index].infos),
                f"{entry.label} reads output {slot} of layer {index}, which does not exist",
            )
            graph.add_edge(index, entry.index)
    try:
        return {index: by_index[index] for index in nx.lexicographical_topological_sort(graph)}
    except nx.NetworkXUnfeasible:
        raise ValueError(f"{by_index[nx.find_cycle(graph)[0][0]].label} lies on a cycle") from None
