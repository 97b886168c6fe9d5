"""Giving things other names. A name that is taken is refused."""

from netwright.core import INetwork
from netwright.core.graph.editor import editor_of
from netwright.strategies.editing.lookup import LayerLike, TensorLike, binding_of, checked, layer_of, tensor_of


def rename_layer(network: INetwork, layer: LayerLike, name: str) -> None:
    """Rename a layer. Tensors that are named after it follow."""
    layer_of(network, layer).name = name


def rename_tensor(network: INetwork, tensor: TensorLike, name: str) -> None:
    """Rename a tensor. The names of the network's inputs and outputs stay."""
    tensor_of(network, tensor).name = name


def rename_input(network: INetwork, input: TensorLike, name: str) -> None:
    """Rename an input, and its tensor if that had the same name."""
    layer = binding_of(checked(network).inputs, input)
    old, layer.name = layer.name, name
    if layer.output.name == old and name not in editor_of(network).tensors:
        layer.output.name = name


def rename_output(network: INetwork, output: TensorLike, name: str) -> None:
    """Rename an output. The tensor behind it keeps its name."""
    binding_of(checked(network).outputs, output).name = name
