"""Decides when a sum is too long for float32.

Each addition rounds to the size of the total so far, and with terms that are alike the errors all lean one way.
"""

from typing import Any

import numpy as np


def is_long_sum(terms: int) -> bool:
    """Whether adding so many terms one by one could drift by more than a few millionths."""
    return terms > 256


def sum_type(dtype: np.dtype[Any], terms: int) -> np.dtype[Any]:
    """The type to add in. NumPy itself sums pairwise only along an axis that is contiguous."""
    return np.dtype(np.float64) if dtype.kind == "f" and is_long_sum(terms) else dtype
