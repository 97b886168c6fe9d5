"""Writes a kernel in OpenCL C. No text of the user's, such as a name, ever goes into it.

Values are strings: C expressions, or the names of variables. Sizes are written into the source. Offsets and strides
are arguments, so a window needs no kernel of its own.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from netwright.backends.opencl.device import Tuning
from netwright.backends.opencl.handles import IClTensorHandle
from netwright.backends.opencl.programs import Source
from netwright.backends.opencl.views import View
from netwright.core import DataType

Index = str | int
"""A C expression of type int."""
Argument = IClTensorHandle | np.generic

_BITS = {1: "uchar", 2: "ushort", 4: "uint", 8: "ulong"}
_SIGNED = {1: "char", 2: "short", 4: "int", 8: "long"}
_PLAIN_GROUP = 64


def vector_type(width: int, scalar: str = "float") -> str:
    """The C type of `width` scalars: `float4`, or plain `float` for one."""
    return scalar if width == 1 else f"{scalar}{width}"


def lane(vector: str, index: int, width: int) -> str:
    """The expression for one lane of a vector of `width`."""
    return vector if width == 1 else f"({vector}).s{index:x}"


def smaller(first: Index, second: Index) -> str:
    """The expression for the smaller of two ints. It avoids `min`, which some builds of PoCL call and do not inline."""
    return f"({first} < {second} ? {first} : {second})"


def literal(value: float) -> str:
    """The C literal for exactly the nearest float32."""
    with np.errstate(over="ignore"):
        single = float(np.float32(value))
    if math.isfinite(single):
        return f"({single!r}f)"
    return "NAN" if math.isnan(single) else "INFINITY" if single > 0 else "(-INFINITY)"


class Kernel:
    """Collects the source of one kernel, with its arguments and its range. `role` starts the kernel's name."""

    def __init__(self, role: str, tuning: Tuning) -> None:
        self.role, self.tuning = role, tuning
        self.arguments: list[Argument] = []
        self.global_size: tuple[int, ...] = (1,)
        self.group: tuple[int, ...] = (1,)
        self._parameters: list[str] = []
        self._prologue: list[str] = []
        self._lines: list[str] = []
        self._depth, self._numbers = 1, itertools.count()

    @property
    def source(self) -> Source:
        """All that has been written, as a whole function."""
        return Source(self.role, ", ".join(self._parameters), "\n".join(self._prologue + self._lines), self.group)

    def fresh(self, stem: str) -> str:
        """A name that this kernel has not used yet."""
        return f"{stem}{next(self._numbers)}"

    def line(self, *lines: str) -> None:
        """Add lines of C to the body."""
        self._lines += ["    " * self._depth + line for line in lines]

    def let(self, c_type: str, expression: Index, stem: str = "v") -> str:
        """Declare a constant with the value of `expression`, and return its name."""
        name = self.fresh(stem)
        self.line(f"const {c_type} {name} = {expression};")
        return name

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        """Put the lines that the body of a `with` adds in braces after `head`, such as an `if`."""
        self.line(f"{head} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    @contextmanager
    def loop(self, stop: Index, start: Index = 0, step: Index = 1, *, unroll: bool = False) -> Iterator[str]:
        """Put the lines that the body of a `with` adds in a `for` loop. It gives the counter's name."""
        counter = self.fresh("i")
        self.line(*["#pragma unroll"] * unroll)
        with self.block(f"for (int {counter} = {start}; {counter} < {stop}; {counter} += {step})"):
            yield counter

    def grid(self, *counts: int, last_step: int = 1, most_items: int = _PLAIN_GROUP) -> list[str]:
        """Set the range to a work-item for each index below `counts`, and return the names of its indices.

        The last index goes in steps of `last_step`, and a group has at most `most_items`. Spare work-items return.
        """
        counts = (*counts[:-1], -(-counts[-1] // last_step))
        total = math.prod(counts)
        size = min(_PLAIN_GROUP, most_items, self.tuning.group_size, total)
        self.groups((-(-total // size),), (size,))
        item = self.let("int", "get_global_id(0)", "item")
        self.line(*[f"if ({item} >= {total}) return;"] * bool(total % size))
        indices = self.unravel(item, counts)
        return [*indices[:-1], indices[-1] if last_step == 1 else self.let("int", f"{indices[-1]} * {last_step}", "x")]

    def groups(self, counts: Sequence[int], group: Sequence[int]) -> None:
        """Set the range by hand, for a kernel whose work-items cooperate."""
        self.group = tuple(group)
        self.global_size = tuple(count * size for count, size in zip(counts, group, strict=True))

    def unravel(self, flat: str, counts: Sequence[int]) -> list[str]:
        """Name the coordinates of a flat position in a row-major array of shape `counts`."""
        return [self.let("int", each, "x") for each in _digits(flat, counts)]

    def width(self, size: int) -> int:
        """The lanes to use along an axis of this size: all, unless too many would be idle."""
        width = self.tuning.lanes
        while width > 1 and size % width and size < 4 * width:
            width //= 2
        return width

    def reads(self, view: View, *, as_bits: bool = False) -> Tensor:
        """Pass a view to the kernel for reading.

        With `as_bits`, elements of any type are moved as unsigned integers.
        """
        return Tensor(self, view, as_bits, "const ")

    def writes(self, view: View, *, as_bits: bool = False) -> Tensor:
        """Pass a view to the kernel for writing. `as_bits` is as for `reads`."""
        return Tensor(self, view, as_bits, "")

    def parameter(self, c_type: str, value: Argument, stem: str = "p") -> str:
        """Add a parameter, with the argument that it will get, and return its name."""
        name = self.fresh(stem)
        self._parameters.append(f"{c_type} {name}")
        self.arguments.append(value)
        return name


class Tensor:
    """A view inside a kernel. Both float32 and float16 are loaded and stored as float.

    A vector runs along the last axis from a multiple of its width. Lanes past the end load as the last element and
    are not stored. Other indices must be in range.
    """

    def __init__(self, kernel: Kernel, view: View, as_bits: bool, qualifier: str) -> None:
        self._kernel, self.view, self.shape = kernel, view, view.shape
        self._is_half = view.data_type is DataType.FLOAT16 and not as_bits
        self._uses_built_ins = self._is_half or not kernel.tuning.is_cpu  # only CPUs need `_vector_at`
        names = _SIGNED if view.data_type.numpy.kind == "i" and not as_bits else _BITS
        self.scalar = "float" if view.data_type.is_float and not as_bits else names[view.data_type.numpy.itemsize]
        """The C type of what `load` gives and `store` takes."""
        assert as_bits or view.data_type not in (DataType.FLOAT64, DataType.BFLOAT16)
        stored = "half" if self._is_half else self.scalar
        self.pointer = kernel.parameter(f"__global {qualifier}{stored} *restrict", view.handle, "tensor")
        kernel._prologue.append(f"    {self.pointer} += {kernel.parameter('ulong', np.uint64(view.offset), 'offset')};")
        self._strides = [
            [str(step) if step in (0, 1) else kernel.parameter("int", np.int32(step), "stride") for _, step in axis]
            for axis in view.axes
        ]

    def position(self, indices: Sequence[Index]) -> str:
        """The expression for how many elements after `pointer` these indices lie."""
        terms = []
        for index, axis, strides in zip(indices, self.view.axes, self._strides, strict=True):
            digits = _digits(f"({index})", [size for size, _ in axis])
            terms += [f"{digit} * {stride}" for digit, stride in zip(digits, strides, strict=True) if stride != "0"]
        return " + ".join(term.removesuffix(" * 1") for term in terms) or "0"

    def load(self, indices: Sequence[Index], width: int = 1) -> str:
        """The expression that reads an element, or a vector of `width` from there on."""
        if width == 1:
            at = self.position(indices)
            return f"vload_half(0, {self.pointer} + {at})" if self._is_half else f"{self.pointer}[{at}]"
        *outer, last = indices
        size, kind, step = self.shape[-1], vector_type(width, self.scalar), self._lane_stride(width)
        if step == 0:
            return f"(({kind})({self.load(indices)}))"
        places = [smaller(f"{last} + {n}", size - 1) if size % width else f"{last} + {n}" for n in range(width)]
        gathered = f"(({kind})({', '.join(self.load([*outer, place]) for place in places)}))"
        if step != 1:
            return gathered
        address = f"{self.pointer} + {self.position(indices)}"
        built_in = f"vload{'_half' * self._is_half}{width}(0, {address})"
        whole = built_in if self._uses_built_ins else self._vector_at(address, width, "const ")
        return f"({last} + {width} <= {size} ? {whole} : {gathered})" if size % width else whole

    def store(self, indices: Sequence[Index], value: str, width: int = 1) -> None:
        """Add the lines that write an element, or a vector of `width` from there on."""
        kernel = self._kernel
        if width == 1:
            at = self.position(indices)
            half = f"vstore_half_rte({value}, 0, {self.pointer} + {at});"
            kernel.line(half if self._is_half else f"{self.pointer}[{at}] = {value};")
            return
        *outer, last = indices
        size, value = self.shape[-1], kernel.let(vector_type(width, self.scalar), value)
        address = f"{self.pointer} + {self.position(indices)}"
        built_in = f"{f'vstore_half{width}_rte' if self._is_half else f'vstore{width}'}({value}, 0, {address});"
        whole = built_in if self._uses_built_ins else f"{self._vector_at(address, width)} = {value};"
        is_dense = self._lane_stride(width) == 1
        if is_dense and not size % width:
            kernel.line(whole)
            return
        with kernel.block(f"if ({last} + {width} <= {size}) {whole} else" if is_dense else ""):
            for n in range(size % width if is_dense else width):
                with kernel.block(f"if ({last} + {n} < {size})" if size % width and not is_dense else ""):
                    self.store([*outer, f"{last} + {n}"], lane(value, n, width))

    def _vector_at(self, address: str, width: int, qualifier: str = "") -> str:
        """What `vload` and `vstore` reach, without the call that some builds of PoCL make of them."""
        attributes = f"__attribute__((packed, aligned({self.view.data_type.numpy.itemsize})))"
        holder = f"struct {attributes} {{ {vector_type(width, self.scalar)} lanes; }}"
        return f"((__global {qualifier}{holder} *)({address}))->lanes"

    def _lane_stride(self, width: int) -> int | None:
        """The elements between a vector's lanes, or None if a vector may straddle two runs."""
        *outer, (size, stride) = self.view.axes[-1] or ((1, 0),)
        return None if outer and size % width else stride


def _digits(flat: str, counts: Sequence[int]) -> list[str]:
    """The index along each of `counts` of a flat position, which is not negative."""
    if len(counts) == 1:
        return [flat]
    digits = []
    for axis, count in enumerate(counts):
        quotient = f"(uint){flat}" + f" / {math.prod(counts[axis + 1 :])}" * (axis + 1 < len(counts))
        digits.append("0" if count == 1 else f"(int)({quotient}{f' % {count}' * (axis > 0)})")
    return digits
