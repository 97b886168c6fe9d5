from collections.abc import Callable
from typing import Any

import numpy as np

from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.core import Array
from netwright.layers import ElementwiseUnaryDescriptor
from netwright.layers import UnaryOperation as U

__all__ = ["RefElementwiseUnaryWorkload"]

_FORMULAS: dict[U, Callable[[Array], Any]] = {
    U.ABSOLUTE: np.abs,
    U.NEGATIVE: np.negative,
    U.SQUARE: np.square,
    U.SQRT: np.sqrt,
    U.RSQRT: lambda x: 1 / np.sqrt(x),
    U.EXP: np.exp,
    U.LOG: np.log,
}


@ref_workload(ElementwiseUnaryDescriptor)
class RefElementwiseUnaryWorkload(RefWorkload[ElementwiseUnaryDescriptor]):
    def compute(self, input: Array) -> Array:
        return np.asarray(_FORMULAS[self.parameters.operation](input))
