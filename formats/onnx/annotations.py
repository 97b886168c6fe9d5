"""Keeps what ONNX has no field for as JSON in one metadata entry: quantization, state, and data other than text."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import attrs
import numpy as np

from netwright import layers as L
from netwright.core import (
    ConstTensor,
    INetwork,
    InputDescriptor,
    NetwrightError,
    OutputSlot,
    Quantization,
    TensorInfo,
    dims,
)
from netwright.formats.onnx.metadata import GRAPH, JSON_ENTRY, from_json, split_texts, to_json
from netwright.formats.onnx.tensors import with_quantization
from netwright.strategies.editing.states import CarriedState, io_to_state

MODEL_FIELDS = ("ir_version", "producer_name", "producer_version", "domain", "model_version", "doc_string")
"""The fields of a model that are metadata here, each after "onnx."."""
OPSETS = "onnx.opset_import"


def metadata_props(network: INetwork, carried: Sequence[CarriedState], renamed: Mapping[str, str]) -> dict[str, str]:
    """Build a model's `metadata_props` from a network.

    `renamed` has the own name of each output that is written under another.
    """
    fields = {OPSETS, GRAPH, *(f"onnx.{field}" for field in MODEL_FIELDS)}
    props, others = split_texts({key: value for key, value in network.metadata.items() if key not in fields})
    parts = {
        "inputs": _quantizations(network.input_infos),
        "outputs": _quantizations(network.output_infos),
        "metadata": others,
        "state": [_state_entry(each) for each in carried],
        "renamed": renamed,
        "optional": list(network.input_defaults),  # so that they are not taken for a list of the weights
    }
    return props | ({JSON_ENTRY: to_json(parts)} if any(parts.values()) else {})


def restore_annotations(network: INetwork) -> None:
    """Apply what `metadata_props` recorded to the network that was read.

    Another tool may have edited the graph since, so what no longer fits is passed over.
    """
    text = network.metadata.get(JSON_ENTRY, "")
    if not isinstance(text, str) or not text.startswith('{"inputs": '):
        return
    del network.metadata[JSON_ENTRY]
    parts = from_json(text)
    network.metadata.update(parts["metadata"])
    _restore_quantization(network, parts)
    for entry in parts.get("state", ()):
        with suppress(NetwrightError, ValueError):
            io_to_state(network, [_carried(network, entry)])
    for name, original in parts.get("renamed", {}).items():
        with suppress(NetwrightError):
            network.outputs[name].name = original


def _state_entry(state: CarriedState) -> dict[str, Any]:
    growth = {"growing_axis": state.growing_axis, "first_length": dims.to_tree(state.first_length)}
    return {
        "variable": state.variable,
        "input": state.input,
        "output": state.output,
        "initial": state.initial.array.tolist(),
        **({} if state.growing_axis is None else growth),
    }


def _carried(network: INetwork, entry: dict[str, Any]) -> CarriedState:
    info = network.inputs[entry["input"]].output.info
    initial = ConstTensor(np.array(entry["initial"], info.data_type.numpy))
    growth = entry.get("growing_axis"), dims.from_tree(entry.get("first_length", 0))
    return CarriedState(entry["variable"], entry["input"], entry["output"], info, initial, *growth)


def _restore_quantization(network: INetwork, parts: Mapping[str, Any]) -> None:
    """Make the inputs and outputs, which the file has as plain integers, quantized again."""
    for layer in network.outputs:
        if quantization := _stated(parts["outputs"], layer.name, plain := layer.source()):
            layer.inputs[0].connect(with_quantization(plain, quantization))
            if not plain.is_used and plain.layer not in network.inputs and len(plain.layer.outputs) == 1:
                name = plain.name
                network.remove_layer(plain.layer)
                layer.source().name = name
    for layer in network.inputs:
        if quantization := _stated(parts["inputs"], layer.name, layer.output):
            _quantize_input(layer.output, quantization)


def _quantize_input(input: OutputSlot, quantization: Quantization) -> None:
    """Give an input its quantization. Readers that did not attach the same one still get plain integers."""
    network, readers, layer = input.network, input.consumers, input.layer
    with network.edit():
        assert isinstance(layer.descriptor, InputDescriptor)
        default = layer.descriptor.default
        layer.descriptor = layer.descriptor.with_changes(
            info=input.info.with_type(input.info.data_type, quantization),
            default=default and ConstTensor(default.array, quantization),
        )
        plain = None
        for reader in readers:
            if reader.layer.descriptor == L.ReinterpretDescriptor(quantization=quantization):
                for each in reader.layer.output.consumers:
                    each.connect(input)
                network.remove_layer(reader.layer)
            else:
                reader.connect(plain := L.reinterpret(input) if plain is None else plain)


def _quantizations(infos: Mapping[str, TensorInfo]) -> dict[str, Any]:
    return {
        name: {"type": info.data_type.value, **attrs.asdict(info.quantization)}
        for name, info in infos.items()
        if info.quantization
    }


def _stated(entries: Mapping[str, Any], name: str, slot: OutputSlot) -> Quantization | None:
    """Return the quantization recorded for a tensor, unless its data type has changed since."""
    if (entry := entries.get(name)) is None or entry["type"] != slot.info.data_type.value:
        return None
    return Quantization(entry["scales"], entry["zero_points"], entry["axis"])
