"""Handles integers that are either a descriptor's field or, where the network computes them, an input."""

from collections.abc import Iterable
from typing import SupportsIndex

import numpy as np

from netwright.core import UNKNOWN, Dim, DimLike, Operand, OutputSlot, Shape, TensorInfo, dims, require
from netwright.core.types.tensor import as_const_tensor
from netwright.layers.builders import as_sizes
from netwright.layers.checks import require_indices, require_one_element, vector_of

Sizes = Iterable[DimLike] | SupportsIndex | OutputSlot
"""Integers and dimension names, or a vector that the network computes."""


def parameter_or_input(name: str, value: Sizes) -> tuple[Shape | None, OutputSlot | None]:
    """Sort a builder's argument into the descriptor's field and the layer's input, one of which is None."""
    if isinstance(value, OutputSlot):
        return None, value
    return as_sizes(name, [value] if isinstance(value, int | np.integer) else value), None  # type: ignore[arg-type]


def given_once(name: str, parameter: Shape | None, input: TensorInfo | None) -> Shape:
    """For a shape rule, return the values of the field or of the input. Exactly one of the two must be given."""
    require((parameter is None) != (input is None), f"give {name!r} as a parameter or as an input, but not both")
    return vector_of(name, input) if input else parameter or ()


def integer_of(slot: str, info: TensorInfo) -> Dim:
    """The one integer of an input, `UNKNOWN` where inference lacks it."""
    require_indices(slot, info)
    require_one_element(slot, info)
    value: Dim = UNKNOWN if info.elements is None else info.elements[0]
    return value


def data_operand(value: Operand, beside: TensorInfo | None = None) -> Operand:
    """Make a constant of data with its own type or that of `beside`, so that it does not take that of the indices."""
    return value if isinstance(value, OutputSlot) else as_const_tensor(value, beside)


def count_of(slot: str, info: TensorInfo) -> Dim:
    """The size that an input of one integer gives."""
    count = integer_of(slot, info)
    require(not dims.is_negative(count), f"{slot!r} is {count}, but must be 0 or more")
    return count
