"""Frees the weights of layers that are no longer needed, without waiting for Python's cycle collector."""

import functools
from collections.abc import Iterable

import numpy as np

from netwright.core.errors import InvalidArgumentError
from netwright.core.graph.fields import may_hold, replace_held
from netwright.core.graph.layer import Layer
from netwright.core.types.data_type import Array
from netwright.core.types.tensor import ConstTensor, TensorInfo


def release_weights(layers: Iterable[Layer]) -> None:
    """Drop the data that these layers and their bodies hold. Types stay, and with them the values of small tensors."""
    for layer in layers:
        if may_hold(layer.descriptor, ConstTensor):
            layer._descriptor = replace_held(layer.descriptor, ConstTensor, _without_data)
        for body in layer.bodies.values():
            body.release_weights()


def _without_data(tensor: ConstTensor) -> ConstTensor:
    return tensor if tensor.info.is_small else _released(tensor.info)


@functools.lru_cache(256)  # each patch releases the weights that it tapped, and their types repeat
def _released(info: TensorInfo) -> ConstTensor:
    nothing = np.broadcast_to(np.zeros((), info.data_type.numpy), info.static_shape)
    return ConstTensor(nothing, info.quantization, check=_refuse)


def _refuse(_: Array) -> None:
    raise InvalidArgumentError(
        "these weights were released, by `release_weights` or because their layer was rewritten or its model dropped; "
        "keep the array itself, or a `copy()` of the network"
    )
