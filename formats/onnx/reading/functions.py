"""Prepares the function that defines an operator for inlining: one of the file's, or one of ONNX's own."""

from collections.abc import Iterator, Mapping

from onnx import AttributeProto, FunctionProto, NodeProto, TypeProto

from netwright.formats.onnx.reading.node import Node
from netwright.formats.onnx.reading.ordering import subgraphs
from netwright.formats.onnx.tensors import type_proto


def standard_function(node: Node) -> FunctionProto | None:
    """Return ONNX's definition of the node in other operators, if it has one."""
    if (schema := node.schema) is None:
        return None
    plain, dependent = schema.function_opset_versions, schema.context_dependent_function_opset_versions  # type: ignore[attr-defined]
    if not (versions := sorted([*plain, *dependent])):
        return None
    version = max((each for each in versions if each <= node.opset), default=versions[0])
    if version in plain:
        data = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    else:
        types = [(TypeProto() if s is None else type_proto(s.info)).SerializeToString() for s in node.sources]
        data = schema.get_context_dependent_function_with_opset_version(version, node.proto.SerializeToString(), types)  # type: ignore[attr-defined]
    return FunctionProto.FromString(data) if data else None


def bound_nodes(function: FunctionProto, call: Node) -> Iterator[NodeProto]:
    """Copy the function's nodes, with the call's attributes in place of references and without omitted inputs."""
    stated = {name: call.stated_or_default(name) for name in [*function.attribute, *call.attributes]}
    attributes = {each.name: each for each in function.attribute_proto}
    attributes.update({name: value for name, value in stated.items() if value is not None})
    omitted = {name for index, name in enumerate(function.input) if call.optional(index) is None}
    for original in function.node:
        node = NodeProto()
        node.CopyFrom(original)
        _bind(node, attributes, omitted)
        yield node


def _bind(node: NodeProto, attributes: Mapping[str, AttributeProto], omitted: set[str]) -> None:
    node.input[:] = ["" if name in omitted else name for name in node.input]
    for graph in subgraphs(node):
        for inner in graph.node:
            _bind(inner, attributes, omitted)
    for index in reversed(range(len(node.attribute))):
        attribute = node.attribute[index]
        name, reference = attribute.name, attribute.ref_attr_name
        if reference in attributes:
            attribute.CopyFrom(attributes[reference])
            attribute.name = name
        elif reference:
            del node.attribute[index]
