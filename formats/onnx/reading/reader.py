"""Opens an ONNX file and reads its model as a network."""

from typing import Any

import onnx
from google.protobuf.message import DecodeError

from netwright.core import Array, FileError, INetwork
from netwright.core.files import ModelFile, reading
from netwright.core.origin import warn
from netwright.formats.common.input_shapes import Shapes, with_open_sizes
from netwright.formats.common.memory import ParsedModel
from netwright.formats.common.names import Naming
from netwright.formats.onnx.annotations import MODEL_FIELDS, OPSETS, restore_annotations
from netwright.formats.onnx.metadata import GRAPH, metadata_of, text_of
from netwright.formats.onnx.reading.graph import GraphReader
from netwright.formats.onnx.reading.inputs import optional_inputs, required_inputs
from netwright.formats.onnx.reading.payloads import split_payloads
from netwright.formats.onnx.reading.source import Source, versions_of
from netwright.layers.control.stand_in import count_stand_ins


def read_onnx(path: ModelFile, shapes: Shapes) -> INetwork:
    """Read the network in an ONNX file, in the file's layout and with its names.

    An operator or a variant that layers cannot express becomes a StandIn.
    """
    model, payloads = _parse(path)
    optional = optional_inputs(model)
    network = _read(Source(path, model, payloads), model, shapes, optional)
    if optional and (count := count_stand_ins(network)):
        fixed = _read(Source(path, model, payloads), model, shapes, [])
        if count_stand_ins(fixed) < count:
            names = ", ".join(repr(each.name) for each in optional)
            cause = "some operators need their values while the file is read"
            warn(f"{path}: the optional inputs {names} keep their defaults, since {cause}")
            return fixed
    return network


def _read(source: Source, model: onnx.ModelProto, shapes: Shapes, optional: list[onnx.ValueInfoProto]) -> INetwork:
    network = INetwork(text_of(model.graph.name))
    opsets = versions_of(model.opset_import)
    with source.reading("the graph"):
        source.check_calls(model.graph)
        network.metadata.update(_metadata(model, opsets))
        scope = GraphReader(source, opsets, network, Naming(network))
        declared = {each.name: scope.input_type(each, shapes) for each in required_inputs(model.graph)}
        scope.read_network(model.graph, {}, list(with_open_sizes(declared, shapes).values()), optional)
        restore_annotations(network)
        return network


def _parse(path: ModelFile) -> tuple[onnx.ModelProto, dict[bytes, Array]]:
    remedy = "download or export it again"
    try:
        if isinstance(path, ParsedModel):
            model, payloads = path.proto, dict[bytes, Array]()
        else:
            with reading(path):
                content, payloads = split_payloads(path)
            model = onnx.ModelProto.FromString(content)
    except DecodeError as error:
        raise FileError(f"{path}: is cut short, damaged, nested over 32 deep or not an ONNX model; {remedy}") from error
    if not model.graph.output or not model.opset_import:
        lacking = "names no opset" if model.graph.output else "has no graph with outputs"
        raise FileError(f"{path}: {lacking}, so it is empty, cut short or not an ONNX model; {remedy}")
    return model, payloads


def _metadata(model: onnx.ModelProto, opsets: dict[str, int]) -> dict[str, Any]:
    stated = {f"onnx.{field}": value for field in MODEL_FIELDS if (value := getattr(model, field))}
    stated |= {GRAPH: of_graph} if (of_graph := metadata_of(model.graph)) else {}
    return {text_of(entry.key): entry.value for entry in model.metadata_props} | stated | {OPSETS: opsets}
