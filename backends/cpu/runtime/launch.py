"""Pairs a kernel's machine code with its arguments, which may be expressions over named sizes."""

import functools
from collections.abc import Sequence
from typing import Any

import attrs

from netwright.backends.cpu.codegen.language import KernelSpec
from netwright.backends.cpu.codegen.target import Target
from netwright.backends.cpu.runtime.jit import CompiledKernel, compiled
from netwright.core import UNKNOWN, Array, Dim, SymbolicDim, TensorInfo, dims, require
from netwright.core.runtime.handles import HOST_MEMORY
from netwright.core.runtime.views import Buffer, View

WORKSPACE = Buffer()
"""Memory for what one workload's kernels hand to each other. Every workload has it from its start."""


class NeedsFixedSizesError(Exception):
    """Says that a workload has no kernels for every size, and must be made for each."""


def fixed(size: Dim) -> int:
    """Return a size that a kernel's code depends on. If it has a name, the workload is made for each size instead."""
    if not isinstance(size, int):
        raise NeedsFixedSizesError
    return size


def aligned_buffer(info: TensorInfo) -> Array:
    """Allocate an array that is aligned as the tensors of a plan are."""
    return HOST_MEMORY.allocate(info.nbytes, [(info, 0)])[0].map()


class Launch:
    """A kernel with its sizes and its buffers, which it keeps alive.

    Args:
        spec: The kernel.
        buffers: Dense arrays, or views, of which the kernel gets the first element's address.
        target: The processor.
        condition: It runs only at sizes where this is above 0.
        workspace: The bytes of `WORKSPACE` that its workload uses.
    """

    def __init__(
        self, spec: KernelSpec, buffers: Sequence[Array | View], target: Target, condition: Dim = 1, workspace: Dim = 0
    ) -> None:
        require(
            all(isinstance(each, View) or (each.flags.c_contiguous and each.flags.aligned) for each in buffers),
            "CpuAcc needs dense, aligned arrays in its handles; use `np.ascontiguousarray`",
        )
        self.buffers = [each if isinstance(each, View) else View.of(each) for each in buffers]
        self.condition, self.workspace, self.cost, sizes = condition, workspace, spec.cost, list(spec.sizes)
        self.spec: KernelSpec = _by_position(spec, sizes, {})
        self.sizes, self.addresses = sizes, [view.address for view in self.buffers]
        if any(each is UNKNOWN for each in (condition, workspace, *sizes, *self.addresses)):  # too long an expression
            raise NeedsFixedSizesError
        self._target = target

    @functools.cached_property
    def kernel(self) -> CompiledKernel:
        """The machine code, in this process. A launch that is exported never asks for it."""
        return compiled(self.spec, self._target)


def _by_position(value: Any, sizes: list[Dim], names: dict[SymbolicDim, Dim]) -> Any:
    """Append each symbolic size in a spec's fields to `sizes`, and put its position there as a name in its place.

    So specs that differ only in those sizes become equal, and share their code.
    """
    if isinstance(value, SymbolicDim):
        if value not in names:
            names[value] = dims.as_dim(str(len(sizes)))
            sizes.append(value)
        return names[value]
    if type(value) is tuple:
        items = [_by_position(each, sizes, names) for each in value]
        return value if all(new is old for new, old in zip(items, value, strict=True)) else tuple(items)
    if not attrs.has(type(value)):
        return value
    compared = [field for field in attrs.fields(type(value)) if field.eq and not field.eq_key]
    parts = [(field.alias, getattr(value, field.name)) for field in compared]
    changes = {name: new for name, old in parts if (new := _by_position(old, sizes, names)) is not old}
    return attrs.evolve(value, **changes) if changes else value
