"""Finds the type that NumPy would compute in, and converts operands to it.

NumPy itself decides, on a sample of each operand. float32 then stands in for a float64 that no tensor has.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import Array, ConstTensor, DataType, INetwork, OutputSlot, SymbolicDim, require
from netwright.layers.builders import network_of
from netwright.layers.sizes import size_scalar

Type = np.dtype[Any]
_TENSOR = OutputSlot | ConstTensor


def is_plain(operand: Any) -> bool:
    """Whether promotion applies: not to a quantized tensor, nor to one without a type, as in a rule's pattern."""
    if isinstance(operand, OutputSlot) and not operand.network.has_types:
        return False
    return not isinstance(operand, _TENSOR) or (operand.info.is_declared and not operand.info.quantization)


def resolved_types(resolve: Callable[..., Iterable[Type]], operands: Sequence[Any]) -> list[Type]:
    """Give `resolve` a sample of each operand, and return our counterparts of the types that it finds."""
    tensors = {each.info.data_type for each in operands if isinstance(each, _TENSOR)}
    samples = [_sample(each, any(kind.is_float for kind in tensors)) for each in operands]
    names = {each.dtype.name for each in samples if isinstance(each, np.ndarray)}
    ours: dict[str, DataType] = {} if DataType.FLOAT64 in tensors else {"float64": DataType.FLOAT32}
    if "bfloat16" in names:  # it is not NumPy's own, so it follows the rules of float16
        ours["float16"] = DataType.FLOAT32 if "float16" in names else DataType.BFLOAT16
        samples = [np.ones(1, np.float16) if np.asarray(s).dtype.name == "bfloat16" else s for s in samples]
    return [(ours.get(each.name) or DataType.of(each)).numpy for each in resolve(*samples)]


def result_type(*operands: Any, of: Callable[..., Any] = np.result_type) -> Type:
    """The type of what the function `of` gives for these operands. By default, their common type."""
    (found,) = resolved_types(lambda *samples: [np.result_type(of(*samples))], operands)
    return found


def converted(operand: Any, dtype: Type, network: INetwork) -> OutputSlot | Array:
    """Give an operand this type. A size that has a name is computed in `network`."""
    if isinstance(operand, SymbolicDim):
        operand = size_scalar(network, operand)
    if isinstance(operand, _TENSOR) and operand.info.quantization:
        require(operand.info.data_type.numpy == dtype, f"{operand.info} is quantized; use `layers.dequantize` first")
    if isinstance(operand, OutputSlot):
        return operand if operand.dtype == dtype else L.cast(operand, dtype)
    with np.errstate(over="ignore"):
        return np.asarray(operand.array if isinstance(operand, ConstTensor) else operand, dtype)


def cast(operand: OutputSlot, dtype: Type) -> OutputSlot:
    """Give a slot this type."""
    return as_slot(converted(operand, dtype, operand.network), operand.network)


def promoted(*operands: Any, network: INetwork | None = None) -> list[Any]:
    """Convert the operands to their common type, unless one is quantized: that is for the builder to judge."""
    if not all(map(is_plain, operands)):
        return list(operands)
    dtype, network = result_type(*operands), network or network_of(operands)
    return [converted(each, dtype, network) for each in operands]


def promoted_slots(*operands: Any) -> list[OutputSlot]:
    """Like `promoted`, but constants become slots too."""
    return [as_slot(each, network_of(operands)) for each in promoted(*operands)]


def as_slot(operand: Any, network: INetwork) -> OutputSlot:
    """Make a slot of any operand, in the type that it has alone."""
    if isinstance(operand, OutputSlot):
        return operand
    return size_scalar(network, operand) if isinstance(operand, SymbolicDim) else network.add_constant(operand)


def _sample(operand: Any, is_beside_floats: bool) -> Any:
    """An array of the operand's type, or a Python number where the operand gives way to the others' type."""
    if isinstance(operand, _TENSOR):
        return np.ones(1, operand.info.data_type.numpy)
    if isinstance(operand, SymbolicDim) or type(operand) is int:
        return 1
    if type(operand) is float:
        return 1.0
    dtype = np.asarray(operand).dtype
    is_number = dtype.kind in "biuf" or dtype.name == "bfloat16"
    require(is_number, f"an operand must be an output slot, an array or a real number, not {operand!r:.80}")
    gives_way = dtype == np.float64 or isinstance(operand, list | tuple)
    return 1.0 if gives_way and is_beside_floats else np.ones(1, dtype)
