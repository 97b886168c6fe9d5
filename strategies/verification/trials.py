"""Generated inputs that tell a wrong rewrite from a right one: negatives, zeros, ties and valid indices."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping

import numpy as np

from netwright.core import UNKNOWN, Array, Dim, INetwork, SymbolicDim, TensorInfo, dims
from netwright.core.fields import held

# Symbolic sizes differ from each other, so that mixed-up axes show. Windows and pyramids need the larger ones.
_SIZES = ((3, 2, 5, 4), (7, 8, 9, 10), (4,), (32, 64), (1,))
# Plain integers may be indices, so the range narrows until the layers take them.
_INTEGER_RANGES = ((-9, 9), (-2, 1), (0, 3), (0, 1), (1, 3), (0, 0), (1, 1))
_UNNAMED = "(unnamed)"
_LARGEST_SCALE, _LONGEST_SCALES = 2.5, 8
_POOL_SIZE = 65537


def sizings(network: INetwork) -> Iterator[dict[str, Dim]]:
    """Sizes for the network's names, cheapest first. One more key stands for sizes without a name."""
    found = [dim for layer in network.layers for _, dim in held(layer.descriptor, SymbolicDim)]
    found += [e for info in network.input_infos.values() for e in info.elements or () if isinstance(e, SymbolicDim)]
    names = sorted({name for dim in found for name in dims.names_in(dim)})
    for sizes in _SIZES if found else _SIZES[:1]:
        yield dict(zip([*names, _UNNAMED], itertools.cycle(sizes)))


def shapes_for(infos: Mapping[str, TensorInfo], sizes: Mapping[str, Dim]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(max(0, _size(dim, sizes)) for dim in info.shape) for name, info in infos.items()}


def trials(
    infos: Mapping[str, TensorInfo], shapes: Mapping[str, tuple[int, ...]], sizes: Mapping[str, Dim]
) -> Iterator[dict[str, Array]]:
    """An endless, repeatable series of inputs."""
    rng = np.random.default_rng(0)
    for number in itertools.count():
        yield {name: _values(info, shapes[name], sizes, number, rng) for name, info in infos.items()}


def modest(inputs: Mapping[str, Array]) -> dict[str, Array]:
    """For layers whose sizes depend on data: a short vector may hold scales, whose product must stay small."""
    return {
        name: np.asarray(array.clip(-_LARGEST_SCALE, _LARGEST_SCALE))
        if array.dtype.kind == "f" and array.size <= _LONGEST_SCALES
        else array
        for name, array in inputs.items()
    }


def nudged(inputs: Mapping[str, Array], by: float, seed: int) -> dict[str, Array]:
    """Floats moved as if by rounding. Ties stay ties, and numbers that no arithmetic would round stay put."""

    def nudge(array: Array) -> Array:
        values = array.astype(np.float64)
        moved = values * (1 + by * np.sin(values * 1e6 * (seed + 1)))
        return np.where(np.isfinite(values) & (values * 4 != np.rint(values * 4)), moved, values).astype(array.dtype)

    with np.errstate(all="ignore"):
        return {name: array if array.dtype.kind in "iub" else nudge(array) for name, array in inputs.items()}


def _size(dim: Dim, sizes: Mapping[str, Dim]) -> int:
    size = dims.substitute(dim, sizes)
    return size if isinstance(size, int) else _size(sizes[_UNNAMED], {})


def _values(
    info: TensorInfo, shape: tuple[int, ...], sizes: Mapping[str, Dim], trial: int, rng: np.random.Generator
) -> Array:
    kind, count = info.data_type, math.prod(shape)
    if kind.is_float:
        pool = _float_pool(trial % 4)
        values = np.resize(np.roll(pool, rng.integers(pool.size))[:count], count)
    else:
        low, high = kind.integer_range if kind.is_integer else (0, 1)
        if kind.is_integer and not info.quantization:
            narrow = _INTEGER_RANGES[trial % len(_INTEGER_RANGES)]
            is_byte_data = trial == 0 and high < 256
            low, high = (low, high) if is_byte_data else (max(low, narrow[0]), narrow[1])
        values = rng.integers(low, high, count, kind.numpy, endpoint=True)
    for index, element in enumerate(info.elements or ()):
        if element is not UNKNOWN:  # a shape, say, which rules may rely on
            values[index] = _size(element, sizes) if isinstance(element, SymbolicDim) else element
    return values.astype(kind.numpy, copy=False).reshape(shape)


@functools.cache
def _float_pool(flavour: int) -> Array:
    """A mixture of the others; halves, which tie; ordinary numbers; and positive ones, for roots and logarithms."""
    rng = np.random.default_rng(flavour)
    ordinary, halves = rng.standard_normal(_POOL_SIZE), rng.integers(-4, 5, _POOL_SIZE) / 2
    mixture = np.choose(rng.choice(4, _POOL_SIZE, p=[0.55, 0.2, 0.1, 0.15]), [ordinary, halves, 0, ordinary * 8])
    return np.asarray([mixture, halves, ordinary, np.abs(mixture) + 0.01][flavour], np.float32)
