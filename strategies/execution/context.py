"""Runs the workloads of a plan on one set of buffers, which one run uses at a time."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol, runtime_checkable

import attrs
import numpy as np

from netwright.core import (
    Array,
    BackendId,
    ExecutionError,
    FileError,
    IImportHandle,
    IMemory,
    ITensorHandle,
    IWorkload,
    IWorkloadFactory,
    Layer,
    MemoryImportError,
    OutputSlot,
    aligned_empty,
)
from netwright.core.runtime.handles import PassthroughTensorHandle
from netwright.strategies.execution.arguments import check_out, delivered

Observer = Callable[[OutputSlot, ITensorHandle, BackendId | None], None]
"""A function that is told of each tensor as soon as it has its value."""
Location = tuple[OutputSlot, IMemory | None]
"""A tensor in one memory, or with None in the caller's array. A tensor that crosses has several locations."""


@attrs.frozen
class Step:
    """One workload of a run: a layer or a copy, with its backend and the tensors that it reads and writes."""

    layer: Layer
    factory: IWorkloadFactory
    inputs: Sequence[Location | None]
    outputs: Sequence[Location]
    is_copy: bool = False
    """Whether it only carries a tensor to or from the factory's memory, for `layer`."""


@runtime_checkable
class CopyObserver(Protocol):
    """An `Observer` that is also told of each copy between memories."""

    def copied(self, step: Step) -> None: ...


@attrs.frozen(eq=False)
class IoBinding:
    """An input or output that goes straight between the caller's array and a device, imported or copied."""

    tensor: OutputSlot
    name: str
    is_input: bool
    caller: PassthroughTensorHandle
    device: ITensorHandle


@attrs.frozen
class RunContext:
    """The buffers of a run, and the workloads that are bound to them."""

    inputs: Mapping[str, tuple[OutputSlot, ITensorHandle]]
    """The inputs that the host's backends read."""
    outputs: Mapping[str, ITensorHandle]
    bindings: Sequence[IoBinding]
    workloads: Sequence[tuple[Step, IWorkload]]
    handles: Mapping[Location, ITensorHandle]
    linked: Sequence[tuple[Step, IWorkload]]
    """The same work in as few calls as the backends can make it, for runs that nobody observes."""

    def run(
        self, inputs: Mapping[str, Array], out: Mapping[str, Array] | None, observer: Observer | None
    ) -> dict[str, Array]:
        """Run a plan whose inputs and outputs all lie in the host's memory."""
        self._execute(inputs, observer)
        return delivered({name: handle.read() for name, handle in self.outputs.items()}, out)

    def run_bound(
        self, inputs: Mapping[str, Array], out: Mapping[str, Array] | None, observer: Observer | None, must_import: bool
    ) -> tuple[dict[str, Array], list[IoBinding]]:
        """Run with the caller's arrays bound to devices. Also return the bindings that were copied, not imported."""
        out = {} if out is None else out
        check_out(out, {name: handle.info for name, handle in self.outputs.items()})
        try:
            copied = self._bind(inputs, out, must_import)
            for binding in self.bindings:
                if observer and binding.is_input:
                    observer(binding.tensor, binding.caller, None)
            self._execute(inputs, observer)
            bound = {binding.name: binding.caller.map() for binding in self.bindings if not binding.is_input}
            ready = {name: array for name, array in bound.items() if out.get(name, array) is array}
            rest = {name: handle.read() for name, handle in self.outputs.items() if name not in ready}
            ready |= delivered(rest, {name: array for name, array in out.items() if name in rest})
            self._unbind()
        except BaseException:  # unlike `finally`, this also covers Ctrl-C while unbinding
            self._unbind()
            raise
        return {name: ready[name] for name in self.outputs}, copied

    def _unbind(self) -> None:
        for binding in self.bindings:
            binding.caller.array = None
            if isinstance(binding.device, IImportHandle):
                binding.device.unimport()

    def _bind(self, inputs: Mapping[str, Array], out: Mapping[str, Array], must_import: bool) -> list[IoBinding]:
        """Give each binding its array, and import that where it can be. Return the bindings that need a copy."""
        bound: list[Array] = []
        copied = []
        for binding in self.bindings:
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

    def _execute(self, inputs: Mapping[str, Array], observer: Observer | None) -> None:
        for name, (tensor, handle) in self.inputs.items():
            handle.write(inputs[name])
            if observer:
                observer(tensor, handle, None)
        for step, workload in self.workloads if observer else self.linked:
            try:
                workload.execute()
            except FileError:
                raise  # damaged weights, found as they are first read
            except Exception as error:
                raise ExecutionError(str(step.layer.fault(f"failed while running: {error}"))) from error
            if observer and not step.is_copy:
                for location in step.outputs:
                    observer(location[0], self.handles[location], step.factory.backend_id)
            elif observer and isinstance(observer, CopyObserver):
                observer.copied(step)
