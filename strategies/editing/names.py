"""Renames layers, tensors, inputs and outputs, and lists the names of dimensions."""

from netwright.core import INetwork
from netwright.core.graph.editor import editor_of
from netwright.strategies.editing.lookup import LayerLike, TensorLike, binding_of, checked_network, layer_of, tensor_of


def rename_layer(network: INetwork, layer: LayerLike, name: str) -> None:
    """Rename a layer. Tensors that are named after it follow.

    Args:
        network: The network to change.
        layer: The layer, or its name.
        name: The new name, which must be free.
    """
    layer_of(network, layer).name = name


def rename_tensor(network: INetwork, tensor: TensorLike, name: str) -> None:
    """Rename a tensor. The names of the network's inputs and outputs stay.

    Args:
        network: The network to change.
        tensor: The tensor, or its name.
        name: The new name, which must be free.
    """
    tensor_of(network, tensor).name = name


def rename_input(network: INetwork, input: TensorLike, name: str) -> None:
    """Rename an input, and its tensor if that had the same name.

    Args:
        network: The network to change.
        input: The input's name, layer or tensor.
        name: The new name, which no other input may have.
    """
    layer = binding_of(checked_network(network).inputs, input)
    old, layer.name = layer.name, name
    if layer.output.name == old and name not in editor_of(network).tensors:
        layer.output.name = name


def rename_output(network: INetwork, output: TensorLike, name: str) -> None:
    """Rename an output. The tensor behind it keeps its name.

    Args:
        network: The network to change.
        output: The output's name, layer or tensor.
        name: The new name, which no other output may have.
    """
    binding_of(checked_network(network).outputs, output).name = name


def dimension_names(network: INetwork) -> frozenset[str]:
    """Return the names of the dimensions that the inputs and the growing variables have."""
    return editor_of(network).inputs.dimension_names | growing_names(network)


def growing_names(network: INetwork) -> frozenset[str]:
    """Return the names of the sizes along which variables grow."""
    return frozenset(editor_of(network).state_dimensions)
