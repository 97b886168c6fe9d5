"""Reads a `.nw` file. It runs no code from the file: layer types are looked up by name."""

import json
from collections.abc import Mapping
from typing import Any

from cattrs.errors import ForbiddenExtraKeysError

from netwright.core import (
    BaseDescriptor,
    ConstTensor,
    FileError,
    INetwork,
    NetwrightError,
    OutputSlot,
    Provenance,
    ValidationError,
    layer_types,
    require,
)
from netwright.core.files import ModelFile
from netwright.core.graph.fields import held
from netwright.core.graph.validation import all_faults
from netwright.core.limits import check_count, nested
from netwright.core.origin import originating_from
from netwright.core.progress import counted
from netwright.layers import StandInDescriptor
from netwright.strategies.serialization import container
from netwright.strategies.serialization.codec import decode_info, decode_metadata, decode_parameters

_MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


def read_nw(path: ModelFile) -> INetwork:
    """Read and validate a network, with its other signatures. Whatever is wrong with the file raises `FileError`."""
    try:
        record, tensors = container.read(path)
        reader = _Reader(path, tensors)
        network = reader.network(record)
        _drop_absent_signatures(network.metadata)
        network.other_signatures = {
            key: reader.network(each) for key, each in record.get("other_signatures", {}).items()
        }
        if faults := [fault for each in (network, *network.other_signatures.values()) for fault in all_faults(each)]:
            raise ValidationError(faults)
        return network
    except FileError:
        raise
    except NetwrightError as error:
        raise FileError(f"{path}: {error}") from error
    except _MALFORMED as error:
        raise FileError(
            f"{path}: the graph is malformed ({error!r:.200}); restore the file or save it again"
        ) from error


def _drop_absent_signatures(metadata: dict[str, Any]) -> None:
    """Migrate from version 1, which also listed the signatures of the TFLite subgraphs that it did not hold."""
    if isinstance(stated := metadata.get("tflite.signatures"), dict):
        for key in [key for key, names in stated.items() if isinstance(names, dict) and names.get("subgraph")]:
            del stated[key]


class _Reader:
    """Builds networks from the records of one file."""

    def __init__(self, path: ModelFile, tensors: Mapping[str, ConstTensor]) -> None:
        self._path, self._tensors = path, tensors

    def network(self, record: Mapping[str, Any]) -> INetwork:
        check_count(len(record["layers"]))
        require(isinstance(record["name"], str), "a network's name is not text; restore the file or save it again")
        network = INetwork(record["name"])
        network.metadata = decode_metadata(record["metadata"])
        slots: dict[str | None, OutputSlot | None] = {None: None}
        for index, entry in enumerate(counted(record["layers"], "layers")):
            sources = [slots[name] for name in entry.get("inputs", ())]
            with originating_from(f"{self._path.name}, layer {index}"):
                layer = network.add_layer(self._checked(self._descriptor(entry), entry), sources, entry["name"])
            layer.provenance = Provenance(**entry["provenance"]) if "provenance" in entry else None
            layer.metadata = decode_metadata(entry.get("metadata", {}))
            for slot, output in zip(layer.outputs, entry.get("outputs", ()), strict=True):
                slot.name = output["name"]
                slots[slot.name] = slot
        return network

    @staticmethod
    def _checked(descriptor: BaseDescriptor, entry: Mapping[str, Any]) -> BaseDescriptor:
        """Refuse a layer whose outputs and bodies the file does not spell out, since each costs memory to make."""
        if len(descriptor.output_names()) != len(entry.get("outputs", ())):
            raise ValueError(f"{entry['name']!r} does not list each of its outputs")
        bodies = [body for _, body in held(descriptor, INetwork)]
        if len(set(bodies)) < len(bodies):
            raise ValueError(f"{entry['name']!r} uses one body twice")
        return descriptor

    @nested()
    def _body(self, record: Mapping[str, Any]) -> INetwork:
        return self.network(record)

    def _descriptor(self, entry: Mapping[str, Any]) -> BaseDescriptor:
        """Decode a layer's descriptor. A type that is not registered becomes a StandIn, which saves without loss."""
        tensors = [self._tensors[key] for key in entry.get("tensors", ())]
        networks = list(map(self._body, entry.get("networks", ())))
        parameters, kind = entry.get("parameters", {}), layer_types().get(entry["type"])
        if kind is None:
            return StandInDescriptor(
                operator=entry["type"],
                outputs=tuple(map(decode_info, entry.get("outputs", ()))),
                source_format=".nw",
                parameters=json.dumps(parameters),
                tensors=tuple(tensors),
                networks=tuple(networks),
            )
        try:
            return decode_parameters(parameters, kind, tensors, networks)
        except (ForbiddenExtraKeysError, *_MALFORMED) as error:
            raise FileError(
                f"{self._path}: the parameters of {entry['type']} {entry['name']!r} do not fit that type as it is "
                f"defined here ({type(error).__name__}: {error}); upgrade Netwright, or the plug-in that defines it"
            ) from error
