"""Registers and runs the kernels that compute quantized layers on their stored integers."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

import attrs
import numpy as np

from netwright.backends.reference.quantized import saturate
from netwright.core import Array, BaseDescriptor, Quantization, Rounding, TensorInfo
from netwright.layers import OriginsDescriptor

D = TypeVar("D", bound=BaseDescriptor)
Kernel: TypeAlias = Callable[..., Array | None]
K = TypeVar("K", bound=Kernel)

BEYOND_RANGE = 2**31
"""More steps than any output has. A kernel returns it for a result that is to saturate."""

_kernels: dict[type, tuple[Kernel, bool]] = {}


@attrs.frozen
class Call(Generic[D]):
    """What a kernel is told about one run of a layer whose inputs and output are quantized."""

    parameters: D
    inputs: Sequence[TensorInfo | None]
    output: TensorInfo
    rounding: Rounding
    compute: Callable[..., Any]
    """The layer's own formula, which is exact on floats that hold integers."""

    def quantization(self, index: int = 0) -> Quantization:
        """The quantization of an input."""
        info = self.inputs[index]
        assert info and info.quantization
        return info.quantization

    def scale(self, index: int = 0) -> np.float32:
        """The scale of an input. It is float32, because runtimes combine some scales in that precision."""
        return np.float32(self.quantization(index).scale)

    @property
    def output_scale(self) -> np.float32:
        """The output's scale, as float32."""
        assert self.output.quantization
        return np.float32(self.output.quantization.scale)

    @property
    def ratio(self) -> float:
        """Output steps for each step of the first input, in float64."""
        return float(self.scale()) / float(self.output_scale)

    @property
    def output_zero_point(self) -> int:
        """The stored output that stands for 0."""
        assert self.output.quantization
        return self.output.quantization.zero_point

    @property
    def bits(self) -> int:
        """The width of the first input."""
        assert self.inputs[0]
        return 8 * self.inputs[0].data_type.numpy.itemsize


def integer_kernel(*types: type[BaseDescriptor], any_rounding: bool = False) -> Callable[[K], K]:
    """Register `kernel(call, *inputs)`, for fixed-point rounding only unless `any_rounding`.

    It takes int64 steps from each input's zero point, and returns steps from the output's, which need not be
    saturated. With None it leaves the layer to be computed on real numbers.
    """

    def register(kernel: K) -> K:
        _kernels.update(dict.fromkeys(types, (kernel, any_rounding)))
        return kernel

    return register


def run_kernel(call: Call[Any], stored: Sequence[Array | None]) -> Array | None:
    """Compute the stored output with the layer's kernel, or return None if none applies."""
    kernel, any_rounding = next((_kernels[t] for t in type(call.parameters).__mro__ if t in _kernels), (None, False))
    if kernel is None or not (any_rounding or call.rounding.is_fixed_point) or not _is_ordinary(call):
        return None
    steps = kernel(call, *map(_steps, stored, call.inputs))
    return None if steps is None else saturate(steps + call.output_zero_point, call.output.data_type)


def _is_ordinary(call: Call[Any]) -> bool:
    """Whether the first input and the output have one scale each and some elements, and the input up to 16 bits.

    The input of a weighted sum or a Concat may be empty, which leaves the bias or the other inputs to rescale.
    """
    ends = (call.inputs[0], call.output)
    may_be_empty = call.parameters.weighted_sum or isinstance(call.parameters, OriginsDescriptor)
    is_empty = call.output.size == 0 or (not may_be_empty and any(i and i.size == 0 for i in ends))
    return all(i and i.quantization and i.quantization.axis is None for i in ends) and not is_empty and call.bits <= 16


def _steps(stored: Array | None, info: TensorInfo | None) -> Array | None:
    if stored is None or info is None or info.quantization is None:
        return stored
    return np.asarray(stored - info.quantization.arrays(stored.ndim)[1])
