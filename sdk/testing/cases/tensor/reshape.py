"""Defines the cases for reshaping and transposing."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from netwright.core import ConstTensor, DataType, OutputSlot, Quantization
from netwright.layers import expand_dims, flatten, reshape, squeeze, transpose
from netwright.testing.cases.case import Case, integers, normal, quantized
from netwright.testing.cases.definitions import OTHER_FLOATS, gives


def _by_own_sizes(x: OutputSlot) -> OutputSlot:
    first, *_, last = x.info.shape
    return reshape(x, (last * first, -1))


# What each makes of the shape [2, 1, 3, 4].
_SHAPES: dict[str, tuple[Callable[..., Any], tuple[int, ...]]] = {
    "reshape": (partial(reshape, shape=(4, 6)), (4, 6)),
    "reshape_rest": (partial(reshape, shape=(3, -1, 2)), (3, 4, 2)),
    "reshape_to_vector": (partial(reshape, shape=-1), (24,)),
    "reshape_copy_zeros": (partial(reshape, shape=(0, -1, 0), copy_zeros=True), (2, 4, 3)),
    "reshape_by_own_sizes": (_by_own_sizes, (8, 3)),
    "reshape_by_constant": (lambda x: reshape(x, x.network.add_constant([3, -1]) * [2, 1]), (6, 4)),
    "flatten": (flatten, (2, 12)),
    "flatten_all": (partial(flatten, axis=0), (1, 24)),
    "flatten_none": (partial(flatten, axis=4), (24, 1)),
    "flatten_last": (partial(flatten, axis=-1), (6, 4)),
    "squeeze": (partial(squeeze, axes=-3), (2, 3, 4)),
    "expand_dims": (partial(expand_dims, axes=(-1, 0)), (1, 2, 1, 3, 4, 1)),
}


def cases() -> Iterator[Case]:
    x = normal(2, 1, 3, 4)
    for name, (build, shape) in _SHAPES.items():
        yield Case(name, [x], build, gives(x.reshape(shape)))
    yield Case("reshape_fed_shape", [x, np.array([-1, 8])], reshape, gives(x.reshape(3, 8)))
    fed = partial(reshape, copy_zeros=True)
    yield Case("reshape_fed_zeros", [x, np.array([0, -1], np.int32)], lambda x, s: -fed(x, s), gives(-x.reshape(2, 12)))
    yield Case("reshape_empty", [normal(0, 3)], partial(reshape, shape=(5, 0)), gives(np.zeros((5, 0))))
    yield Case("reshape_to_scalar", [np.array([[7]])], partial(reshape, shape=()), gives(7))
    yield Case("expand_dims_scalar", [np.array(True)], partial(expand_dims, axes=0), gives([True]))
    yield Case("flatten_quantized", [quantized([[[1], [-2]]], 0.1, 3)], flatten, gives([[1, -2]]))

    rotate = partial(transpose, permutation=(1, -1, 0))
    rotated = partial(np.einsum, "ijk->jki")
    for kind in map(DataType, ("float32", "int64", "bool", *OTHER_FLOATS)):
        yield Case(f"transpose_{kind}", [integers(2, 3, 4, dtype=kind.numpy)], rotate, rotated)
    yield Case("transpose_empty", [normal(2, 0, 4)], rotate, rotated)
    yield Case("transpose_scalar", [np.array(2.0)], partial(transpose, permutation=()), gives(2))
    yield Case("transpose_twice", [normal(2, 3, 4)], lambda x: rotate(rotate(x)), lambda x: rotated(rotated(x)))
    per_axis = ConstTensor(integers(2, 3, 4, dtype=np.int8), Quantization([0.5, 0.25], axis=0))
    yield Case("transpose_quantized_per_axis", [per_axis], rotate, rotated)
