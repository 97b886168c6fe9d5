"""Runs a function on arrays and on slots, and requires the same results or a refusal of both."""

import os
import warnings

import numpy as np
import pytest
from hypothesis import HealthCheck, note, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import netwright as nw

EXAMPLES = int(os.environ.get("NETWRIGHT_EXAMPLES", 8))
"""For each function. Set it higher for a thorough search, which also tries CpuAcc."""
seeded = settings(
    max_examples=EXAMPLES, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)

FLOATS = "float32", "float32", "float16", "float64"
INTEGERS = "int64", "int32", "int16", "int8", "uint8", "uint32"
TYPES = *FLOATS, *INTEGERS, "bool"
_TOLERANCE = {"float16": 2e-2, "float32": 1e-4, "float64": 1e-9}


def shapes(min_dims=0, max_dims=3, min_side=0):
    return npst.array_shapes(min_dims=min_dims, max_dims=max_dims, min_side=min_side, max_side=4)


@st.composite
def arrays(draw, shape=None, types=TYPES, special=False):
    """Small numbers of both signs, with ties. Quarters keep sums exact in every floating-point type."""
    shape = draw(shapes()) if shape is None else draw(shape) if isinstance(shape, st.SearchStrategy) else shape
    dtype, rng = np.dtype(draw(st.sampled_from(types))), np.random.default_rng(draw(st.integers(0, 999)))
    if dtype.kind != "f":
        return np.asarray(rng.integers(-6 if dtype.kind == "i" else 0, 2 if dtype.kind == "b" else 7, shape), dtype)
    values = rng.integers(-14, 15, shape) / 4
    if special:
        values = np.where(rng.random(shape) < 0.25, rng.choice([np.nan, np.inf, -np.inf, 0.0, -0.0], shape), values)
    return np.asarray(values, dtype)


def check(data, function, *operands, constants=True, sizes=("fixed", "named", "unknown")):
    """The arrays among `operands` become inputs, with sizes of those kinds, or if there are several, constants."""
    places = [n for n, each in enumerate(operands) if isinstance(each, np.ndarray)]
    if constants and len(places) > 1:
        places = sorted(data.draw(st.sets(st.sampled_from(places), min_size=1), label="inputs"))
    kind = data.draw(st.sampled_from(sizes), label="sizes")
    varies = np.random.default_rng(data.draw(st.integers(0, 9))).random(5) < (0 if kind == "fixed" else 0.7)

    def info(array):
        shape = [(f"size{n}" if kind == "named" else None) if varies[n % 5] else n for n in array.shape]
        return nw.TensorInfo(shape, array.dtype)

    def on_slots(*slots):
        return function(*(slots[places.index(n)] if n in places else each for n, each in enumerate(operands)))

    def run():
        network = nw.trace(on_slots, **{name: info(array) for name, array in inputs.items()})
        note(str(network))
        model = nw.compile(network, ["CpuAcc", "CpuRef"] if EXAMPLES > 99 else ["CpuRef"], threads=1)
        return network, list(model.run(inputs).values())

    inputs = {f"x{n}": operands[n] for n in places}
    has_float64 = any(each.dtype == np.float64 for each in inputs.values())
    if not has_float64 and any(each.dtype.kind == "f" for each in inputs.values()):
        operands = [_giving_way(each, inputs.values()) for each in operands]
    try:
        with warnings.catch_warnings(action="ignore"):
            expected = function(*operands)
    except (TypeError, ValueError, IndexError, OverflowError):
        with pytest.raises(nw.NetwrightError):
            run()
        return
    network, results = run()
    expected = expected if isinstance(expected, list | tuple) else [expected]
    for want, got, declared in zip(map(np.asarray, expected), results, network.output_infos.values(), strict=True):
        dtype = np.dtype("float32") if want.dtype == np.float64 and not has_float64 else want.dtype
        assert (got.dtype, got.shape) == (dtype, want.shape)
        assert not declared.conflicts_with(nw.TensorInfo(want.shape, dtype))
        if dtype.kind == "f":
            tolerance = _TOLERANCE[dtype.name]
            with np.errstate(over="ignore"):
                np.testing.assert_allclose(got, want.astype(dtype), tolerance, tolerance)
        else:
            np.testing.assert_array_equal(got, want)


def _giving_way(operand, inputs):
    """A constant float64 array takes the type of the floating-point slots beside it."""
    if not (isinstance(operand, np.ndarray) and operand.dtype == np.float64):
        return operand
    return operand.astype(np.result_type(*(each.dtype for each in inputs if each.dtype.kind == "f")))
