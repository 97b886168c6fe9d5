"""The model around a graph: its versions and its metadata."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import ModelProto, helper, shape_inference

from netwright.core import DataType
from netwright.formats.onnx.annotations import MODEL_FIELDS, OPSETS
from netwright.formats.onnx.writing.graph import Graph
from netwright.formats.onnx.writing.protos import Encoder, Store, all_graphs


def tensor_bytes(graph: Graph) -> int:
    total = 0
    for each in all_graphs(graph):
        held = [value for node in each.nodes for value in node.attributes.values()]
        held += [item for value in held if isinstance(value, list) for item in value]
        held += [value.constant for value in each.constants] + [value.default for value in each.inputs]
        total += sum(array.nbytes for array in held if isinstance(array, np.ndarray))
    return total


def model_of(
    metadata: Mapping[str, Any], props: dict[str, str], graph: Graph, keeps_versions: bool, store: Store
) -> ModelProto:
    """Without `keeps_versions`, the IR version and the domains are the least that the graph needs."""
    model = ModelProto()
    if OPSETS not in metadata:
        model.producer_name = "netwright"
    for field in MODEL_FIELDS:
        if (value := metadata.get(f"onnx.{field}")) is not None:
            setattr(model, field, value)
    opsets = {**(metadata.get(OPSETS, {}) if keeps_versions else {}), **graph.domains, "": graph.opset}
    model.opset_import.extend(helper.make_opsetid(*entry) for entry in sorted(opsets.items()))
    if not (keeps_versions and model.ir_version and metadata.get(OPSETS, {}).get("") == graph.opset):
        needed = helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
        model.ir_version = max(model.ir_version if keeps_versions else 0, needed, 4)
    if _needs_version_4(graph):
        model.ir_version = max(model.ir_version, 4)
    helper.set_model_props(model, props)
    Encoder(store).fill(model.graph, graph)
    if model.ir_version < 4:  # every initializer is then an input too
        model.graph.input.extend(
            helper.make_tensor_value_info(each.name, each.data_type, each.dims) for each in model.graph.initializer
        )
    if not all(output.HasField("type") for output in model.graph.output):
        # A StandIn's result may be of a type that we lack, such as a sequence.
        for output, inferred in zip(model.graph.output, shape_inference.infer_shapes(model).graph.output, strict=True):
            if not output.HasField("type"):
                output.type.CopyFrom(inferred.type)
    return model


def _needs_version_4(graph: Graph) -> bool:
    _, *bodies = all_graphs(graph)
    return (
        any(body.constants for body in bodies)
        or any(each.data_type is DataType.BFLOAT16 for each in graph.constants)
        or any(each.default is not None for each in graph.inputs)
    )
