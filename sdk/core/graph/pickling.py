"""Pickles a network as a flat list, since pickle would follow its connections by recursion and run out of stack."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, NamedTuple

from netwright.core.errors import NotFoundError
from netwright.core.graph.descriptor import BaseDescriptor, _register, layer_types
from netwright.core.graph.inference import Inferred
from netwright.core.graph.layer import Layer, Provenance

if TYPE_CHECKING:
    from netwright.core.graph.network import INetwork

PLUGIN_MODULE_PREFIX = "_netwright_plugin_"
"""Of the modules that plug-in files become. Another process cannot import them by name."""


class LayerRecord(NamedTuple):
    """One layer of a pickled network, with its connections as positions in the list."""

    descriptor: Any
    name: tuple[str, bool]
    """With whether the user chose it."""
    tensor_names: list[tuple[str, bool]]
    sources: list[tuple[int, int] | None]
    """The position of a record, and of its output."""
    origin: str
    provenance: Provenance | None
    metadata: dict[str, Any]
    inferred: Inferred


def records_of(network: INetwork) -> list[LayerRecord]:
    """List a network's layers for pickling. The oldest come first, since their order follows from their ages."""
    layers = sorted(network._graph, key=lambda layer: layer.guid)
    positions = {layer: position for position, layer in enumerate(layers)}
    return [
        LayerRecord(
            _portable(layer.descriptor),
            (layer._name, layer.is_named),
            [(slot._name, slot.is_named) for slot in layer.outputs],
            [None if source is None else (positions[source.layer], source.index) for source in layer.sources],
            layer.origin,
            layer.provenance,
            layer.metadata,
            layer._inferred,
        )
        for layer in layers
    ]


def restore_layers(network: INetwork, records: list[LayerRecord]) -> None:
    """Add pickled layers to an empty network. Nothing is checked, so an invalid one comes back with the same faults."""
    layers = [Layer(network, each.descriptor, len(each.sources), each.origin) for each in records]
    for layer, record in zip(layers, records, strict=True):
        (layer._name, layer.is_named), layer.provenance = record.name, record.provenance
        layer.metadata = record.metadata
        for output, name in zip(layer.outputs, record.tensor_names, strict=True):
            output._name, output.is_named = name
        for body in layer.bodies.values():
            body.owner = layer
        network._editor._attach(layer)
    for layer, record in zip(layers, records, strict=True):
        for slot, source in zip(layer.inputs, record.sources, strict=True):
            network._graph.set_source(slot, source and layers[source[0]].outputs[source[1]])
        layer._inferred = record.inferred


def _portable(descriptor: BaseDescriptor) -> object:
    is_stock = type(descriptor).__module__.startswith("netwright.")
    return descriptor if is_stock or not descriptor.is_registered else _CustomDescriptor(descriptor)


class _CustomDescriptor:
    """Pickles a user's descriptor so that it comes back as the class that is registered under its type's name there.

    Backends and rules match by class, so an equal class of another identity would not do.
    """

    def __init__(self, descriptor: BaseDescriptor) -> None:
        self._descriptor = descriptor

    def __reduce__(self) -> tuple[Any, ...]:
        cls = type(self._descriptor)
        from_file = cls.__module__.startswith(PLUGIN_MODULE_PREFIX)
        definition = str(sys.modules[cls.__module__].__file__) if from_file else cls
        return _custom_descriptor, (cls.type_name, definition, vars(self._descriptor))


def _custom_descriptor(type_name: str, definition: type[BaseDescriptor] | str, fields: dict[str, Any]) -> object:
    if not isinstance(definition, str):
        # cloudpickle rebuilds a notebook's class without running its decorator.
        if getattr(layer_types().get(type_name), "__qualname__", None) != definition.__qualname__:
            _register(type_name, definition)
    elif type_name not in layer_types():
        raise NotFoundError(
            f"the pickled network has layers of the type {type_name!r}, which is not defined in this process; "
            f"call nw.load_plugins({definition!r}) first"
        )
    descriptor = object.__new__(layer_types()[type_name])
    vars(descriptor).update(fields)
    return descriptor
