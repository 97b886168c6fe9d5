"""Lists a network's weights by name, replaces them, and frees them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from netwright.core.errors import InvalidArgumentError, ValidationError, not_found, require
from netwright.core.graph.boundary import ConstantDescriptor
from netwright.core.graph.fields import may_hold, replace_held
from netwright.core.graph.inference import rule_faults
from netwright.core.graph.layer import Layer
from netwright.core.graph.traversal import with_bodies
from netwright.core.types.data_type import DataType
from netwright.core.types.storage import read_only
from netwright.core.types.tensor import ConstTensor, TensorInfo, without_data


def constants_by_name(layers: Iterable[Layer]) -> dict[str, Layer]:
    """The Constant layers among these and in their bodies, by their paths."""
    return {layer.path: layer for layer in with_bodies(layers) if isinstance(layer.descriptor, ConstantDescriptor)}


def load_weights(layers: Sequence[Layer], weights: Mapping[str, Any]) -> None:
    """Give Constant layers new values of the same shape. Call it in a transaction."""
    constants, layers = constants_by_name(layers), list(with_bodies(layers))
    before = {fault for layer in layers for fault in rule_faults(layer)}
    for name, value in weights.items():
        if name not in constants:
            raise not_found("weight", name, constants)
        try:
            constants[name].descriptor = ConstantDescriptor(tensor=_fitted(value, constants[name].output.info))
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"the weight {name!r} is {constants[name].output.info}, but {error}") from None
    if faults := [fault for layer in layers for fault in rule_faults(layer) if fault not in before]:
        raise ValidationError(faults)


def _fitted(value: Any, info: TensorInfo) -> ConstTensor:
    """Convert a new value to a weight's type, where that loses no more than a float's rounding."""
    try:
        array = value.array if isinstance(value, ConstTensor) else np.asarray(value)
        given, wanted = DataType.of(array.dtype), info.data_type
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidArgumentError(f"its new value is not an array of numbers: {error}") from None
    require(array.shape == info.shape, f"its new value has the shape {list(array.shape)}; reshape or transpose it")
    own = value.info.quantization if isinstance(value, ConstTensor) else None
    if own or info.quantization:
        remedy = "give a ConstTensor with new scales, or stored integers for the old ones"
        require(info.quantization, "its new value is quantized; give its `dequantized()` values")
        require(given is wanted, f"its new value is {given}; {remedy}")
        return value if own else ConstTensor(array, info.quantization)
    if given is wanted:
        return ConstTensor(array)
    with np.errstate(all="ignore"):
        converted = array.astype(wanted.numpy)
        is_kept = np.isfinite(converted) == np.isfinite(array) if wanted.is_float else converted == array
    require(np.all(is_kept), f"its new value has numbers that {wanted} cannot hold")
    return ConstTensor(read_only(converted))


def release_weights(layers: Iterable[Layer]) -> None:
    """Drop the data that these layers and their bodies hold. Types stay, and with them the values of small tensors."""
    for layer in layers:
        if may_hold(layer.descriptor, ConstTensor):
            layer._descriptor = replace_held(layer.descriptor, ConstTensor, without_data)
        for body in layer.bodies.values():
            body.release_weights()
