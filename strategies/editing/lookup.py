"""Finding what an edit is about, given as an object or by name."""

from netwright.core import INetwork, InvalidArgumentError, Layer, NotFoundError, OutputSlot, require
from netwright.core.graph.editor import editor_of
from netwright.core.graph.names import NamedSequence

LayerLike = Layer | str
TensorLike = OutputSlot | Layer | str
"""A layer with one output stands for that output."""


def checked(network: INetwork) -> INetwork:
    if not isinstance(network, INetwork):
        raise InvalidArgumentError(f"an edit takes the network first, not {network!r:.80}")
    return network


def layer_of(network: INetwork, layer: LayerLike) -> Layer:
    if isinstance(layer, str):
        return checked(network).layer(layer)
    require(isinstance(layer, Layer), f"expected a layer or its name, not {layer!r:.80}")
    if layer not in checked(network):
        cause = "was removed" if layer.network is network else "belongs to another network, such as a copy or a body"
        raise InvalidArgumentError(f"{layer} {cause}; give a layer of this network, or its name")
    return layer


def tensor_of(network: INetwork, tensor: TensorLike) -> OutputSlot:
    if isinstance(tensor, OutputSlot):
        layer_of(network, tensor.layer)
        return tensor
    if isinstance(tensor, str):
        try:
            return checked(network).tensor(tensor)
        except NotFoundError:
            if tensor not in editor_of(network).others and tensor not in network.inputs.names:
                raise
    require(isinstance(tensor, Layer | str), f"expected a tensor or its name, not {tensor!r:.80}")
    layer = layer_of(network, tensor)
    return layer.source() if layer.binding_id is not None and not layer.outputs else layer.output


def binding_of(bindings: NamedSequence[Layer], binding: TensorLike) -> Layer:
    """One of a network's inputs, or one of its outputs."""
    if isinstance(binding, str):
        return bindings[binding]
    for layer in bindings:
        if layer is binding or binding in (*layer.outputs, *layer.sources):
            return layer
    raise InvalidArgumentError(f"{binding!r:.80} is none of {', '.join(map(repr, bindings.names))}")
