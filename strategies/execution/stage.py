"""Runs the steps between two pauses. Their workloads are made once if they can be, and bound to each set of sizes."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs

from netwright.core import (
    BaseWorkload,
    ExecutionError,
    FileError,
    InvalidArgumentError,
    IWorkload,
    IWorkloadFactory,
    Layer,
    QueueDescriptor,
    QueueDescriptorWithParameters,
    ValidationError,
)
from netwright.core.progress import counted
from netwright.core.runtime.binding import Binding, Unbound
from netwright.core.runtime.queue_descriptor import create_queue_descriptor
from netwright.strategies.execution.sizes import held_sizes
from netwright.strategies.execution.steps import CopyObserver, Observer, Step
from netwright.strategies.execution.tensor_types import TensorTypes, descriptor_at
from netwright.strategies.execution.tensors import Tensors

CreateWorkload = Callable[[IWorkloadFactory, Layer, QueueDescriptorWithParameters[Any]], IWorkload]
_Work = Sequence[tuple[Step, IWorkload]]


@attrs.frozen
class _Stretch:
    """Consecutive steps of one backend. If their workloads serve every size, it has them, and also linked."""

    steps: Sequence[Step]
    workloads: _Work | None = None
    linked: _Work = ()


class Stage:
    """The workloads of some steps, in one run context."""

    def __init__(self, steps: Sequence[Step], tensors: Tensors, types: TensorTypes, create: CreateWorkload) -> None:
        self._steps, self._tensors, self._types, self._create = steps, tensors, types, create
        self._stretches: list[_Stretch] | None = None
        self._names = {step: types.varying_names(step.layer) for step in steps if not step.is_copy}

    def bind(self, binding: Binding) -> "BoundStage":
        """Make ready to run at these sizes. A workload that cannot take them raises a `ValidationError`."""
        made: dict[Step, IWorkload] = {}
        if self._stretches is None:
            made = {step: self.workload(step, binding) for step in counted(self._steps, "workloads")}
            self._stretches = list(self._stretches_of(made))
        single: list[_Work] = []
        linked: list[tuple[Step, IWorkload]] = []
        for stretch in self._stretches:
            own = stretch.workloads or [
                (step, made.get(step) or self.workload(step, binding)) for step in stretch.steps
            ]
            single.append(own)
            linked += _bound(stretch.linked if stretch.workloads else _linked(own), binding)
        return BoundStage(binding, self._tensors, single, linked)

    def _stretches_of(self, made: dict[Step, IWorkload]) -> Iterator[_Stretch]:
        def kind(step: Step) -> tuple[IWorkloadFactory, bool]:
            return step.factory, made[step].takes_any_size or not self._varies(step)

        for (_, lasts), group in itertools.groupby(self._steps, kind):
            steps = list(group)
            workloads = [(step, made[step]) for step in steps]
            yield _Stretch(steps, workloads, _linked(workloads)) if lasts else _Stretch(steps)

    def _varies(self, step: Step) -> bool:
        locations = filter(None, (*step.inputs, *step.outputs))
        return bool(self._names.get(step)) or any(map(self._tensors.varies, locations))

    def workload(self, step: Step, binding: Binding) -> IWorkload:
        """Make the workload of one step, at these sizes."""
        inputs = [each and self._tensors.handle(each, binding) for each in step.inputs]
        outputs = [self._tensors.handle(each, binding) for each in step.outputs]
        if step.is_copy:
            return step.factory.create_copy(QueueDescriptor(inputs, outputs))
        descriptor, names = step.layer.descriptor, self._names[step]
        bound = descriptor_at(descriptor, {name: binding[name] for name in names}) if names else descriptor
        data = create_queue_descriptor(bound, inputs, outputs)
        if not self._varies(step):
            return self._create(step.factory, step.layer, data)
        if not held_sizes(bound):
            data.unbound = Unbound(descriptor, binding, self._types.typical)
        try:
            return self._create(step.factory, step.layer, data)
        except InvalidArgumentError as error:
            raise ValidationError([step.layer.fault(str(error))]) from error


@attrs.define(slots=False)
class BoundStage:
    """A stage at one set of sizes."""

    binding: Binding
    _tensors: Tensors
    _stretches: Sequence[_Work]
    _linked: _Work
    """The work in as few calls as the backends can make it, for runs that nobody observes."""

    def execute(self, observer: Observer | None) -> None:
        """Run the steps, and show `observer` what each computes."""
        for step, workload in self._single if observer else self._linked:
            try:
                workload.execute()
            except FileError:
                raise  # damaged weights, found as they are first read
            except Exception as error:
                raise ExecutionError(str(step.layer.fault(f"failed while running: {error}"))) from error
            if observer and not step.is_copy:
                for location in step.outputs:
                    observer(location[0], self._tensors.handle(location, self.binding), step.factory.backend_id)
            elif observer and isinstance(observer, CopyObserver):
                observer.copied(step)

    @functools.cached_property
    def _single(self) -> _Work:
        return [pair for stretch in self._stretches for pair in _bound(stretch, self.binding)]


def _bound(work: _Work, binding: Binding) -> _Work:
    return [(step, workload.bind(binding) if workload.takes_any_size else workload) for step, workload in work]


def _linked(work: _Work) -> _Work:
    """Let a backend join its workloads, and pair each result with the step to blame for its errors.

    That is the step whose queue descriptor it has, or else the first.
    """
    steps, own = zip(*work, strict=True)
    step_of = dict(zip(map(_identity, own), steps, strict=True))
    return [(step_of.get(_identity(each), steps[0]), each) for each in steps[0].factory.link(own)]


def _identity(workload: IWorkload) -> int:
    return id(workload.data if isinstance(workload, BaseWorkload) else workload)
