"""Whatever takes a slot gives the values, the shape and the type that NumPy gives for an array."""

import inspect
import operator
import pkgutil
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from numpy.lib.stride_tricks import sliding_window_view

from netwright.layers.arrays import dispatch
from support.numpy_oracle import FLOATS, INTEGERS, TYPES, arrays, check, seeded, shapes

pytestmark = pytest.mark.slow_except_every(4)

UFUNCS = [getattr(np, name) for name in dispatch.UFUNCS if hasattr(np, name)]
DIVISIONS = np.floor_divide, np.remainder, np.fmod, np.divmod, np.reciprocal
OPERATORS = "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift lt le gt ge".split()  # noqa: SIM905
NUMBERS = st.sampled_from([0, 1, 2, -3, 300, 2.0, 0.5, -1.25])
KNOWN = "fixed", "named"


def each(*cases):
    """Run a test on each function, with Hypothesis's `data`."""

    def label(case):
        return getattr(case, "__name__", str(case)).replace("<lambda>", "") or inspect.getsource(case).strip()[7:70]

    def decorate(test):
        return pytest.mark.parametrize("function", cases, ids=label)(seeded(given(data=st.data())(test)))

    return decorate


def axis_of(array):
    return st.integers(-array.ndim, array.ndim - 1)


def axes_of(array):
    return st.none() | npst.valid_tuple_axes(array.ndim) | (axis_of(array) if array.ndim else st.nothing())


def operands_for(data, function, count):
    """Integers may not be divided by zero nor raised to a computed negative power, and `//` takes finite numbers."""
    divides = function in (*DIVISIONS, operator.floordiv, operator.mod)
    found = data.draw(npst.mutually_broadcastable_shapes(num_shapes=count, max_dims=3, min_side=0, max_side=3))
    operands = [data.draw(arrays(shape, special=not divides)) for shape in found.input_shapes]
    if count == 2 and data.draw(st.booleans()):
        operands[data.draw(st.integers(0, 1))] = data.draw(NUMBERS)
    if isinstance(last := operands[-1], np.ndarray) and last.dtype.kind != "f":
        if divides:
            last[last == 0] = 1
        elif function in (np.power, operator.pow):
            last[last < 0] = 2
    assume(not divides or isinstance(last, np.ndarray) or last != 0)
    return operands


@each(*(each for each in UFUNCS if not each.signature))
def test_ufuncs(function, data):
    check(data, function, *operands_for(data, function, function.nin))


@each(*(getattr(operator, name) for name in OPERATORS))
def test_operators(function, data):
    operands = operands_for(data, function, 2)
    if function is operator.pow:  # an array's `**` takes shortcuts for some numbers, with other types and zeros
        assume(isinstance(operands[1], np.ndarray) and operands[1].ndim)
    check(data, function, *operands)


@each(*(each for each in UFUNCS if each.signature))
def test_ufuncs_of_matrices(function, data):
    found = data.draw(npst.mutually_broadcastable_shapes(signature=function.signature, max_dims=2, min_side=0))
    check(data, function, *(data.draw(arrays(shape)) for shape in found.input_shapes))


@each(
    *(np.sum, np.prod, np.mean, np.var, np.std, np.any, np.all, np.count_nonzero),
    *(np.nansum, np.nanmean, np.average, np.linalg.vector_norm),
    lambda a, **options: a.var(ddof=1, **options),
    lambda a, **options: a.sum(dtype=np.float32, **options),
    lambda a, **options: np.linalg.vector_norm(a, ord=3, **options),
    lambda a, **options: np.linalg.vector_norm(a, ord=1, **options),
    lambda a, **options: np.add.reduce(a, **options),
)
def test_reductions(function, data):
    a = data.draw(arrays(shapes(1, min_side=int(function is np.average)), special=function in (np.nansum, np.nanmean)))
    options = {"axis": data.draw(axes_of(a)), "keepdims": data.draw(st.booleans())}
    check(data, lambda a: function(a, **options), a)


