"""Makes the workloads of a plan whose shapes are fixed, and lists their steps between the caller's buffers."""

import itertools
from collections.abc import Sequence

import numpy as np

from netwright.backends.cpu import Target
from netwright.backends.cpu.runtime.program import NativeWorkload
from netwright.backends.cpu.standalone.program import Address, Copy, Region, StaticProgram
from netwright.core import Array, DataType, TensorInfo, UnsupportedError
from netwright.core.errors import bulleted
from netwright.core.progress import counted
from netwright.core.runtime.binding import Binding
from netwright.core.runtime.handles import HOST_MEMORY
from netwright.strategies.editing.states import CarriedState
from netwright.strategies.execution.plan import Plan
from netwright.strategies.execution.stage import Stage
from netwright.strategies.execution.steps import Location
from netwright.strategies.execution.tensors import Tensors


def flattened(
    plan: Plan, target: Target, inputs: Sequence[str], outputs: Sequence[str], carried: Sequence[CarriedState]
) -> StaticProgram:
    """List the steps of a run. The outputs and the state are written last, so a run that fails leaves them alone."""
    schedule, nothing = plan.schedule, Binding({}, {})
    arena, tensors = _allocated(plan)
    program = StaticProgram(target, arena)
    offsets = itertools.accumulate((each.info.nbytes for each in carried), initial=0)
    state = [(each, Address(Region.STATE, offset)) for each, offset in zip(carried, offsets, strict=False)]

    def placed(location: Location) -> tuple[Address, int]:
        array = np.ascontiguousarray(tensors.handle(location, nothing).map())  # only a constant may not be dense
        return program.place(array), array.nbytes

    sources = {name: Address(Region.INPUT, number) for number, name in enumerate(inputs)}
    for name, source in (sources | {each.input: address for each, address in state}).items():
        if name in schedule.inputs:  # or nothing reads it
            destination, size = placed(schedule.inputs[name])
            program.run.append(Copy(destination, source, size))

    stage, in_python = Stage(schedule.steps, tensors, schedule.types, plan.create_workload), []
    for step in counted(schedule.steps, "workloads"):
        workload = stage.workload(step, nothing)
        if isinstance(workload, NativeWorkload) and type(workload).execute is NativeWorkload.execute:
            program.add(workload)
        else:
            in_python.append(step.layer.fault(f"its workload, {type(workload).__name__}, runs Python"))
    if in_python:
        raise UnsupportedError(bulleted("only a `CpuWorkload` that leaves `execute` alone can be exported:", in_python))

    destinations = {name: Address(Region.OUTPUT, number) for number, name in enumerate(outputs)}
    for name, destination in (destinations | {each.output: address for each, address in state}).items():
        program.run.append(Copy(destination, *placed(schedule.outputs[name])))
    for each, address in state:
        first = np.ascontiguousarray(each.first_value())
        program.reset.append(Copy(address, program.place(first) if any(first.tobytes()) else None, first.nbytes))
    return program


def _allocated(plan: Plan) -> tuple[Array, Tensors]:
    """Give the plan's tensors an arena. It is never touched: only their places in it count."""
    schedule, (size, locations) = plan.schedule, plan.pooled.get(HOST_MEMORY, (0, []))
    places = [(schedule.types[each[0]], schedule.blocks[each].offset) for each in locations]
    whole, *handles = HOST_MEMORY.allocate(size, [(TensorInfo((size,), DataType.UINT8), 0), *places])
    return whole.map(), Tensors(schedule, {}, dict(zip(locations, handles, strict=True)))
