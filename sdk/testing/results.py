"""Compares the results of two implementations."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netwright.core import Array, DataType

_LEAST_TOLERANCE = {DataType.FLOAT16: 2e-3, DataType.BFLOAT16: 2e-2}


def assert_same_results(actual: Sequence[Array], expected: Sequence[Any], tolerance: float = 1e-5) -> None:
    """Assert equal shapes, equal integers and close floats, with NaN and infinity in the same places.

    Args:
        actual: The arrays to check.
        expected: One for each of those.
        tolerance: The error allowed in floats, as a share of the largest expected value. 16-bit floats get at least
            their own precision.
    """
    if len(actual) != len(expected):
        raise AssertionError(f"there are {len(actual)} results, but {len(expected)} were expected")
    for index, (got, wanted) in enumerate(zip(actual, map(np.asarray, expected), strict=True)):
        if got.shape != wanted.shape:
            raise AssertionError(f"result {index} has the shape {got.shape}, but {wanted.shape} was expected")
        data_type = DataType.of(got.dtype)
        if data_type.is_float:
            wanted = wanted.astype(np.float64)
            largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            allowed = max(tolerance, _LEAST_TOLERANCE.get(data_type, 0)) * largest
            np.testing.assert_allclose(got.astype(np.float64), wanted, 0, allowed, err_msg=f"result {index}")
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=f"result {index}")
