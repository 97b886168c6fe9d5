"""Picks elements by index. An index out of range reads the nearest element, and `extremes` lets the host report it."""

from netwright.backends.opencl.device import Tuning
from netwright.backends.opencl.language import Kernel, Tensor
from netwright.backends.opencl.views import View


def gather(input: View, indices: View, output: View, tuning: Tuning) -> Kernel:
    """Write the kernel that picks slices.

    It goes from [batch, outer, *sizes, inner] by indices [batch, count, len(sizes)] to [batch, outer, count, inner].
    """
    kernel = Kernel("gather", tuning)
    read, chosen, written = _tensors(kernel, input, indices, output)
    width = kernel.width(output.shape[-1])
    batch, outer, entry, inner = kernel.grid(*output.shape, last_step=width)
    places = [_place(kernel, chosen, [batch, entry, str(n)], size) for n, size in enumerate(input.shape[2:-1])]
    written.store([batch, outer, entry, inner], read.load([batch, outer, *places, inner], width), width)
    return kernel


def gather_elements(input: View, indices: View, output: View, axis: int, tuning: Tuning) -> Kernel:
    """Write the kernel in which each element has an index of its own along `axis`."""
    kernel = Kernel("gather_elements", tuning)
    read, chosen, written = _tensors(kernel, input, indices, output)
    at = kernel.grid(*output.shape)
    written.store(at, read.load([*at[:axis], _place(kernel, chosen, at, input.shape[axis]), *at[axis + 1 :]]))
    return kernel


def extremes(indices: View, found: View, tuning: Tuning) -> Kernel:
    """Write the kernel that finds the least and the greatest index in each share of the rows, of which none is empty.

    It goes from [count, depth] to [2, shares, depth].
    """
    kernel = Kernel("extremes", tuning)
    read, written = kernel.reads(indices), kernel.writes(found)
    share, column = kernel.grid(*found.shape[1:])
    kernel.line(f"{read.scalar} least = {read.load([share, column])}, greatest = least;")
    with kernel.loop(indices.shape[0], share, found.shape[1]) as row:
        index = kernel.let(read.scalar, read.load([row, column]))
        kernel.line(f"least = min(least, {index});", f"greatest = max(greatest, {index});")
    written.store([0, share, column], "least")
    written.store([1, share, column], "greatest")
    return kernel


def _tensors(kernel: Kernel, input: View, indices: View, output: View) -> tuple[Tensor, Tensor, Tensor]:
    return kernel.reads(input, as_bits=True), kernel.reads(indices), kernel.writes(output, as_bits=True)


def _place(kernel: Kernel, indices: Tensor, at: list[str], size: int) -> str:
    kind = {"long": "long", "ulong": "ulong", "uint": "uint"}.get(indices.scalar, "int")
    index = kernel.let(kind, indices.load(at))
    return kernel.let("int", f"clamp({index} < 0 ? {index} + {size} : {index}, ({kind})0, ({kind}){size - 1})")
