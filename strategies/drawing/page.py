"""Writes a picture as an HTML page that needs no other file."""

import json
from collections.abc import Iterable, Iterator
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

import attrs
import numpy as np

from netwright.core import ConstTensor, Layer, OutputSlot
from netwright.core.graph.inference import settled
from netwright.core.graph.listing import format_value
from netwright.layers import StandInDescriptor
from netwright.strategies.drawing.colors import names_text
from netwright.strategies.drawing.picture import Node, Picture, printable, type_of, values_text
from netwright.strategies.drawing.svg import as_svg

_FIRST_VALUES = 8
_MOST_BYTES_READ = 64 * 2**20
_LONGEST_VALUE = 2000

Row = tuple[str, str] | tuple[str, str, Layer]
"""A name, its value, and perhaps a layer to link to."""


def as_page(picture: Picture) -> str:
    """Fill page.html with the SVG, the scripts and the details of each layer."""
    numbers = {node.layer: number for node, number in picture.numbers.items()}
    data = {
        "legend": [[printable(swatch.label), swatch.color] for swatch in picture.legend],
        "sideBySide": len(picture.graphs) > 1,
        "nodes": [_record(node, numbers) for node in picture.numbers],
    }
    folder = files("netwright.strategies.drawing")
    return Template((folder / "page.html").read_text(encoding="utf-8")).substitute(
        title=escape(printable(picture.title)),
        legend_title=escape(picture.legend_title),
        picture=as_svg(picture, with_legend=False),
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),  # or a name could end the script
        script="".join((folder / name).read_text(encoding="utf-8") for name in ("folding.js", "page.js")),
    )


def _record(node: Node, numbers: dict[Layer, int]) -> dict[str, Any]:
    """Gather what page.js needs for one box: the words that a search finds, and the details that a click shows."""
    layer = node.layer
    sections: dict[str, Iterable[Row]] = {
        "Faults": (("fault", cause) for cause in settled(layer).causes),
        "Findings": node.mark.facts,
        "Parameters": _parameters(layer),
        "Inputs": (
            (slot.name, _tensor(source), source.layer) for slot in layer.inputs if (source := slot.source) is not None
        ),
        "Outputs": _outputs(layer),
        "Scope": [("scope", printable(layer.scope))] if layer.scope else [],
        "Made by": [(made.rule, names_text(made.layers))] if (made := layer.provenance) else [],
    }
    listed = {
        title: [[printable(row[0]), _lines(row[1]), numbers.get(row[2]) if len(row) == 3 else None] for row in rows]
        for title, rows in sections.items()
    }
    tensors = (slot.name for slot in layer.connected_sources if slot.layer not in numbers)  # constants without a box
    outputs = (slot.name for slot in layer.outputs)
    words = [layer.path, layer.scope, layer.type_name, node.title, node.mark.note, *outputs, *tensors]
    return {
        "name": printable(layer.path),
        "type": printable(layer.type_name),
        "words": "\n".join(map(printable, dict.fromkeys(words))),
        "sections": {title: rows for title, rows in listed.items() if rows},
    }


def _lines(text: str) -> str:
    return "\n".join(printable(line, _LONGEST_VALUE) for line in text.split("\n"))


def _parameters(layer: Layer) -> Iterator[Row]:
    descriptor = layer.descriptor
    for field in attrs.fields(type(descriptor)):
        if field.repr and field.name not in layer.bodies:
            yield field.name, format_value(getattr(descriptor, field.name))
    if isinstance(descriptor, StandInDescriptor):
        yield "parameters", descriptor.parameters


def _outputs(layer: Layer) -> Iterator[Row]:
    for name, slot in zip(layer.descriptor.output_names(), layer.outputs, strict=True):
        yield name, _tensor(slot)
        for reader in dict.fromkeys(each.layer for each in slot.consumers):
            yield "read by", printable(reader.name), reader


def _tensor(slot: OutputSlot) -> str:
    tensor = slot.const_tensor
    return "\n".join(
        [printable(slot.name), printable(type_of(slot, in_full=True)), *(_weights(tensor) if tensor else ())]
    )


def _weights(tensor: ConstTensor) -> Iterator[str]:
    """Describe a constant by its size, first values and range, as stored. A very large one stays unread."""
    yield f"{tensor.info.nbytes:,} bytes"
    if not 0 < tensor.info.nbytes <= _MOST_BYTES_READ:
        return
    array = tensor.array
    if array.size <= _FIRST_VALUES:
        yield values_text(array.ravel().tolist())
        return
    yield f"{values_text(array.flat[:_FIRST_VALUES].tolist())}, …"
    with np.errstate(all="ignore"):
        yield f"from {values_text([array.min().item()])} to {values_text([array.max().item()])}"
