"""Resamples any axes, by tables of the positions and weights that make each output position."""

from collections.abc import Mapping, Sequence

import attrs

from netwright.backends.opencl.device import Tuning
from netwright.backends.opencl.kernels.lines import SUM, Total
from netwright.backends.opencl.language import Kernel, Tensor, literal, vector_type
from netwright.backends.opencl.results import Destination, Result
from netwright.backends.opencl.views import View

_MOST_UNROLLED_TAPS = 2


@attrs.frozen
class AxisTables:
    """An `AxisSamples` on the device."""

    indices: View
    weights: View | None
    """None if each position copies one other."""
    outside: View | None
    """None if no position is."""


def resize(
    input: View, destination: Destination, tables: Mapping[int, AxisTables], extrapolation: float, tuning: Tuning
) -> Kernel:
    """Write the kernel that resamples the axes in `tables`. A position that lies outside gets `extrapolation`."""
    kernel, shape = Kernel("resize", tuning), destination.shape
    source, result = kernel.reads(input), Result(kernel, destination)
    width = 1 if len(shape) - 1 in tables else kernel.width(shape[-1])
    indices = kernel.grid(*shape, last_step=width)
    value = _sampled(kernel, source, indices, list(tables.items()), width)
    for axis, each in tables.items():
        if each.outside:
            is_outside, kind = kernel.reads(each.outside).load([indices[axis]]), vector_type(width)
            value = kernel.let(kind, f"{is_outside} ? ({kind}){literal(extrapolation)} : {value}")
    result.store(indices, value, width)
    return kernel


def _sampled(
    kernel: Kernel, source: Tensor, indices: Sequence[str], tables: Sequence[tuple[int, AxisTables]], width: int
) -> str:
    """Name the value at `indices`, which count output positions on the axes of `tables`, else input positions."""
    if not tables:
        return kernel.let(vector_type(width), source.load(indices, width))
    *inner, (axis, table) = tables

    def tapped(tap: str) -> str:
        index = kernel.let("int", kernel.reads(table.indices).load([indices[axis], tap]))
        return _sampled(kernel, source, [*indices[:axis], index, *indices[axis + 1 :]], inner, width)

    if table.weights is None:
        return tapped("0")
    taps = table.weights.shape[1]
    total = Total(kernel, SUM, width, taps)
    with kernel.loop(taps, unroll=taps <= _MOST_UNROLLED_TAPS) as tap:
        weight = kernel.let("float", kernel.reads(table.weights).load([indices[axis], tap]))
        with kernel.block(f"if ({weight} != 0.0f)"):  # it must add nothing, even to an infinity
            total.add(f"{weight} * {tapped(tap)}")
    return total.name
