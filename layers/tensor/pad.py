"""Declares Pad, which grows or crops a tensor at its edges."""

from collections.abc import Iterable, Sequence
from enum import auto

from netwright.core import (
    BaseDescriptor,
    Choice,
    Counterpart,
    Dim,
    Family,
    Operand,
    OutputSlot,
    TensorInfo,
    Trait,
    dims,
    layer_type,
    require,
)
from netwright.core.types.layout import Permutation, permuted
from netwright.layers.builders import apply, as_sizes, builder
from netwright.layers.checks import require_indices, require_one_element, require_per_tensor, require_shape

__all__ = ["PadDescriptor", "PaddingMode", "pad"]


class PaddingMode(Choice):
    """What `pad` puts around a tensor, shown here for 1 2 3. The names are NumPy's."""

    CONSTANT = auto()
    """0 0 | 1 2 3 | 0 0, or another value"""
    REFLECT = auto()
    """3 2 | 1 2 3 | 2 1"""
    SYMMETRIC = auto()
    """2 1 | 1 2 3 | 3 2"""
    EDGE = auto()
    """1 1 | 1 2 3 | 3 3"""
    WRAP = auto()
    """2 3 | 1 2 3 | 1 2"""


@layer_type("Pad")
class PadDescriptor(BaseDescriptor):
    """Adds (before, after) elements on each axis. Negative amounts crop, before anything is added.

    The inputs `pads` ([rank, 2]) and `value` take the place of the parameters of those names.
    """

    family = Family.MOVEMENT
    traits = Trait.JOINS
    parameter_inputs = ("pads", "value")
    pads: tuple[tuple[Dim, Dim], ...] | None = None
    mode: PaddingMode = PaddingMode.CONSTANT
    value: float = 0.0
    """What the constant mode adds. It is a real number even for a quantized tensor, unlike Arm NN's."""

    def __attrs_post_init__(self) -> None:
        for pair in self.pads or ():
            as_sizes("pads", pair)

    def infer(self, input: TensorInfo, pads: TensorInfo | None = None, value: TensorInfo | None = None) -> TensorInfo:
        require((self.pads is None) != (pads is None), "give the pads as a parameter or as an input, but not both")
        require_per_tensor("input", input)
        pairs: Sequence[Sequence[Dim]] = self.pads or ()
        if pads:
            require_indices("pads", pads)
            require_shape("pads", pads, (input.rank, 2), "a (before, after) pair for each axis")
            pairs = pads.known_values().tolist() if pads.is_small else [(dims.UNKNOWN, 0)] * input.rank
        require(len(pairs) == input.rank, f"{input} needs {input.rank} (before, after) pairs, not {len(pairs)}")
        self._check_value(input, value)
        for axis, (size, (before, after)) in enumerate(zip(input.shape, pairs, strict=True)):
            kept = size + dims.minimum(before, 0) + dims.minimum(after, 0)
            require(not dims.is_negative(kept), f"axis {axis} of {input} is too short to crop that much")
            require(
                self.mode is PaddingMode.CONSTANT or not dims.is_negative(kept - 1) or size + before + after == 0,
                f"axis {axis} has no elements to repeat; use the constant mode",
            )
        return input.with_shape(size + before + after for size, (before, after) in zip(input.shape, pairs, strict=True))

    def _check_value(self, input: TensorInfo, value: TensorInfo | None) -> None:
        if value:
            require_one_element("value", value)
            require(value.data_type is input.data_type, f"'value' is {value}, but the input is {input}")
        elif input.data_type.is_integer and not input.quantization:
            low, high = input.data_type.integer_range
            fits = low <= self.value <= high and self.value.is_integer()
            require(fits, f"the value {self.value} is not one of {input.data_type}")

    def commute(self, permutation: Permutation, *_: TensorInfo | None) -> Counterpart:
        if self.pads is None:
            return Counterpart(self, lists=[1])
        return Counterpart(self.with_changes(pads=permuted(self.pads, permutation)))


@builder
def pad(
    input: Operand,
    pads: Iterable[tuple[Dim, Dim]] | OutputSlot,
    *,
    mode: PaddingMode | str = PaddingMode.CONSTANT,
    value: float | OutputSlot = 0.0,
    name: str | None = None,
) -> OutputSlot:
    """Add elements at the edges of a tensor, like `np.pad`, or crop it.

    Args:
        input: The tensor to pad.
        pads: A (before, after) pair for every axis, or a slot of integers [rank, 2]. Negative amounts crop, before
            anything is added.
        mode: "constant", "reflect", "symmetric", "edge" or "wrap".
        value: What "constant" adds: a real number, even for a quantized input, or a slot with one element.

    Example:
        >>> x = nw.INetwork().add_input("x", nw.TensorInfo((4, 4)))
        >>> L.pad(x, [(1, 2), (0, -1)], mode="reflect").info.shape
        (7, 3)
    """
    descriptor = PadDescriptor(
        pads=None if isinstance(pads, OutputSlot) else pads,  # type: ignore[arg-type]
        mode=PaddingMode(mode),
        value=0.0 if isinstance(value, OutputSlot) else value,
    )
    computed = [operand if isinstance(operand, OutputSlot) else None for operand in (pads, value)]
    return apply(descriptor, input, *computed, name=name)
