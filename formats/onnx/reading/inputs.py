"""Decides which of a graph's inputs a run must give, and which it may."""

import math
from contextlib import suppress

from onnx import GraphProto, ModelProto, SparseTensorProto, TensorProto, ValueInfoProto

from netwright.core import UnsupportedError
from netwright.formats.onnx.metadata import JSON_ENTRY
from netwright.formats.onnx.tensors import data_type_of


def required_inputs(graph: GraphProto) -> list[ValueInfoProto]:
    """List the inputs that have no initializer."""
    stored = initializers_of(graph)
    return [value for value in graph.input if value.name not in stored]


def initializers_of(graph: GraphProto) -> dict[str, TensorProto | SparseTensorProto]:
    """Map the name of each initializer, dense or sparse, to its proto."""
    sparse = {tensor.values.name: tensor for tensor in graph.sparse_initializer}
    return {**{tensor.name: tensor for tensor in graph.initializer}, **sparse}


def optional_inputs(model: ModelProto) -> list[ValueInfoProto]:
    """List the inputs that have an initializer, unless the file simply lists its weights as inputs.

    Before IR version 4 it had to, and some exporters still do. Weights that may change could not be packed or folded.
    """
    stored = initializers_of(model.graph)
    listed = {value.name: value for value in model.graph.input if value.name in stored and _is_readable(value)}
    sizes = {name: math.prod(tensor.dims) for name, tensor in stored.items()}
    has_matrix = len(listed) > 1 and any(len(stored[name].dims) > 1 for name in listed)
    are_weights = has_matrix and 2 * sum(sizes[name] for name in listed) > sum(sizes.values())
    is_ours = any(entry.key == JSON_ENTRY for entry in model.metadata_props)
    return [] if model.ir_version < 4 or (are_weights and not is_ours) else list(listed.values())


def _is_readable(value: ValueInfoProto) -> bool:
    with suppress(UnsupportedError):
        return bool(data_type_of(value.type.tensor_type.elem_type))
    return False
