"""Defines the cases for matrix products, determinants and adjugates."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from netwright.core import Array
from netwright.layers import adjugate, batch_matmul, determinant, einsum, fully_connected, grouped_matmul
from netwright.testing.cases.case import Case, integers, normal, quantized
from netwright.testing.cases.definitions import OTHER_FLOATS, floats, gives, rescaled


def _dense(x: Array, weights: Array, bias: Array | None = None) -> Array:
    sums = (x.astype(float)[..., None, :] * weights.astype(float)).sum(-1)
    return np.asarray(sums if bias is None else sums + bias.astype(float))


def _product(left: Array, right: Array) -> Array:
    return np.asarray(left.astype(float) @ right.astype(float))


def _batch_matmul_cases() -> Iterator[Case]:
    for name, (first, second) in {
        "batches": ((2, 3, 19), (2, 19, 21)),
        "broadcast": ((2, 1, 3, 4), (5, 4, 2)),
        "one_matrix": ((2, 3, 4), (1, 1, 4, 5)),
        "row": ((4,), (2, 4, 3)),
        "column": ((2, 3, 4), (4,)),
        "vectors": ((4,), (4,)),
        "no_depth": ((2, 3, 0), (0, 4)),
    }.items():
        yield Case(f"batch_matmul_{name}", [normal(*first), normal(*second, seed=1)], batch_matmul, _product)
    left, right = normal(2, 3, 4), normal(2, 4, 5)
    build = partial(batch_matmul, transpose_left=True)
    yield Case("batch_matmul_transposed_left", [left.swapaxes(1, 2), right], build, gives(_product(left, right)))
    build = partial(batch_matmul, transpose_right=True)
    yield Case("batch_matmul_transposed_right", [left, right.swapaxes(1, 2)], build, gives(_product(left, right)))
    yield Case("batch_matmul_int32", [integers(2, 3, 4), integers(2, 4, 2)], batch_matmul, _product)
    for kind in OTHER_FLOATS:
        yield Case(f"batch_matmul_{kind}", [left.astype(kind.numpy), right.astype(kind.numpy)], batch_matmul, _product)
    # [1, -2] times [[1, 3], [2, -1]] is [-3, 5].
    inputs = [quantized([[[3, -3]]], 0.5, 1), quantized([[[6, 14], [10, -2]]], 0.25, 2)]
    yield Case(
        "batch_matmul_quantized", inputs, partial(batch_matmul, requantize=rescaled(0.5, 50)), gives([[[44, 60]]])
    )


def _einsum_cases() -> Iterator[Case]:
    variants: dict[str, tuple[Any, ...]] = {
        "batches": ("bij, bjk -> bik", (2, 3, 4), (2, 4, 5)),
        "implicit": ("aj,jB", (3, 4), (4, 5)),
        "ellipsis": ("...ij,...j", (2, 1, 3, 4), (5, 4)),
        "diagonal": ("i...i->...i", (3, 2, 3)),
        "chain": ("i,ij,j->", (3,), (3, 4), (4,)),
        "broadcast": ("ij,ij->i", (3, 1), (3, 4)),
        "scalar": (",i", (), (3,)),
    }
    for name, (equation, *shapes) in variants.items():
        inputs = [normal(*shape) for shape in shapes]
        yield Case(f"einsum_{name}", inputs, partial(einsum, equation), partial(np.einsum, equation))
    build = partial(einsum, "i,i", requantize=rescaled(0.25))
    yield Case("einsum_quantized", [quantized([1, 2], 0.5), quantized([3, 4], 0.5)], build, gives(11))


def _square_matrix_cases() -> Iterator[Case]:
    regular_and_singular = floats([[1, 2], [3, 4]], [[1, 2], [2, 4]])
    yield Case("determinant", [regular_and_singular], determinant, gives([-2, 0]))
    yield Case("adjugate", [regular_and_singular], adjugate, gives([[[4, -2], [-3, 1]], [[4, -2], [-2, 1]]]))
    yield Case("adjugate_1x1", [floats([7])], adjugate, gives([[1]]))
    yield Case("adjugate_4x4", [normal(4, 4)], adjugate, lambda x: np.linalg.inv(x) * np.linalg.det(x))
    stored, halves = [quantized([[1, 2], [3, 4]], 1)], rescaled(0.5)
    yield Case("determinant_quantized", stored, partial(determinant, requantize=halves), gives(-4))
    yield Case("adjugate_quantized", stored, partial(adjugate, requantize=halves), gives([[8, -4], [-6, 2]]))


def _grouped(x: Array, weights: Array, groups: Array, bias: Array | None = None) -> Array:
    return np.asarray((x[:, None, None] * weights[groups]).sum(-1) + (0 if bias is None else bias[groups]))


def _grouped_cases() -> Iterator[Case]:
    x, weights, groups = normal(5, 4), normal(3, 6, 4), integers(5, 2, low=0, high=2)
    yield Case("grouped_matmul", [x, weights, groups, normal(3, 6)], grouped_matmul, _grouped)
    yield Case("grouped_matmul_empty", [x[:0], weights, groups[:0]], grouped_matmul, _grouped)
    inputs: list[Any] = [quantized([[2, 4]], 0.5), quantized([[[1, 1]], [[3, -1]]], 1), np.array([[1, 0]])]
    build = partial(grouped_matmul, requantize=rescaled(0.5))
    yield Case("grouped_matmul_quantized", inputs, build, gives([[[2], [6]]]))


def cases() -> Iterator[Case]:
    yield from _grouped_cases()
    yield from _batch_matmul_cases()
    yield from _einsum_cases()
    yield from _square_matrix_cases()
    weights, bias = normal(21, 19), normal(21)
    build, expected = (partial(each, weights=weights, bias=bias) for each in (fully_connected, _dense))
    for name, batch in {"vector": (), "matrix": (3,), "sequence": (2, 5), "empty": (0,)}.items():
        yield Case(f"fully_connected_{name}", [normal(*batch, 19)], build, expected)
    yield Case("fully_connected_fed_weights", [normal(3, 19), weights], fully_connected, _dense)
    yield Case("fully_connected_no_features", [normal(2, 0), normal(3, 0), normal(3)], fully_connected, _dense)
    yield Case("fully_connected_int32", [integers(2, 4), integers(3, 4), integers(3)], fully_connected, _dense)
    for kind in OTHER_FLOATS:
        inputs = [each.astype(kind.numpy) for each in (normal(3, 19), weights, bias)]
        yield Case(f"fully_connected_{kind}", inputs, fully_connected, _dense)
    # [1, -2] times [[1, 2], [3, -1]], plus [1, 0.5], is [-2, 5.5].
    build = partial(
        fully_connected,
        weights=quantized([[104, 108], [112, 96]], 0.25, 100, np.uint8),
        bias=quantized([8, 4], 0.125, dtype=np.int32),
        requantize=rescaled(0.5, 50),
    )
    yield Case("fully_connected_quantized", [quantized([[130, 124]], 0.5, 128, np.uint8)], build, gives([[46, 61]]))
