"""Records which function writes which type of layer, and gives those functions what they need of a layer."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from netwright.core import BaseDescriptor, Layer, TensorInfo
from netwright.formats.armnn.writing import emitters
from netwright.formats.armnn.writing.graph import Data, Graph, Tensor, with_an_axis
from netwright.formats.armnn.writing.support import check_tensor
from netwright.formats.common.conversion import Refusal, Registry
from netwright.strategies.decompositions.registry import Decompositions

Emitter: TypeAlias = Callable[..., Tensor | Sequence[Tensor]]
"""Takes the graph, the layer and its descriptor. The results have the right elements, under any shape."""

_registry: Registry[type[BaseDescriptor], Emitter] = Registry(emitters)
emits = _registry.converts
DECOMPOSITIONS = Decompositions(emitters.__name__)
decomposes = DECOMPOSITIONS.of


def emit(graph: Graph, layer: Layer) -> None:
    """Add the nodes for one layer of the network, or raise `Refusal`. Outputs are bound later, all together."""
    graph.owner, known = layer.name, len(graph.nodes)
    if not layer.computes:
        if not layer.outputs:
            graph.read(layer.source())
        elif layer.binding_id is not None:
            graph.tensors[layer.output] = graph.bind_input(layer)
        return
    if (emitter := _registry.converters().get(type(layer.descriptor))) is None:
        raise Refusal("it has no such layer")
    for slot in layer.outputs:
        check_tensor(graph.release, slot.info)
    results = emitter(graph, layer, layer.descriptor)
    for slot, result in zip(layer.outputs, [results] if isinstance(results, Tensor) else results, strict=True):
        graph.tensors[slot] = graph.reshaped(result, slot.info.static_shape)
    if layer.outputs and (last := graph.tensors[layer.outputs[0]].node) in graph.nodes[known:]:
        last.name = layer.name


def output_info(layer: Layer, shape: Sequence[int] | None = None) -> TensorInfo:
    """Return the type of the layer's first output, perhaps under another shape."""
    info = layer.outputs[0].info
    return with_an_axis(info if shape is None else info.with_shape(shape))


def constant_input(layer: Layer, slot: int | str) -> Data:
    """Return the data of an input that the file's layer holds itself, or refuse one that is computed."""
    source = layer.source(slot)
    if source.constant is None:
        raise Refusal(f"its {layer.inputs[slot].name!r} must be constant")
    return Data(source.constant, source.info.quantization)


def require_parameters(layer: Layer) -> None:
    """Refuse a layer that has a parameter as an input. The legalizer then moves a constant one to its field."""
    for slot in layer.inputs[1:]:
        if slot.source is not None:
            raise Refusal(f"its {slot.name!r} must be constant")
