"""Pads in every mode: each element of the output finds where it comes from."""

from collections.abc import Sequence

from netwright.backends.opencl.device import Tuning
from netwright.backends.opencl.language import Kernel, vector_type
from netwright.backends.opencl.results import Destination, Result
from netwright.backends.opencl.views import View
from netwright.layers import PaddingMode


def pad(
    input: View, befores: Sequence[int], mode: PaddingMode, value: View, destination: Destination, tuning: Tuning
) -> Kernel:
    """Write the kernel of a Pad. `input` has an axis and an element at least, and `value` is a scalar."""
    kernel, as_bits = Kernel("pad", tuning), not destination.links
    read, result = kernel.reads(input, as_bits=as_bits), Result(kernel, destination, as_bits=as_bits)
    filler = kernel.reads(value, as_bits=as_bits).load([]) if mode is PaddingMode.CONSTANT else None
    shape = destination.shape
    width = kernel.width(shape[-1])
    *outer, last = indices = kernel.grid(*shape, last_step=width)
    grown = [axis for axis, size in enumerate(input.shape) if size != shape[axis]]

    def origin(axis: int, index: str) -> str:
        return kernel.let("int", _origin(index, befores[axis], input.shape[axis], mode)) if axis in grown else index

    def loaded(index: str, place: str, lanes: int) -> str:
        element, at = read.load([*origins, place], lanes), [*outer, index]
        if filler is None or not grown:
            return element
        inside = " && ".join(f"(uint)({at[axis]} - {befores[axis]}) < {input.shape[axis]}u" for axis in grown)
        return f"({inside} ? {element} : ({vector_type(lanes, read.scalar)})({filler}))"

    origins, axis = [origin(*each) for each in enumerate(outer)], len(outer)
    if axis not in grown or width == 1:
        result.store(indices, loaded(last, origin(axis, last), width), width)
        return kernel
    kind, vector = vector_type(width, read.scalar), kernel.fresh("v")
    start = kernel.let("int", f"{last} - {befores[-1]}")
    kernel.line(f"{kind} {vector};")
    with kernel.block(f"if ({start} >= 0 && {start} + {width} <= {input.shape[-1]})"):
        kernel.line(f"{vector} = {loaded(last, start, width)};")
    with kernel.block("else"):
        lanes = [loaded(f"{last} + {n}", origin(axis, f"{last} + {n}"), 1) for n in range(width)]
        kernel.line(f"{vector} = ({kind})({', '.join(lanes)});")
    result.store(indices, vector, width)
    return kernel


def _origin(index: str, before: int, size: int, mode: PaddingMode) -> str:
    """The expression for the input position that an output `index` copies, which is always in range.

    Padding longer than the axis repeats.
    """
    shifted = f"({index} - {before})"
    if mode in (PaddingMode.CONSTANT, PaddingMode.EDGE) or size == 1:
        return f"clamp({shifted}, 0, {size - 1})"
    if mode is PaddingMode.WRAP:
        return f"((uint)({index}) + {-before % size}u) % {size}u"
    if mode is PaddingMode.REFLECT:
        phase = f"abs({shifted}) % {2 * size - 2}u"
        return f"min({phase}, {2 * size - 2}u - {phase})"
    phase = f"(uint)max({shifted}, -1 - {shifted}) % {2 * size}u"
    return f"min({phase}, {2 * size - 1}u - {phase})"
