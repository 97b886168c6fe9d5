"""Holds a compiled network, and runs it."""

import functools
import weakref
from collections import OrderedDict
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any

from netwright.core import (
    Array,
    BackendId,
    ConstTensor,
    INetwork,
    InvalidArgumentError,
    ITensorHandle,
    IWorkloadFactory,
    OutputSlot,
    TensorInfo,
    ValidationError,
    require,
)
from netwright.core.graph.traversal import is_stateful, with_bodies
from netwright.core.locks import Lock
from netwright.core.types.storage import MappedFile
from netwright.layers import ReadStateDescriptor
from netwright.strategies.decompositions.registry import is_stock
from netwright.strategies.execution.arguments import (
    bound_sizes,
    cannot_take,
    checked_inputs,
    checked_state,
    named_inputs,
)
from netwright.strategies.execution.assignment import Assignment
from netwright.strategies.execution.blas import with_blas_limit
from netwright.strategies.execution.context import MOST_BINDINGS
from netwright.strategies.execution.edges import Edge
from netwright.strategies.execution.lowering import at_sizes, copied
from netwright.strategies.execution.observation import Debug, KnownTensors, ObservedTensor, UserLayers, user_tensor
from netwright.strategies.execution.plan import Plan, Shapes
from netwright.strategies.execution.pool import ContextPool
from netwright.strategies.execution.shape_checks import Doubt
from netwright.strategies.execution.stage import CreateWorkload
from netwright.strategies.execution.state_view import StateView
from netwright.strategies.execution.steps import Observer

if TYPE_CHECKING:
    from netwright.strategies.execution.executor import Executor

_MOST_IDLE_BYTES = 2**28
_Finish = Callable[[dict[str, Array]], dict[str, Array]]
"""The last part of a run, whose failure also leaves the state as it was."""


