"""What ONNX has no field for, as JSON in one metadata entry: quantized inputs and outputs, and data other than text."""

import base64
import json
from collections.abc import Mapping
from typing import Any

import attrs

from netwright import layers as L
from netwright.core import INetwork, InputDescriptor, OutputSlot, Quantization, TensorInfo
from netwright.formats.converting import Refusal
from netwright.formats.onnx.affine import with_quantization

MODEL_FIELDS = ("ir_version", "producer_name", "producer_version", "domain", "model_version", "doc_string")
"""The fields of a model that are metadata here, each after "onnx."."""
OPSETS = "onnx.opset_import"

_KEY = "netwright"
_BYTES = "netwright.base64"


def metadata_props(network: INetwork) -> dict[str, str]:
    fields = {OPSETS, *(f"onnx.{field}" for field in MODEL_FIELDS)}
    metadata = {key: value for key, value in network.metadata.items() if key not in fields}
    props = {key: value for key, value in metadata.items() if isinstance(value, str) and key != _KEY}
    parts = {
        "inputs": _quantizations(network.input_infos),
        "outputs": _quantizations(network.output_infos),
        "metadata": {key: value for key, value in metadata.items() if key not in props},
    }
    if any(parts.values()):
        props[_KEY] = json.dumps(parts, default=_encoded)
    return props


def restore_annotations(network: INetwork) -> None:
    """Another tool may have edited the graph since, so what no longer fits is passed over."""
    text = network.metadata.get(_KEY, "")
    if not isinstance(text, str) or not text.startswith('{"inputs": '):
        return
    del network.metadata[_KEY]
    parts = json.loads(text, object_hook=lambda data: base64.b64decode(data[_BYTES]) if _BYTES in data else data)
    network.metadata.update(parts["metadata"])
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
    network, readers, layer = input.network, input.consumers, input.layer
    with network.edit():
        assert isinstance(layer.descriptor, InputDescriptor)
        layer.descriptor = layer.descriptor.with_changes(info=input.info.with_type(input.info.data_type, quantization))
        plain = None
        for reader in readers:
            if reader.layer.descriptor == L.ReinterpretDescriptor(quantization=quantization):
                for each in reader.layer.output.consumers:
                    each.connect(input)
                network.remove_layer(reader.layer)
            else:
                reader.connect(plain := plain or L.reinterpret(input))


def _quantizations(infos: Mapping[str, TensorInfo]) -> dict[str, Any]:
    return {
        name: {"type": info.data_type.value, **attrs.asdict(info.quantization)}
        for name, info in infos.items()
        if info.quantization
    }


def _stated(entries: Mapping[str, Any], name: str, slot: OutputSlot) -> Quantization | None:
    if (entry := entries.get(name)) is None or entry["type"] != slot.info.data_type.value:
        return None
    return Quantization(entry["scales"], entry["zero_points"], entry["axis"])


def _encoded(value: object) -> dict[str, str]:
    if not isinstance(value, bytes):
        raise Refusal(f"its metadata holds {value!r:.80}; use JSON data or bytes")
    return {_BYTES: base64.b64encode(value).decode()}
