"""Generated inputs that tell a wrong rewrite from a right one: negatives, zeros, ties, extremes and valid indices."""

import enum
import functools
import itertools
import math
from collections.abc import Iterator, Mapping

import numpy as np

from netwright.core import UNKNOWN, Array, Dim, INetwork, Layer, SymbolicDim, TensorInfo, Trait, dims
from netwright.core.graph.fields import held

# Symbolic sizes differ from each other, so that mixed-up axes show. Windows and pyramids need the larger ones.
_SIZES = ((3, 2, 5, 4), (19, 8, 9, 10), (4,), (32, 64), (1,))
# Plain integers may be indices, so the range narrows until the layers take them.
_INTEGER_RANGES = ((-1000, 1000), (-9, 9), (-2, 1), (0, 3), (0, 1), (1, 3), (0, 0))
_UNNAMED = "(unnamed)"
_LARGEST_SCALE, _LONGEST_SCALES = 2.5, 8
_THRESHOLD_RANGE = 1e-3, 1e4
_POOL_SIZE = 2**16


class _Flavour(enum.IntEnum):
    """The floats of a trial."""

    MIXTURE = 0
    THRESHOLDS = 1
    HALVES = 2
    """They tie with each other, and when rounded."""
    NEGATIVE = 3
    POSITIVE = 4
    """For roots and logarithms."""
    EQUAL = 5
    """Every input has the same values."""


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
    network: INetwork, shapes: Mapping[str, tuple[int, ...]], sizes: Mapping[str, Dim]
) -> Iterator[dict[str, Array]]:
    """An endless, repeatable series of inputs."""
    rng, infos, thresholds = np.random.default_rng(0), network.input_infos, _thresholds_of(network)
    for number in itertools.count():
        inputs = {}
        for name, info in infos.items():
            if number % len(_Flavour) == _Flavour.EQUAL:
                rng = np.random.default_rng(number)
            values = _values(info, math.prod(shapes[name]), number, thresholds, rng)
            for index, element in enumerate(info.elements or ()):
                if element is not UNKNOWN:  # a shape, say, which rules may rely on
                    values[index] = _size(element, sizes) if isinstance(element, SymbolicDim) else element
            inputs[name] = values.astype(info.data_type.numpy, copy=False).reshape(shapes[name])
        yield inputs


def redrawn(
    infos: Mapping[str, TensorInfo], inputs: Mapping[str, Array], size: float, rng: np.random.Generator
) -> dict[str, Array]:
    """`inputs` with other floats: standard normal ones for a `size` of 1, and otherwise ones of either sign near it.

    Plain integers stay, since they are known to be valid.
    """
    result = dict(inputs)
    for name, info in infos.items():
        shape, kind = inputs[name].shape, info.data_type
        if info.quantization and info.elements is None:
            result[name] = rng.integers(*kind.integer_range, shape, kind.numpy, endpoint=True)
        elif kind.is_float and info.elements is None:
            pool = _pool_near(size)
            result[name] = np.resize(pool[rng.integers(pool.size // 2) :][: math.prod(shape)], shape).astype(kind.numpy)
    return result


def modest(inputs: Mapping[str, Array]) -> dict[str, Array]:
    """For layers whose sizes depend on data: a short vector may hold scales, whose product must stay small."""
    return {
        name: np.asarray(array.clip(-_LARGEST_SCALE, _LARGEST_SCALE))
        if array.dtype.kind == "f" and array.size <= _LONGEST_SCALES
        else array
        for name, array in inputs.items()
    }


def nudged(network: INetwork, inputs: Mapping[str, Array], by: float, seed: int) -> dict[str, Array]:
    """Floats moved as if by rounding. Ties stay ties.

    If a layer jumps, thresholds and numbers that nothing rounds stay put, since their side of the jump is certain.
    """
    thresholds, jumps = _thresholds_of(network), any(map(_jumps, network.layers))

    def nudge(array: Array) -> Array:
        values = array.astype(np.float64)
        moved = values * (1 + by * np.sin(values * 1e6 * (seed + 1)))
        stays = (values * 4 == np.rint(values * 4)) | np.isin(array, thresholds.astype(array.dtype))
        return np.where(stays & jumps, values, moved).astype(array.dtype)

    with np.errstate(all="ignore"):
        return {name: array if array.dtype.kind in "iub" else nudge(array) for name, array in inputs.items()}


def _jumps(layer: Layer) -> bool:
    reads_floats = any(source is not None and source.info.data_type.is_float for source in layer.sources)
    gives_floats = all(slot.info.data_type.is_float for slot in layer.outputs)
    return Trait.DISCONTINUOUS in layer.descriptor.traits or (reads_floats and not gives_floats)


def _size(dim: Dim, sizes: Mapping[str, Dim]) -> int:
    size = dims.substitute(dim, sizes)
    return size if isinstance(size, int) else _size(sizes[_UNNAMED], {})


def _thresholds_of(network: INetwork) -> Array:
    """The numbers that the layers compare or clamp with, and some on either side of each."""
    constants = [layer.output for layer in network.layers if layer.type_name == "Constant"]
    # What a Where fills in is compared with nothing.
    scalars = [each.info for each in constants if any(slot.layer.type_name != "Where" for slot in each.consumers)]
    numbers = [info.elements[0] for info in scalars if info.elements and info.size == 1]
    numbers += [number for layer in network.layers for _, number in held(layer.descriptor, float)]
    plausible = [number for number in numbers if _THRESHOLD_RANGE[0] < abs(number) < _THRESHOLD_RANGE[1]]
    return np.outer(plausible or [1], [1, 1, 0.5, 1.5, -1]).ravel()


def _values(info: TensorInfo, count: int, trial: int, thresholds: Array, rng: np.random.Generator) -> Array:
    kind, flavour = info.data_type, _Flavour(trial % len(_Flavour))
    if kind.is_float and flavour is _Flavour.THRESHOLDS:
        return rng.choice(thresholds, count)
    if kind.is_float:
        pool = _float_pool(flavour)
        return np.resize(pool[rng.integers(pool.size // 2) :][:count], count)
    low, high = kind.integer_range if kind.is_integer else (0, 1)
    if kind.is_integer and not info.quantization:
        narrow = _INTEGER_RANGES[trial % len(_INTEGER_RANGES)]
        low, high = max(low, narrow[0]), min(high, narrow[1])
    return rng.integers(low, high, count, kind.numpy, endpoint=True)


@functools.cache
def _float_pool(flavour: _Flavour) -> Array:
    rng = np.random.default_rng(flavour)
    ordinary, halves = rng.standard_normal(_POOL_SIZE), rng.integers(-4, 5, _POOL_SIZE) / 2
    mixture = np.choose(rng.choice(4, _POOL_SIZE, p=[0.55, 0.2, 0.1, 0.15]), [ordinary, halves, 0, ordinary * 8])
    pools = {
        _Flavour.HALVES: halves,
        _Flavour.NEGATIVE: -np.abs(ordinary),
        _Flavour.POSITIVE: np.abs(mixture) + 0.01,
    }
    return np.asarray(pools.get(flavour, mixture), np.float32)


@functools.cache
def _pool_near(size: float) -> Array:
    rng = np.random.default_rng(0)
    near = rng.uniform(0.75, 1.25, _POOL_SIZE) * rng.choice([-size, size], _POOL_SIZE)
    return np.asarray(rng.standard_normal(_POOL_SIZE) if size == 1 else near, np.float32)
