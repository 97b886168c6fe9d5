"""Prints a network as text: one line for each layer, the same for the same network."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum
from typing import TYPE_CHECKING, Any

import attrs

from netwright.core.graph.boundary import InputDescriptor, OutputDescriptor
from netwright.core.graph.descriptor import BaseDescriptor
from netwright.core.graph.inference import settled
from netwright.core.graph.layer import Layer

if TYPE_CHECKING:
    from netwright.core.graph.network import INetwork


def listing(network: INetwork) -> str:
    """The text of `str(network)`."""
    return "\n".join([f"network {_name(network.name)}".rstrip(), *_lines(network, "  ")])


def format_parameters(layer: Layer) -> list[str]:
    """Format `name=value` for each parameter that is not at its default."""
    descriptor, bodies = layer.descriptor, layer.bodies
    return [
        f"{field.name}={format_value(value)}"
        for field in attrs.fields(type(descriptor))
        if field.repr and field.name not in bodies
        if (value := getattr(descriptor, field.name)) != _default(field, descriptor)
    ]


def _default(field: attrs.Attribute[Any], descriptor: BaseDescriptor) -> object:
    default: Any = field.default
    if isinstance(default, attrs.Factory):  # type: ignore[arg-type]
        return default.factory(descriptor) if default.takes_self else default.factory()
    return default


def _lines(network: INetwork, indent: str) -> Iterator[str]:
    for layer in network._editor.order()[0]:
        yield indent + _line(layer)
        for field, body in layer.bodies.items():
            yield f"{indent}  {field}:"
            yield from _lines(body, indent + "    ")


def _line(layer: Layer) -> str:
    inferred = settled(layer)
    types = ", ".join(map(str, inferred.infos or ())) if inferred.sound else "invalid"
    sources = [_name(source.name) if source is not None else "_" for source in layer.sources]
    if isinstance(layer.descriptor, OutputDescriptor):
        return f"output {_name(layer.name)} = {sources[0]}"
    results = ", ".join(_name(slot.name) for slot in layer.outputs)
    default_names = [layer.name] if len(layer.outputs) == 1 else [f"{layer.name}:{s.index}" for s in layer.outputs]
    label = "" if [slot.name for slot in layer.outputs] == default_names else f"  (layer {_name(layer.name)})"
    if isinstance(layer.descriptor, InputDescriptor):
        return f"input {results}: {types}{label}"
    if not layer.computes:
        elements = layer.output.info.elements
        shown = f"({', '.join(map(format_value, elements))})" if elements and len(elements) <= 4 else ""
        return f"{results} = Constant{shown}: {types}{label}"
    while sources and sources[-1] == "_" and layer.inputs[len(sources) - 1].is_optional:
        sources.pop()
    return f"{results} = {layer.type_name}({', '.join(sources + format_parameters(layer))}): {types}{label}"


def _name(name: str) -> str:
    plain = name != "_" and name.isprintable() and not set(name) & set(" ,()='\"")
    return name if plain else repr(name)


def format_value(value: object) -> str:
    """Format a parameter briefly: floats to seven digits, and options without quotes."""
    if isinstance(value, tuple):
        return f"({', '.join(map(format_value, value))})"
    if isinstance(value, float):
        return f"{value:.7g}"
    return repr(value) if isinstance(value, str) and not isinstance(value, Enum) else str(value)
