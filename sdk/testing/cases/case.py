"""Defines a layer case, and makes repeatable inputs for one."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np
from numpy.typing import DTypeLike

from netwright.core import Array, ConstTensor, INetwork, Quantization, TensorInfo


@attrs.frozen(eq=False)
class Case:
    """One small use of a layer, with its inputs and the result that its definition gives.

    Args:
        name: What tests and reports call it.
        inputs: The arrays to feed; a `ConstTensor` for a quantized one.
        build: A function from one slot for each input to an output slot, or several.
        expected: A function from the input arrays to the outputs, by the layer's definition and without any backend.
        symbolic: Whether `build` also works when every size of the first input is a name.
        tolerance: For floating-point outputs, the error allowed, as a share of the largest value.

    Example:
        >>> case = nw.testing.Case("double", [np.ones(3, np.float32)], lambda x: x + x, lambda x: 2 * x)
        >>> list(case.feeds), list(case.network().output_infos)
        (['x0'], ['y0'])
    """

    name: str
    inputs: Sequence[Array | ConstTensor]
    build: Callable[..., Any]
    expected: Callable[..., Any] | None = None
    symbolic: bool = attrs.field(default=True, kw_only=True)
    tolerance: float = attrs.field(default=1e-5, kw_only=True)

    @property
    def feeds(self) -> dict[str, Array]:
        """The arrays by input name: "x0", "x1" and so on."""
        return {f"x{i}": each.array if isinstance(each, ConstTensor) else each for i, each in enumerate(self.inputs)}

    def network(self, symbolic: bool = False) -> INetwork:
        """Build a new network, whose outputs are "y0", "y1" and so on.

        Args:
            symbolic: Whether to give the first input the sizes "d0", "d1" and so on, in place of numbers.
        """
        network = INetwork(self.name)
        infos = [each.info if isinstance(each, ConstTensor) else TensorInfo.of(each) for each in self.inputs]
        if symbolic:
            infos[0] = infos[0].with_shape(f"d{axis}" for axis in range(infos[0].rank))
        results = self.build(*map(network.add_input, self.feeds, infos))
        for index, result in enumerate(results if isinstance(results, list | tuple) else [results]):
            network.add_output(f"y{index}", result)
        return network


def normal(*shape: int, seed: int = 0, dtype: DTypeLike = np.float32) -> Array:
    """Standard normal values, the same for the same arguments."""
    return np.asarray(_generator(shape, seed).standard_normal(shape)).astype(dtype)


def integers(*shape: int, low: int = -9, high: int = 9, seed: int = 0, dtype: DTypeLike = np.int32) -> Array:
    """Uniform values from `low` to `high`, both included."""
    return np.asarray(_generator(shape, seed).integers(low, high + 1, shape)).astype(dtype)


def quantized(values: Any, scale: float, zero_point: int = 0, dtype: DTypeLike = np.int8) -> ConstTensor:
    """Stored integers with their quantization."""
    return ConstTensor(np.asarray(values).astype(dtype), Quantization(scale, zero_point))


def _generator(shape: tuple[int, ...], seed: int) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(repr((shape, seed)).encode()))