@each(np.max, np.amax, np.min, np.amin, np.ptp, np.nanmax, np.nanmin, np.argmax, np.argmin, np.median, np.linalg.norm)
def test_extremes(function, data):
    a = data.draw(arrays(shapes(1, min_side=1), special=function is not np.linalg.norm))
    options = {"axis": data.draw(st.none() | axis_of(a)), "keepdims": data.draw(st.booleans())}
    check(data, lambda a: function(a, **options), a)


@each(
    *(np.cumsum, np.cumprod, np.sort, np.flip, np.diff, np.expand_dims, np.unique),
    lambda a, axis: np.diff(a, 2, axis),
    lambda a, axis: a.argsort(axis, kind="stable"),
    lambda a, axis: np.moveaxis(a, axis, 0),
    lambda a, axis: np.rollaxis(a, axis),
    lambda a, axis: a.swapaxes(axis, -1),
    lambda a, axis: a.repeat(3, axis),
    lambda a, axis: np.roll(a, -5, axis),
    lambda a, axis: np.roll(a, (1, 2), (0, axis)),
    lambda a, axis: np.split(a, 2, axis),
    lambda a, axis: np.split(a, [1, -1, 7], axis),
    lambda a, axis: np.array_split(a, 3, axis),
    lambda a, axis: np.stack([a, a * 2], axis),
    lambda a, axis: np.append(a, a > 0, axis),
    lambda a, axis: np.take_along_axis(a, np.argsort(a, axis, kind="stable"), axis),
    lambda a, axis: np.unique(a, True, True, True, axis),
    lambda a, axis: np.add.accumulate(a, axis),
)
def test_along_an_axis(function, data):
    a = data.draw(arrays(shapes(1), special=function is np.sort))
    axis = data.draw(axis_of(a))
    check(data, lambda a: function(a, axis=axis), a)


@each(
    *(np.ravel, np.transpose, np.matrix_transpose, np.flipud, np.fliplr, np.copy, np.real, np.round, np.around),
    *(np.atleast_1d, np.atleast_2d, np.zeros_like, np.ones_like, np.nan_to_num, np.flatnonzero, np.argwhere),
    *(np.nonzero, np.where, np.cumsum, np.diagonal, operator.neg, operator.pos, operator.invert, abs),
    lambda a: (a.T, a.flatten(), a.astype("int16") if a.dtype.kind != "f" else a.astype(np.float16)),
    lambda a: np.astype(a, bool),
    lambda a: np.round(a * 1.3, 1),
    lambda a: [np.rot90(a, k) for k in (-1, 0, 1, 2)],
    lambda a: (a.diagonal(1, -1, 0), np.trace(a, -1)),
    lambda a: (np.triu(a, 1), np.tril(a)),
    lambda a: np.full_like(a, 2.5),
    lambda a: (np.tile(a, 2), np.tile(a, (2, 0, 1, 3))),
    lambda a: (np.roll(a, 3), np.repeat(a, 2)),
    lambda a: (a.clip(-1, 2), np.clip(a, None, 0.5), a.clip(2, 1)),
    lambda a: (np.vstack([a, a]), np.hstack([a, a]), np.dstack([a, a]), np.column_stack([a, a])),
    lambda a: (*np.vsplit(a[None], [1]), *np.hsplit(a, [1])),
    lambda a: np.dsplit(a, [1]),
    lambda a: np.select([a > 1, a < -1], [a, 2], 0.5),
    lambda a: np.isin(a, [1, 2, -3]),
    lambda a: np.searchsorted(np.float32([-2, 0, 0, 1.5, np.nan]), a),
    lambda a: np.searchsorted(np.float32([-2, 0, 0, 1.5, np.nan]), a, "right"),
    lambda a: (a[a > 0], np.compress(a.ravel() > 0, a)),
    lambda a: a[np.any(a > 0, tuple(range(1, a.ndim)))],
)
def test_functions_of_one_array(function, data):
    check(data, function, data.draw(arrays(shapes(1), [*FLOATS, *INTEGERS], special=True)))


