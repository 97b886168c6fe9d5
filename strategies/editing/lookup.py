"""Finds the layer or tensor that an edit is about, which the user gives as an object or by name."""

from collections.abc import Iterable

from netwright.core import INetwork, InvalidArgumentError, Layer, NotFoundError, OutputSlot, require
from netwright.core.graph.editor import editor_of
from netwright.core.graph.names import NamedSequence

LayerLike = Layer | str
TensorLike = OutputSlot | Layer | str
"""A layer with one output stands for that output."""


def checked_network(network: INetwork) -> INetwork:
    """Return an edit's first argument, or raise if it is not a network."""
    if not isinstance(network, INetwork):
        raise InvalidArgumentError(f"an edit takes the network first, not {network!r:.80}")
    return network


def as_list(things: Iterable[TensorLike] | TensorLike) -> list[TensorLike]:
    """List one tensor or name, or several."""
    return [things] if isinstance(things, str | OutputSlot) or not isinstance(things, Iterable) else list(things)


def layer_of(network: INetwork, layer: LayerLike) -> Layer:
    """Find a layer of `network`. One that was removed, or belongs to another network, is refused."""
    if isinstance(layer, str):
        return checked_network(network).layer(layer)
    require(isinstance(layer, Layer), f"expected a layer or its name, not {layer!r:.80}")
    if layer not in checked_network(network):
        cause = "was removed" if layer.network is network else "belongs to another network, such as a copy or a body"
        raise InvalidArgumentError(f"{layer} {cause}; give a layer of this network, or its name")
    return layer


def tensor_of(network: INetwork, tensor: TensorLike) -> OutputSlot:
    """Find a tensor of `network`. A name is tried as a tensor's, then as a layer's. An Output stands for its source."""
    if isinstance(tensor, OutputSlot):
        layer_of(network, tensor.layer)
        return tensor
    if isinstance(tensor, str):
        try:
            return checked_network(network).tensor(tensor)
        except NotFoundError:
            if tensor not in editor_of(network).others and tensor not in network.inputs.names:
                raise
    require(isinstance(tensor, Layer | str), f"expected a tensor or its name, not {tensor!r:.80}")
    layer = layer_of(network, tensor)
    return layer.source() if layer.binding_id is not None and not layer.outputs else layer.output


def binding_of(bindings: NamedSequence[Layer], binding: TensorLike) -> Layer:
    """Find one of a network's inputs or outputs, by its name, its layer or its tensor."""
    if isinstance(binding, str):
        return bindings[binding]
    for layer in bindings:
        if layer is binding or binding in (*layer.outputs, *layer.sources):
            return layer
    raise InvalidArgumentError(f"{binding!r:.80} is none of {', '.join(map(repr, bindings.names))}")