class CompiledModel:
    """A network ready to run, which later edits to that network do not affect. Threads may share it.

    `model(*arrays)` runs it on the inputs in order or by keyword, and returns the only output, or else a tuple.
    It is planned once for all input shapes, unless one of its backends needs concrete ones, as OpenCL does.
    The runs of a network with state take turns. A pickled model is compiled again where it is loaded.
    """

    def __init__(
        self,
        assignment: Assignment,
        create_workload: CreateWorkload,
        is_nested: bool,
        folds_shapes: bool,
        known: KnownTensors,
        user_layers: UserLayers,
        executor: "Executor",
        bodies: "Bodies",
    ) -> None:
        self._executor, self._bodies = executor, bodies
        self._known, self.user_layers, self._is_nested = known, user_layers, is_nested
        self.assignment, self._create_workload, self._folds_shapes = assignment, create_workload, folds_shapes
        self._state = assignment.factories[0].options.state
        self._keeps_state = not is_nested and any(map(is_stateful, assignment.network.layers))
        self.input_infos: Mapping[str, TensorInfo] = assignment.network.input_infos
        self.input_defaults: Mapping[str, ConstTensor] = assignment.network.input_defaults
        """The values of the inputs that a run may leave out."""
        self.output_infos: Mapping[str, TensorInfo] = assignment.network.output_infos
        self.placement: dict[str, BackendId] = assignment.placement
        """The backend of each computing layer, fused or not. Layers in bodies are listed by their path."""
        self.refusals: dict[str, dict[BackendId, str]] = assignment.refusals
        """For each layer that fell back, the reason that each preferred backend gave."""
        self._mapped_files = set() if is_nested else _mapped_files(assignment.network)
        backends = set(assignment.factory_of.values())
        self._plans_each_shape = any(factory.plans_each_shape for factory in backends)
        self._plans: OrderedDict[Shapes | None, ContextPool] = OrderedDict()
        self._latest: tuple[Shapes | None, ContextPool] | None = None
        self._lock = Lock()
        uses_numpy = any(factory.backend_id != BackendId.CpuAcc for factory in backends)
        self._blas_threads = assignment.factories[0].options.threads if uses_numpy else None
        _release_with(self, assignment.network)
        if not is_nested:
            factories = list(map(weakref.ref, assignment.factories))
            weakref.finalize(self, _release_backends, weakref.ref(bodies), factories).atexit = False
        if not is_nested and all(info.is_static for info in self.input_infos.values()):
            shapes = tuple(info.static_shape for info in self.input_infos.values())
            self.plan_for(shapes).prepare(shapes)  # so that compiling, not the first run, pays for kernels
        elif not (is_nested or self._plans_each_shape):
            self.plan_for(())

    @property
    def input_names(self) -> list[str]:
        """The names of the inputs, in order."""
        return list(self.input_infos)

    @property
    def output_names(self) -> list[str]:
        """The names of the outputs, in order."""
        return list(self.output_infos)

    @property
    def edges(self) -> list[Edge]:
        """How each tensor gets from one backend to another, or between the caller and a backend, in the latest run.

        Before the first run it tells what suitable arrays would get, and is empty if a device still awaits the shapes.
        """
        return self._latest[1].edges if self._latest else []

    def __call__(self, /, *arrays: Any, **named: Any) -> Any:
        """Run on the inputs in order or by name, and return the only output, or else a tuple of them all."""
        results = tuple(self.run(named_inputs(self.input_infos, arrays, named)).values())
        return results[0] if len(results) == 1 else results

    def run(
        self, inputs: Mapping[str, Any], out: Mapping[str, Array] | None = None, *, debug: Debug | None = None
    ) -> dict[str, Array]:
        """Run the network, and return its outputs by name, in order: fresh arrays, except for those given in `out`.

        Inputs may have any strides. Float64 arrays and Python numbers are converted, and so are integers of another
        type whose values fit, unless the input is quantized. Other types must match.
        `debug(name, array)` is called once for each of the network's tensors that the run really computes, with a
        copy in the network's layout, and for each input and output.
        """
        if debug is None:
            return self.run_steps(inputs, out, None)
        require(callable(debug), f"`debug` is a function of a tensor's name and its array, not {debug!r:.80}")
        reported: set[str] = set()

        def report(seen: ObservedTensor) -> None:
            if seen.name not in reported:
                reported.add(seen.name)
                debug(seen.name, seen.read())

        def report_rest(results: dict[str, Array]) -> dict[str, Array]:
            for name, result in results.items():
                if name not in reported:
                    debug(name, result.copy())
            return results

        return self.run_observed(inputs, report, out, report_rest)

    def run_observed(
        self,
        inputs: Mapping[str, Any],
        see: Callable[[ObservedTensor], None],
        out: Mapping[str, Array] | None = None,
        finish: _Finish | None = None,
    ) -> dict[str, Array]:
        """Run, and show `see` each of the user's tensors. One that the run holds in two layouts is seen twice."""

        def observer(tensor: OutputSlot, handle: ITensorHandle, backend: BackendId | None) -> None:
            if seen := user_tensor(tensor, handle, backend, self._known):
                see(seen)

        return self.run_steps(inputs, out, observer, finish)

    def run_steps(
        self,
        inputs: Mapping[str, Any],
        out: Mapping[str, Array] | None,
        observer: Observer | None,
        finish: _Finish | None = None,
    ) -> dict[str, Array]:
        """Run, and show `observer` each tensor as the backends hold it, after the workload that computes it."""
        arrays = checked_inputs(self.input_infos, inputs, self.input_defaults)
        for file in self._mapped_files:
            file.check()
        shapes = tuple([array.shape for array in arrays.values()])
        plan = self.plan_for(shapes)
        if not (finish or self._mapped_files or self._blas_threads or self._keeps_state):
            return plan.run(arrays, shapes, out, observer)

        def run() -> dict[str, Array]:
            results = plan.run(arrays, shapes, out, observer)
            for file in self._mapped_files:  # it may have been written to during the run
                file.check()
            return finish(results) if finish else results

        limited = functools.partial(with_blas_limit, self._blas_threads, run) if self._blas_threads else run
        return self._state.advance(limited) if self._keeps_state else limited()

    @property
    def state(self) -> dict[str, Array]:
        """A read-only copy of the variables that runs have written so far. Assigning into it raises an error."""
        return StateView(self._state.snapshot())

    def set_state(self, values: Mapping[str, Any]) -> None:
        """Make the next run start from copies of `values`, a dict of arrays by variable. Others stay as they are.

        `model.set_state(other.state)` goes on where another model of the same network is.
        """
        reads = [layer for layer in with_bodies(self.assignment.network.layers) if layer.outputs]
        declared = {
            read.variable: read.with_length(layer.output.info)
            for layer in reads
            if isinstance(read := layer.descriptor, ReadStateDescriptor)
        }
        self._state.update(checked_state({**dict.fromkeys(self._state.variables), **declared}, values))

    def reset_state(self) -> None:
        """Make the next run start from each variable's initial value."""
        self._state.reset()

    def release_memory(self) -> None:
        """Give back the working memory that runs have grown to. The next run takes what it needs again."""

        def release() -> dict[str, Array]:
            for model in (self, *list(self._bodies.values())):
                model._release_plans()
            return {}

        self._state.advance(release)  # as a run that writes nothing, since runs with state share its buffers
        for factory in self.assignment.factories:
            factory.release_memory()

    def _release_plans(self) -> None:
        with self._lock:
            for key in list(self._plans)[:-1]:
                del self._plans[key]
            for plan in self._plans.values():
                plan.release_memory()

    def __reduce__(self) -> tuple[Any, ...]:
        history = self._known, self.user_layers, self.placement, self.refusals, self._state.snapshot()
        doubts = [doubt for doubt in self.assignment.doubts if is_stock(doubt.descriptor)]
        return _unpickled, (self._executor, self.assignment.network, doubts), history

    def __setstate__(self, history: tuple[Any, ...]) -> None:
        """Restore the state and the reports. They go on naming the user's layers, though some came in parts."""
        self._known, self.user_layers, placement, refusals, state = history
        self._state.update(state)
        self.placement, self.refusals = dict(placement), dict(refusals)
        self._report_moves(self.assignment)

    def __repr__(self) -> str:
        return f"<CompiledModel {dict(self.input_infos)} -> {dict(self.output_infos)}>"

    def plan_for(self, shapes: Shapes) -> ContextPool:
        """Return what runs the plan for these input shapes, and make that plan if need be."""
        key, latest = shapes if self._plans_each_shape else None, self._latest
        if latest and latest[0] == key:
            return latest[1]
        with self._lock:
            if key not in self._plans:
                self._forget_old_plans()
                assignment = copied(self.assignment) if key is None else self._at_sizes(key)
                # A body's arrays come from its workload, which the user cannot align.
                must_import = bool(assignment.factories[0].options.import_memory) and not self._is_nested
                plan = ContextPool(Plan(assignment, self._create_workload), must_import)
                _release_with(plan, assignment.network)
                self._plans[key] = plan  # only now, so that planning that is cut short starts again
            self._plans.move_to_end(key)
            self._latest = key, self._plans[key]
            return self._plans[key]

    def _forget_old_plans(self) -> None:
        """Make room for a plan of one more shape. Each has arenas of its own, so few large ones are kept."""
        self._latest, plans = None, self._plans
        while len(plans) >= MOST_BINDINGS or sum(plan.tensor_bytes for plan in plans.values()) > _MOST_IDLE_BYTES:
            plans.popitem(last=False)

    def _at_sizes(self, given: Shapes) -> Assignment:
        shapes = dict(zip(self.input_infos, given, strict=True))
        sizes = bound_sizes(self.input_infos, shapes)
        folds = self._folds_shapes and not all(info.is_static for info in self.input_infos.values())
        try:
            return at_sizes(self.assignment, sizes, shapes, folds)
        except (ValidationError, InvalidArgumentError) as error:
            raise cannot_take(shapes, error) from None

    def _report_moves(self, planned: Assignment) -> None:
        """Update `placement` and `refusals`, for the layers that another machine's backends have moved."""
        layers = with_bodies(self.assignment.network.layers)
        parts = {layer.path for layer in layers if layer.provenance and layer.provenance.rule == "expand"}
        for path, backend in planned.placement.items():
            # The last part has the whole layer's name, and may suit a backend that refused the rest.
            is_only_a_part = path in parts and backend in self.refusals.get(path, ())
            if self.placement.get(path, backend) != backend and not is_only_a_part:
                self.refusals.pop(path, None)
                self.refusals.update({path: planned.refusals[path]} if path in planned.refusals else {})
                self.placement[path] = backend


Bodies = MutableMapping[INetwork, CompiledModel]
"""The models of the networks inside a model's layers."""


def _release_with(owner: object, private: INetwork) -> None:
    """Free the weights of a private copy as soon as its owner is dropped."""
    weakref.finalize(owner, private.release_weights).atexit = False


def _release_backends(bodies: weakref.ref[Bodies], factories: Sequence[weakref.ref[IWorkloadFactory]]) -> None:
    """Free what would wait for the collector, on the cycle from the backends' options back to the backends."""
    if models := bodies():
        models.clear()
    for factory in filter(None, (each() for each in factories)):
        factory.release_memory()


def _mapped_files(network: INetwork) -> set[MappedFile]:
    """Find the files that hold the weights. Native kernels read those by address, and would not notice a change."""
    tensors = (slot.const_tensor for layer in with_bodies(network.layers) for slot in layer.outputs)
    return {tensor.mapped_file for tensor in tensors if tensor and tensor.mapped_file}


def _unpickled(executor: "Executor", network: INetwork, doubts: Sequence[Doubt]) -> CompiledModel:
    return executor._compile_again(network, doubts)
