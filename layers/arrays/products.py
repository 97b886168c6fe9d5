"""Builds NumPy's products of vectors, matrices and tensors."""

from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import OutputSlot, dims, require
from netwright.layers.arrays.promotion import cast, promoted, promoted_slots, result_type
from netwright.layers.arrays.reshaping import axes_of, moved, reshape
from netwright.layers.arrays.table import implements
from netwright.layers.sizes import sizes_of


@implements("tensordot")
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = promoted_slots(a, b)
    summed: Any = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    left, right = axes_of(a, summed[0]), axes_of(b, summed[1])
    shapes = tuple(a.shape[n] for n in left), tuple(b.shape[n] for n in right)
    require(not dims.shapes_differ(*shapes), "axes of {} and {} cannot be summed together".format(*shapes))
    a, b = moved(a, left, range(a.ndim - len(left), a.ndim)), moved(b, right, range(len(right)))
    rows, columns = sizes_of(a)[: a.ndim - len(left)], sizes_of(b)[len(right) :]
    depth = dims.product(sizes_of(b)[: len(right)])
    product = reshape(a, [*rows, depth]) @ reshape(b, [depth, dims.product(columns)])
    return reshape(product, [*rows, *columns])


@implements("dot")
def _dot(a: Any, b: Any) -> Any:
    a, b = promoted(*_as_arrays(a, b))
    if not (a.ndim and b.ndim):
        return a * b
    return a @ b if b.ndim <= 2 else _tensordot(a, b, (-1, -2))


@implements("inner")
def _inner(a: Any, b: Any) -> Any:
    a, b = promoted(*_as_arrays(a, b))
    return _tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


implements("outer")(lambda a, b: np.ravel(a)[:, None] * np.ravel(b))
implements("vdot")(lambda a, b: np.ravel(a) @ np.ravel(b))
implements("linalg.det")(lambda a: L.determinant(cast(a, result_type(a, 1.0))))


@implements("einsum")
def _einsum(subscripts: Any, *operands: Any, optimize: Any = False) -> OutputSlot:
    require(isinstance(subscripts, str), 'give the subscripts first, as a string such as "ij,jk->ik"')
    operands = tuple(promoted(*_as_arrays(*operands)))
    if operands[0].dtype != bool:
        return L.einsum(subscripts, *operands)
    return cast(L.einsum(subscripts, *(each.astype(np.int32) for each in operands)), operands[0].dtype)


def _as_arrays(*operands: Any) -> list[Any]:
    """These functions take a number for an array, whose type counts."""
    return [np.asarray(each) if isinstance(each, int | float) else each for each in operands]
