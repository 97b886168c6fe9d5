"""Moves elements of any type from one view to another. A transpose goes through local memory where that pays."""

import math
from collections.abc import Iterator

from netwright.backends.opencl.device import Tuning
from netwright.backends.opencl.language import Kernel
from netwright.backends.opencl.results import Destination, Result
from netwright.backends.opencl.views import View, fewest_axes

_TILE_SIDES = 32, 16, 8


def copies(destination: Destination, source: View, tuning: Tuning) -> Iterator[Kernel]:
    """Yield the kernel that fills `destination` from a `source` of its shape: none, if the two are the same memory."""
    output = destination.output
    if not output.size or (output.is_same_memory(source) and not destination.links):
        return
    shape = fewest_axes(output, source, *destination.operands)
    source, destination = source.reshaped(shape), destination.reshaped(shape)
    dense = next((axis for axis, runs in enumerate(source.axes[:-1]) if runs[-1][1] == 1), None)
    if dense is None or not tuning.stages or not (side := _tile_side(min(shape[dense], shape[-1]), source, tuning)):
        yield streamed("copy", source, destination, tuning)
    else:
        order = [*(axis for axis in range(len(shape) - 1) if axis != dense), dense, len(shape) - 1]
        yield _tiled_transpose(source.transposed(order), destination.transposed(order), side, tuning)


def streamed(role: str, source: View, destination: Destination, tuning: Tuning) -> Kernel:
    """Write the kernel that copies each element through the destination's chain, if it has one.

    The shapes are equal.
    """
    kernel, as_bits = Kernel(role, tuning), not destination.links
    read, result = kernel.reads(source, as_bits=as_bits), Result(kernel, destination, as_bits=as_bits)
    width = kernel.width(source.shape[-1])
    indices = kernel.grid(*source.shape, last_step=width)
    result.store(indices, read.load(indices, width), width)
    return kernel


def _tile_side(shortest: int, source: View, tuning: Tuning) -> int | None:
    itemsize = max(4, source.data_type.numpy.itemsize)
    fitting = (side for side in _TILE_SIDES if side * (side + 1) * itemsize <= tuning.local_bytes)
    return next((side for side in fitting if side <= min(shortest, tuning.group_size)), None)


def _tiled_transpose(source: View, destination: Destination, side: int, tuning: Tuning) -> Kernel:
    """Write a copy through square tiles of local memory, so that neighbours both read and write adjacent elements.

    The source is dense along its last axis but one. Work-items read along that, and write along the last.
    """
    kernel, as_bits = Kernel("transpose", tuning), not destination.links
    read, result = kernel.reads(source, as_bits=as_bits), Result(kernel, destination, as_bits=as_bits)
    *batch, rows, columns = source.shape
    counts, lines = (*batch, -(-rows // side), -(-columns // side)), min(side, tuning.group_size // side)
    kernel.groups((math.prod(counts),), (side * lines,))
    kernel.line(f"__local {read.scalar} tile[{side}][{side + 1}];")  # the spare column spreads a column over the banks
    *outer, down, across = kernel.unravel(kernel.let("int", "get_group_id(0)"), counts)
    first, place = kernel.unravel(kernel.let("int", "get_local_id(0)"), (lines, side))
    with kernel.loop(side, first, lines) as line:
        row, column = f"{down} * {side} + {place}", f"{across} * {side} + {line}"
        with kernel.block(f"if ({row} < {rows} && {column} < {columns})"):
            kernel.line(f"tile[{line}][{place}] = {read.load([*outer, row, column])};")
    kernel.line("barrier(CLK_LOCAL_MEM_FENCE);")
    with kernel.loop(side, first, lines) as line:
        row, column = f"{down} * {side} + {line}", f"{across} * {side} + {place}"
        with kernel.block(f"if ({row} < {rows} && {column} < {columns})"):
            result.store([*outer, row, column], f"tile[{place}][{line}]")
    return kernel
