"""Frees the weights of layers that are no longer needed, without waiting for Python's cycle collector."""

from collections.abc import Iterable

import numpy as np

from netwright.core.errors import InvalidArgumentError
from netwright.core.graph.fields import may_hold, replace_held
from netwright.core.graph.layer import Layer
from netwright.core.types.data_type import Array
from netwright.core.types.tensor import ConstTensor


def release_weights(layers: Iterable[Layer]) -> None:
    """Drop the data that these layers and their bodies hold. Types stay, and with them the values of small tensors."""
    for layer in layers:
        if may_hold(layer.descriptor, ConstTensor):
            layer._descriptor = replace_held(layer.descriptor, ConstTensor, _without_data)
        for body in layer.bodies.values():
            body.release_weights()


def _without_data(tensor: ConstTensor) -> ConstTensor:
    if (info := tensor.info).is_small:
        return tensor
    nothing = np.broadcast_to(np.zeros((), info.data_type.numpy), info.static_shape)
    return ConstTensor(nothing, info.quantization, check=_refuse)


def _refuse(_: Array) -> None:
    raise InvalidArgumentError(
        "these weights were released, by `release_weights` or because their layer was rewritten or its model dropped; "
        "keep the array itself, or a `copy()` of the network"
    )