@each(
    lambda a: a.reshape(a.shape[::-1]),
    lambda a: np.reshape(a, (a.shape[0], 1, a.size // max(a.shape[0], 1) if a.shape[0] == 0 else -1)),
    lambda a: np.broadcast_to(a[..., None], (2, *np.shape(a), 3)),
    lambda a: a * a.shape[0] - np.size(a) / (a[..., :1] + 20) + np.ndim(a),
    lambda a: (a.shape[0] - a, a.shape[0] // (a + 20), a.shape[0] % (a + 20), a < a.shape[-1]),
    lambda a: a[: a.shape[0] // 2, ..., None],
    lambda a: np.arange(a.shape[0], like=a),
    lambda a: np.arange(a.shape[0], -1, -2, dtype=np.float32, like=a),
    lambda a: np.arange(0.5, 3, like=a),
    lambda a: (np.zeros(2, like=a), np.ones((a.shape[0], 2), bool, like=a), np.full(a.size, 3, like=a)),
    lambda a: (np.tri(a.shape[0], like=a), np.tri(a.shape[0], 3, 1, bool, like=a)),
    lambda a: (np.eye(2, a.shape[0], -1, like=a), np.identity(a.shape[0], like=a)),
    lambda a: (np.array(a.shape, like=a), np.asarray(a.shape[0], like=a) ** 0.5),
    lambda a: np.meshgrid(a, np.arange(3), a[:1]),
    lambda a: np.meshgrid(a, np.arange(3), indexing="ij", sparse=True),
    lambda a: np.broadcast_arrays(a[..., None], np.arange(3)),
    lambda a: np.roll(a, a.shape[0] // 2, 0),
    lambda a: np.pad(a, (0, -a.shape[0] % 3)),
    lambda a: sliding_window_view(np.tile(a, 2), 2, -1),
    lambda a: np.repeat(a, [2, 0, 1], 0),
    lambda a: np.zeros(2, np.result_type(a, np.int8), like=a),
)
def test_sizes_as_values(function, data):
    check(data, function, data.draw(arrays(shapes(1, min_side=1), ["float32", "int64"])), sizes=KNOWN)


@each(np.squeeze, lambda a: np.delete(a, [0, -1], -1), list, np.concatenate, lambda a: a.reshape(len(a), -1))
def test_functions_that_need_fixed_sizes(function, data):
    check(data, function, data.draw(arrays(shapes(1, min_side=1))), sizes=["fixed"])


@each(
    *(np.dot, np.inner, np.outer, np.vdot, np.multiply.outer),
    lambda a, b: np.tensordot(a, b, 1),
    lambda a, b: np.tensordot(a, b, ([0, -1], [-1, 0])),
    lambda a, b: np.einsum("...i,...j->...ji", a, b),
    lambda a, b: np.einsum("ii...,i...", a, b),
    lambda a, b: np.concatenate([a, b], None),
    lambda a, b: np.concatenate((a, b), -1),
    lambda a, b: np.where(a, b, 0),
    lambda a, b: np.where(a > 0, a, b),
    lambda a, b: np.clip(a, b, 3),
    lambda a, b: np.isclose(a, b, atol=1),
    lambda a, b: np.average(a, -1, np.abs(b.ravel()[:3]) + 1),
)
def test_functions_of_two_arrays(function, data):
    a, b = (data.draw(arrays((3,) * data.draw(st.integers(1, 3)))) for _ in "ab")
    check(data, function, a, b, constants=function.__name__ != "<lambda>")


@each(np.linalg.det)
def test_determinants(function, data):
    check(data, function, data.draw(arrays((2, 3, 3), ["float64", "float32", "int32"])))


@each(np.partition, np.argpartition)
def test_partitions(function, data):
    """Only the chosen element has a place that NumPy promises."""
    a = data.draw(st.permutations(range(5)))
    check(data, lambda a: function(a, 2)[2], np.array(a))


@each("constant", "edge", "reflect", "symmetric", "wrap")
def test_padding(function, data):
    a = data.draw(arrays(shapes(1, min_side=1)))
    pair = st.tuples(st.integers(0, 6), st.integers(0, 6))
    widths = data.draw(st.integers(0, 3) | pair | st.tuples(*[pair] * a.ndim))
    values = st.sampled_from([1, 2.5, (1, 2), [(0, n) for n in range(a.ndim)]])
    options = {"constant_values": data.draw(values)} if function == "constant" else {}
    check(data, lambda a: np.pad(a, widths, function, **options), a)


@each("raise", "wrap", "clip")
def test_take(function, data):
    a, indices = data.draw(arrays(shapes(1, min_side=1))), data.draw(arrays(shapes(0, 2, 1), INTEGERS))
    axis = data.draw(st.none() | axis_of(a))
    check(data, lambda a: a.take(indices, axis, mode=function), a)
    check(data, lambda a, indices: np.take(a, indices, axis, mode=function), a, indices, constants=False)


@each(*range(12))
def test_indexing(function, data):
    """Hypothesis gives each case the same draws, so their number seeds the choice of entries."""
    a = data.draw(arrays(shapes(1, 4, function % 2), TYPES))
    rng = np.random.default_rng([function, data.draw(st.integers(0, 9999))])
    common, key, axis = rng.integers(1, 4, rng.integers(3)), [], 0

    def bound():
        return rng.choice([None, None, *range(-5, 6)])

    while axis < a.ndim and rng.random() < 0.9:
        size, kind = a.shape[axis], rng.choice(["slice", "slice", "new", "dots", "integer", "array", "array", "mask"])
        width = {"new": 0, "dots": rng.integers(a.ndim - axis + 1), "mask": rng.integers(1, 3)}.get(kind, 1)
        entries = {
            "slice": slice(bound(), bound(), rng.choice([None, 1, 2, -1, -2])),
            "new": None,
            "dots": ...,
            "integer": int(rng.integers(-size, size + 1)),
            "array": np.asarray(rng.integers(-size, max(size, 1), np.where(rng.random(len(common)) < 0.2, 1, common))),
            "mask": rng.random(a.shape[axis : axis + width]) < 0.6,
        }
        key.append(entries[kind])
        axis += width
    given = [each for each in key if isinstance(each, np.ndarray)]
    assume(not given or (a.size and all(each.size and (each.dtype != bool or each.any()) for each in given)))

    def indexed(a, *indices):
        rest = iter(indices)
        return a[tuple(next(rest) if isinstance(each, np.ndarray) else each for each in key)]

    check(data, lambda a: indexed(a, *given), a)
    if given:
        check(data, indexed, a, *given, constants=False)


@each(
    lambda a, n: a[n:],
    lambda a, n: a[..., :n:-1],
    lambda a, n: (a[None, 1:n, ..., ::2], a[:: n * 2 + 1]),
    lambda a, n: np.roll(a, n, 0),
    lambda a, n: np.arange(n, like=a),
    lambda a, n: np.zeros_like(a, shape=(abs(n), 2)),
    lambda a, n: np.triu(a, n),
)
def test_computed_bounds(function, data):
    a, n = data.draw(arrays(shapes(2))), data.draw(arrays((), ["int64"]))
    check(data, function, a, n, constants=False)


def test_the_table_has_only_numpys_names():
    names = {name for name in dispatch.FUNCTIONS if name not in ("__getitem__", "unstack")}  # that came in 2.1
    assert all(callable(pkgutil.resolve_name(f"numpy.{name}")) for name in names)


def test_the_manual_lists_the_table():
    manual = (Path(__file__).parents[2] / "docs" / "building.md").read_text(encoding="utf-8")
    listed = set(re.findall(r"`([\w.]+)`", manual.partition("| Elementwise")[2].partition("\n\n")[0]))
    known = {name.removeprefix("lib.stride_tricks.") for name in dispatch.FUNCTIONS}
    assert listed <= known | set(dispatch.UFUNCS)
