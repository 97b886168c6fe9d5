"""Gives the caller's arrays to the devices that read or fill them, for the length of a run."""

from collections.abc import Mapping, Sequence

import attrs
import numpy as np

from netwright.core import Array, IImportHandle, ITensorHandle, MemoryImportError, OutputSlot, aligned_empty
from netwright.core.runtime.handles import PassthroughTensorHandle


@attrs.frozen(eq=False)
class IoBinding:
    """An input or output that goes straight between the caller's array and a device, imported or copied."""

    tensor: OutputSlot
    name: str
    is_input: bool
    caller: PassthroughTensorHandle
    device: ITensorHandle


def take_back(bindings: Sequence[IoBinding]) -> None:
    """Let go of the caller's arrays."""
    for binding in bindings:
        binding.caller.array = None
        if isinstance(binding.device, IImportHandle):
            binding.device.unimport()


def lend(
    bindings: Sequence[IoBinding], inputs: Mapping[str, Array], out: Mapping[str, Array], must_import: bool
) -> list[IoBinding]:
    """Give each binding its array, and import that where it can be. Return the bindings that need a copy."""
    bound: list[Array] = []
    copied = []
    for binding in bindings:
        info, reason = binding.device.info, None
        array = inputs[binding.name] if binding.is_input else out.get(binding.name)
        # OpenCL leaves buffers that overlap undefined, and a kernel could overwrite what it has yet to read.
        if array is not None and any(np.may_share_memory(array, other) for other in bound):
            reason = "it overlaps another input or output"
        elif array is not None and not array.flags.c_contiguous:
            reason = "it is not C-contiguous"
        if array is None or (reason and not binding.is_input):
            array = aligned_empty(info.static_shape, info.data_type.numpy)
        binding.caller.array = array
        bound.append(array)
        if not isinstance(binding.device, IImportHandle):
            copied.append(binding)
        elif reason := reason or binding.device.import_memory(array):
            if must_import:
                role = "input" if binding.is_input else "output"
                raise MemoryImportError(
                    f"the {role} {binding.name!r} cannot be imported: {reason}; "
                    "give it an array of its own from `nw.aligned_empty`, or compile without `import_memory=True`"
                )
            copied.append(binding)
    return copied
