"""Reading a TFLite file."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from netwright.core import DimLike, FileError, INetwork, TensorInfo, require
from netwright.core.limits import counted_apart
from netwright.formats.tflite.attachments import read_attachments
from netwright.formats.tflite.schema import File, Subgraph
from netwright.formats.tflite.scope import Scope
from netwright.formats.tflite.source import Source
from netwright.formats.tflite.tensors import info_of

__all__ = ["read_tflite"]

FOREIGN_METADATA = "netwright.metadata"
"""The entry in which the writer keeps, as a JSON object, the metadata that the format has no field for."""


def read_tflite(path: Path) -> INetwork:
    """The network of a TFLite file's first subgraph, with the file's names.

    An operator or a variant that layers cannot express becomes a StandIn. A size that the file lets vary
    gets a name, unless the operators hold only for the stored shapes.
    """
    source = Source(path)
    graph = source.file.subgraph(0)
    with source.blaming("the graph"):
        require(graph.outputs, "it has no outputs")
        source.check_calls()
        stored, named = list(map(info_of, graph.inputs)), _with_named_sizes(graph)

        def read(inputs: list[TensorInfo]) -> INetwork:
            with source.blaming("the graph"), counted_apart():
                return Scope(source, INetwork(graph.name)).read_network(graph, inputs)

        try:
            network = read(named)
        except FileError:
            if named == stored:
                raise
            network = read(stored)
        else:
            if named != stored and _stand_ins(network):
                with suppress(FileError):
                    network = min(network, read(stored), key=_stand_ins)
    network.metadata.update(_metadata(source.file) | read_attachments(path))
    return network


def _with_named_sizes(graph: Subgraph) -> list[TensorInfo]:
    """Nothing in a file ties one input's size to another's, so each has a name of its own."""
    infos = []
    for index, tensor in enumerate(graph.inputs):
        info, suffix = info_of(tensor), f"_{index}" if index else ""
        names = [f"axis{axis}{suffix}" if axis else f"batch{suffix}" for axis in range(len(tensor.signature))]
        shape: list[DimLike] = [name if size < 0 else size for name, size in zip(names, tensor.signature, strict=True)]
        infos.append(info.with_shape(shape) if info.is_declared and min(tensor.signature, default=0) < 0 else info)
    return infos


def _stand_ins(network: INetwork) -> int:
    return sum((layer.type_name == "StandIn") + sum(map(_stand_ins, layer.bodies.values())) for layer in network.layers)


def _metadata(file: File) -> dict[str, Any]:
    stated = {"version": file.version, "description": file.description, "signatures": file.signatures}
    buffers = {f"tflite.metadata.{name}": content for name, content in file.metadata.items()}
    metadata: dict[str, Any] = {}
    with suppress(KeyError, ValueError, TypeError):  # an entry of another form stays as bytes
        metadata = {**json.loads(file.metadata[FOREIGN_METADATA])}
        del buffers[f"tflite.metadata.{FOREIGN_METADATA}"]
    return metadata | {f"tflite.{key}": value for key, value in stated.items() if value} | buffers
