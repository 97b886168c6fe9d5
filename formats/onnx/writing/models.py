"""The model around a graph: its versions and its metadata."""

import numpy as np
from onnx import ModelProto, helper, shape_inference

from netwright.core import DataType, INetwork
from netwright.formats.onnx.annotations import MODEL_FIELDS, OPSETS, metadata_props
from netwright.formats.onnx.writing.graph import Graph
from netwright.formats.onnx.writing.protos import Encoder, Store, all_graphs


def tensor_bytes(graph: Graph) -> int:
    total = 0
    for each in all_graphs(graph):
        held = [value for node in each.nodes for value in node.attributes.values()]
        held += [item for value in held if isinstance(value, list) for item in value]
        held += [value.constant for value in each.constants]
        total += sum(array.nbytes for array in held if isinstance(array, np.ndarray))
    return total


def model_of(network: INetwork, graph: Graph, store: Store) -> ModelProto:
    metadata, model = network.metadata, ModelProto()
    if OPSETS not in metadata:
        model.producer_name = "netwright"
    for field in MODEL_FIELDS:
        if (value := metadata.get(f"onnx.{field}")) is not None:
            setattr(model, field, value)
    opsets = {**metadata.get(OPSETS, {}), **graph.domains, "": graph.opset}
    model.opset_import.extend(helper.make_opsetid(*entry) for entry in sorted(opsets.items()))
    if not model.ir_version or metadata.get(OPSETS, {}).get("") != graph.opset:
        needed = helper.find_min_ir_version_for(model.opset_import[:1])
        model.ir_version = max(model.ir_version, needed, 4)
    _, *bodies = all_graphs(graph)
    if any(body.constants for body in bodies) or any(each.data_type is DataType.BFLOAT16 for each in graph.constants):
        model.ir_version = max(model.ir_version, 4)
    helper.set_model_props(model, metadata_props(network))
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
