"""Generates inputs that tell a wrong rewrite from a right one: negatives, zeros, ties, extremes and valid indices."""

from __future__ import annotations  # or `np.random` would be imported for them

import enum
import functools
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from netwright.core import UNKNOWN, Array, INetwork, Layer, SymbolicDim, TensorInfo, Trait, dims
from netwright.core.graph.fields import held
from netwright.strategies.sample_inputs import shape_at, size_of

Arrays = Mapping[str, Array]

# Symbolic sizes differ from each other, so that mixed-up axes show. Windows and pyramids need the larger ones.
_SIZES = ((3, 2, 5, 4), (19, 8, 9, 10), (4,), (32, 64), (1,))
# Plain integers may be indices, so the range narrows until the layers take them.
_INTEGER_RANGES = ((-1000, 1000), (-9, 9), (-2, 1), (0, 3), (0, 1), (1, 3), (0, 0))
_UNNAMED = "(unnamed)"
_LARGEST_SCALE, _LONGEST_SCALES = 2.5, 8
_THRESHOLD_RANGE = 1e-3, 1e4
_POOL_SIZE = 2**16


class Trial(NamedTuple):
    """The inputs of one run."""

    inputs: Arrays
    size: float | None
    """The magnitude of generated floats, which is 1 for all ordinary trials. None for the user's own values."""


class _Flavour(enum.IntEnum):
    """The kind of floats that a trial has. Trials take them in turn."""

    MIXTURE = 0
    """Standard normal values, with some halves, zeros and larger ones."""
    THRESHOLDS = 1
    """The numbers that the layers compare or clamp with."""
    HALVES = 2
    """They tie with each other, and when rounded."""
    NEGATIVE = 3
    POSITIVE = 4
    """For roots and logarithms."""
    EQUAL = 5
    """Every input has the same values."""


def candidate_sizes(network: INetwork) -> Iterator[dict[str, int]]:
    """Yield sizes to try for the network's dimensions, cheapest first. One more key stands for those without a name."""
    found = [dim for layer in network.layers for _, dim in held(layer.descriptor, SymbolicDim)]
    found += [e for info in network.input_infos.values() for e in info.elements or () if isinstance(e, SymbolicDim)]
    names = sorted({name for dim in found for name in dims.names_in(dim)})
    for sizes in _SIZES if found else _SIZES[:1]:
        yield dict(zip([*names, _UNNAMED], itertools.cycle(sizes)))


def shapes_for(infos: Mapping[str, TensorInfo], sizes: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
    """Evaluate the inputs' shapes at one of the `candidate_sizes`."""
    return {name: shape_at(info.shape, sizes, sizes[_UNNAMED]) for name, info in infos.items()}


def trials(network: INetwork, shapes: Mapping[str, tuple[int, ...]], sizes: Mapping[str, int]) -> Iterator[Trial]:
    """Yield an endless, repeatable series of inputs with these shapes."""
    rng, infos, thresholds = np.random.default_rng(0), network.input_infos, _thresholds_of(network)
    for number in itertools.count():
        inputs = {}
        for name, info in infos.items():
            if number % len(_Flavour) == _Flavour.EQUAL:
                rng = np.random.default_rng(number)
            values = _values(info, math.prod(shapes[name]), number, thresholds, rng)
            for index, element in enumerate(info.elements or ()):
                if element is not UNKNOWN:  # a shape, say, which rules may rely on
                    values[index] = (
                        size_of(element, sizes, sizes[_UNNAMED]) if isinstance(element, SymbolicDim) else element
                    )
            inputs[name] = values.astype(info.data_type.numpy, copy=False).reshape(shapes[name])
        yield Trial(inputs, 1)


def redrawn(infos: Mapping[str, TensorInfo], inputs: Arrays, size: float, rng: np.random.Generator) -> dict[str, Array]:
    """Draw the floats of `inputs` again: standard normal for a `size` of 1, and otherwise of either sign near `size`.

    Quantized values are drawn over their range. Plain integers stay, since they are known to be valid.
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


def with_small_scales(inputs: Arrays) -> dict[str, Array]:
    """Clip short float vectors, for layers whose sizes depend on data. As scales, they could ask for huge results."""
    return {
        name: np.asarray(array.clip(-_LARGEST_SCALE, _LARGEST_SCALE))
        if array.dtype.kind == "f" and array.size <= _LONGEST_SCALES
        else array
        for name, array in inputs.items()
    }


def perturbed(network: INetwork, inputs: Arrays, by: float, seed: int) -> dict[str, Array]:
    """Move the floats of `inputs` by up to the share `by`, as rounding would. Ties stay ties.

    If a layer jumps, thresholds and numbers that nothing rounds stay put, since their side of the jump is certain.
    """
    thresholds, jumps = _thresholds_of(network), any(map(_is_discontinuous, network.layers))

    def perturb(array: Array) -> Array:
        values = array.astype(np.float64)
        moved = values * (1 + by * np.sin(values * 1e6 * (seed + 1)))
        stays = (values * 4 == np.rint(values * 4)) | np.isin(array, thresholds.astype(array.dtype))
        return np.where(stays & jumps, values, moved).astype(array.dtype)

    with np.errstate(all="ignore"):
        return {name: array if array.dtype.kind in "iub" else perturb(array) for name, array in inputs.items()}


def _is_discontinuous(layer: Layer) -> bool:
    reads_floats = any(source is not None and source.info.data_type.is_float for source in layer.sources)
    gives_floats = all(slot.info.data_type.is_float for slot in layer.outputs)
    return Trait.DISCONTINUOUS in layer.descriptor.traits or (reads_floats and not gives_floats)


def _thresholds_of(network: INetwork) -> Array:
    """Collect the numbers that the layers compare or clamp with, and some on either side of each."""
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
    """Draw many floats of one flavour, once. Trials take stretches of them, which is quicker than drawing."""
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
