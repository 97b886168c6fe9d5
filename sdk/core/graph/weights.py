"""Frees the weights of layers that are no longer needed, without waiting for Python's cycle collector."""

from collections.abc import Iterable

from netwright.core.graph.fields import may_hold, replace_held
from netwright.core.graph.layer import Layer
from netwright.core.types.tensor import ConstTensor, without_data


def release_weights(layers: Iterable[Layer]) -> None:
    """Drop the data that these layers and their bodies hold. Types stay, and with them the values of small tensors."""
    for layer in layers:
        if may_hold(layer.descriptor, ConstTensor):
            layer._descriptor = replace_held(layer.descriptor, ConstTensor, without_data)
        for body in layer.bodies.values():
            body.release_weights()
