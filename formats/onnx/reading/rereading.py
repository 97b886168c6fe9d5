"""Reads a StandIn's node again, now that its inputs may have the types or sizes that it lacked."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, helper, numpy_helper

from netwright.backends.reference.evaluation import known_value
from netwright.core import ConstTensor, Dim, INetwork, OutputSlot, SymbolicDim, TensorInfo
from netwright.core.graph.editor import editor_of
from netwright.core.graph.specialization import specialized
from netwright.formats.common.conversion import Refusal
from netwright.formats.common.names import Naming
from netwright.formats.onnx.attributes import attribute_proto
from netwright.formats.onnx.reading.graph import GraphReader
from netwright.formats.onnx.reading.node import Node
from netwright.formats.onnx.reading.source import Source
from netwright.formats.onnx.reading.stand_ins import MAKE_SEQUENCES, awaits_types
from netwright.formats.onnx.tensors import type_proto
from netwright.layers import StandInDescriptor
from netwright.layers.control.bodies import inline_body


def reread(stand_in: StandInDescriptor, inputs: Sequence[OutputSlot | None]) -> Sequence[OutputSlot | None] | None:
    """Add the layers for the node that `stand_in` keeps, and return its outputs; None if it is still refused."""
    kept = json.loads(stand_in.parameters)
    if "op_type" not in kept or stand_in.operator in MAKE_SEQUENCES:
        return None
    network = next(each.network for each in inputs if each is not None)
    no_file, opsets = Source(Path(stand_in.operator), ModelProto(), {}), {kept["domain"]: kept["opset"]}
    scope = GraphReader(no_file, opsets, network, Naming(network), keeps_names=False)
    node = _KeptNode(stand_in, kept, inputs, scope)
    if awaits_types(node):
        return None
    # Some converters lack the outputs that files seldom read.
    for unread in dict.fromkeys([(), tuple(kept.get("unread", ()))]):
        scope.used = {name for index, name in enumerate(node.proto.output) if index not in unread}
        with suppress(Refusal):
            return scope.layers_for(node)
    return None


class _KeptNode(Node):
    """A node made from a StandIn. Its subgraphs are networks already, whose last inputs are all that it captures."""

    def __init__(
        self, stand_in: StandInDescriptor, kept: dict[str, Any], inputs: Sequence[OutputSlot | None], scope: GraphReader
    ) -> None:
        count = len(inputs) - len(kept["captured"])
        self.outer = {
            name: slot for name, slot in zip(kept["captured"], inputs[count:], strict=True) if slot is not None
        }
        scope.values = {f"input {index}": slot for index, slot in enumerate(inputs[:count]) if slot is not None}
        self._values = stand_in.attributes
        proto = NodeProto(
            op_type=kept["op_type"],
            domain=kept["domain"],
            input=[f"input {index}" if slot is not None else "" for index, slot in enumerate(inputs[:count])],
            output=stand_in.output_names(),
            attribute=[self._attribute_proto(stand_in, name, kind) for name, kind in kept["attribute_types"].items()],
        )
        super().__init__(proto, scope)

    def body(self, name: str, inputs: Sequence[TensorInfo] | None = None) -> INetwork:
        body = self._values[name]
        own = self._own_inputs(body).values() if inputs is None else inputs
        return _fitted(body, [*own, *(known_value(slot) or slot.info for slot in self.outer.values())])

    @property
    def captured(self) -> list[OutputSlot]:
        return [slot for slot in self.outer.values() if known_value(slot) is None]

    def inline(self, name: str) -> Sequence[OutputSlot]:
        return inline_body(self.body(name), self.captured, self.network)

    def _own_inputs(self, body: INetwork) -> dict[str, TensorInfo]:
        return dict(list(body.input_infos.items())[: len(body.inputs) - len(self.outer)])

    def _attribute_proto(self, stand_in: StandInDescriptor, name: str, kind: str) -> AttributeProto:
        def as_proto(value: Any) -> Any:
            match value:
                case INetwork():  # converters ask a graph only for the ranks of its inputs
                    ranked = {
                        name: i if i.is_declared else TensorInfo(()) for name, i in self._own_inputs(value).items()
                    }
                    return GraphProto(input=[helper.make_value_info(n, type_proto(i)) for n, i in ranked.items()])
                case np.ndarray() if not kind.startswith("SPARSE"):
                    return numpy_helper.from_array(value)
                case list():
                    return list(map(as_proto, value))
            return value

        return attribute_proto(stand_in, name, as_proto(self._values[name]), kind)


def _fitted(body: INetwork, given: Sequence[ConstTensor | TensorInfo]) -> INetwork:
    """Copy `body`, with inputs of the `given` types. Those that are given data become constants."""
    infos = [each.info if isinstance(each, ConstTensor) else each for each in given]
    sizes: dict[str, Dim] = {}
    for old, new in zip(body.input_infos.values(), infos, strict=True):
        pairs = zip(old.shape, new.shape, strict=True) if old.rank == new.rank else ()
        sizes |= {dim.name: size for dim, size in pairs if isinstance(dim, SymbolicDim) and dim.name}
    with specialized(body, sizes, {}).edit() as fitted:
        for layer, each in zip(fitted.inputs, given, strict=True):
            if isinstance(each, TensorInfo):
                layer.descriptor = layer.descriptor.with_changes(info=each.without_elements())
                continue
            constant = fitted.add_constant(each) if layer.output.is_used else None
            for reader in layer.output.consumers:
                editor_of(fitted).link(reader, constant)
            fitted.remove_layer(layer)
    return fitted
