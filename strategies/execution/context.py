"""A run context: buffers and the workloads bound to them. One run uses it at a time."""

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

Watch = Callable[[OutputSlot, ITensorHandle, BackendId | None], None]
"""Told of each tensor as soon as it has its value."""
Place = tuple[OutputSlot, IMemory | None]
"""A tensor in one memory, or with None in the caller's array. A tensor that crosses has several places."""


@attrs.frozen
class Step:
    layer: Layer
    factory: IWorkloadFactory
    inputs: Sequence[Place | None]
    outputs: Sequence[Place]
    is_copy: bool = False
    """Whether it only carries a tensor to or from the factory's memory, for `layer`."""


@runtime_checkable
class CopyWatch(Protocol):
    """A `Watch` that is also told of each copy between memories."""

    def copied(self, step: Step) -> None: ...


@attrs.frozen(eq=False)
class Loan:
    """An input or output that goes straight between the caller's array and a device."""

    tensor: OutputSlot
    name: str
    is_input: bool
    caller: PassthroughTensorHandle
    device: ITensorHandle


@attrs.frozen
class RunContext:
    inputs: Mapping[str, tuple[OutputSlot, ITensorHandle]]
    """Those that the host's backends read."""
    outputs: Mapping[str, ITensorHandle]
    loans: Sequence[Loan]
    workloads: Sequence[tuple[Step, IWorkload]]
    handles: Mapping[Place, ITensorHandle]
    linked: Sequence[tuple[Step, IWorkload]]
    """The same work in as few calls as the backends can make it, for runs that nobody watches."""

    def run(
        self, inputs: Mapping[str, Array], out: Mapping[str, Array] | None, watch: Watch | None
    ) -> dict[str, Array]:
        self._execute(inputs, watch)
        return delivered({name: handle.read() for name, handle in self.outputs.items()}, out)

    def run_on_loan(
        self, inputs: Mapping[str, Array], out: Mapping[str, Array] | None, watch: Watch | None, must_import: bool
    ) -> tuple[dict[str, Array], list[Loan]]:
        """Also returns the loans whose arrays were not imported."""
        out = {} if out is None else out
        check_out(out, {name: handle.info for name, handle in self.outputs.items()})
        try:
            copied = self._borrow(inputs, out, must_import)
            for loan in self.loans if watch else ():
                if watch and loan.is_input:
                    watch(loan.tensor, loan.caller, None)
            self._execute(inputs, watch)
            lent = {loan.name: loan.caller.map() for loan in self.loans if not loan.is_input}
            ready = {name: array for name, array in lent.items() if out.get(name, array) is array}
            rest = {name: handle.read() for name, handle in self.outputs.items() if name not in ready}
            ready |= delivered(rest, {name: array for name, array in out.items() if name in rest})
            self._give_back()
        except BaseException:  # unlike `finally`, this also covers Ctrl-C while giving back
            self._give_back()
            raise
        return {name: ready[name] for name in self.outputs}, copied

    def _give_back(self) -> None:
        for loan in self.loans:
            loan.caller.array = None
            if isinstance(loan.device, IImportHandle):
                loan.device.unimport()

    def _borrow(self, inputs: Mapping[str, Array], out: Mapping[str, Array], must_import: bool) -> list[Loan]:
        lent: list[Array] = []
        copied = []
        for loan in self.loans:
            info, reason = loan.device.info, None
            array = inputs[loan.name] if loan.is_input else out.get(loan.name)
            # OpenCL leaves buffers that overlap undefined, and a kernel could overwrite what it has yet to read.
            if array is not None and any(np.may_share_memory(array, other) for other in lent):
                reason = "it overlaps another input or output"
            elif array is not None and not array.flags.c_contiguous:
                reason = "it is not C-contiguous"
            if array is None or (reason and not loan.is_input):
                array = aligned_empty(info.static_shape, info.data_type.numpy)
            loan.caller.array = array
            lent.append(array)
            if not isinstance(loan.device, IImportHandle):
                copied.append(loan)
            elif reason := reason or loan.device.import_memory(array):
                if must_import:
                    raise MemoryImportError(
                        f"the {'input' if loan.is_input else 'output'} {loan.name!r} cannot be imported: {reason}; "
                        "give it an array of its own from `nw.aligned_empty`, or compile without `import_memory=True`"
                    )
                copied.append(loan)
        return copied

    def _execute(self, inputs: Mapping[str, Array], watch: Watch | None) -> None:
        for name, (tensor, handle) in self.inputs.items():
            handle.write(inputs[name])
            if watch:
                watch(tensor, handle, None)
        for step, workload in self.workloads if watch else self.linked:
            try:
                workload.execute()
            except FileError:
                raise  # damaged weights, found as they are first read
            except Exception as error:
                raise ExecutionError(str(step.layer.fault(f"failed while running: {error}"))) from error
            if watch and not step.is_copy:
                for place in step.outputs:
                    watch(place[0], self.handles[place], step.factory.backend_id)
            elif watch and isinstance(watch, CopyWatch):
                watch.copied(step)
