"""Gives each layer of a network a backend, and makes the `CompiledModel`."""

import copy
import functools
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs

from netwright.core import (
    Array,
    BackendId,
    BackendOptions,
    BackendUnavailableError,
    BaseDescriptor,
    INetwork,
    IStrategy,
    IWorkload,
    IWorkloadFactory,
    Layer,
    QueueDescriptorWithParameters,
    UnsupportedError,
    require,
)
from netwright.core.errors import bulleted, not_found
from netwright.core.graph.strategy import refuse_changed_arguments
from netwright.core.importing import load_installed_plugins
from netwright.core.origin import warn
from netwright.core.runtime.backend import registered_backends
from netwright.strategies.execution.assignment import Assignment, Placer
from netwright.strategies.execution.cores import usable_cores
from netwright.strategies.execution.model import Bodies, CompiledModel
from netwright.strategies.execution.observation import SourceTensors, known_tensors, user_layers
from netwright.strategies.execution.shape_checks import Doubt
from netwright.strategies.validator import Validator
from netwright.strategies.working_copy import WorkingCopy

DEFAULT_BACKENDS = (BackendId.CpuAcc, BackendId.CpuRef)


class Executor(IStrategy):
    """Returns a `CompiledModel` of the network as it stands; `nw.compile` optimizes first.

    A subclass can set up backends in `create_factory`, steer placement in `refusal`, wrap or replace workloads in
    `create_workload`, and change what runs by passing another descriptor to `execute_strategy`. Its attributes are
    pickled with the model, which it then compiles again.
    """

    progress_label = "Compiling"
    needs_producers_first = True
    may_use_floats = False
    """Whether a quantized layer that no backend runs is computed in floats, which may change an integer by a step."""
    _earlier_doubts: Sequence[Doubt] = ()

    def __init__(
        self,
        backends: Iterable[str] | None = None,
        threads: int | None = None,
        *,
        fast_math: bool = True,
        device: int | str | None = None,
        import_memory: bool | None = None,
        folds_shapes: bool = True,
        source: INetwork | None = None,
    ) -> None:
        """With `folds_shapes`, what follows from the input shapes alone is computed once for each set of them.

        `source` is the network before it was optimized, whose tensors are the ones that a debug callback is given.
        """
        self.fast_math, self.folds_shapes = fast_math, folds_shapes
        self.device, self.import_memory = device, import_memory
        self._source = None if source is None else SourceTensors.of(source)
        valid = threads is None or (isinstance(threads, int) and threads > 0)
        require(valid, f"threads must be a positive integer, or None for every usable core, not {threads!r}")
        self.backends = known_backends(backends)
        self.threads = threads or usable_cores()
        self._default_threads = None if threads else self.threads
        self._is_nested = False
        self._takes_descriptors = True

    def create_factory(self, backend: BackendId, options: BackendOptions) -> IWorkloadFactory:
        """Start a backend. It is called for each listed one, once for each model."""
        factory = registered_backends()[backend](options)
        require(
            hasattr(factory, "backend_id") and hasattr(factory, "workloads"),
            f"the class of the backend {backend!r} must set `backend_id` and `workloads = WorkloadRegistry()`",
        )
        return factory

    def refusal(self, factory: IWorkloadFactory, layer: Layer) -> str | None:
        """Return why `layer` must not go to this backend, or None.

        With the backend's own reason, the layer may still go there in parts. Any other reason rules that out too.
        """
        return factory.refusal(layer)

    def create_workload(
        self, factory: IWorkloadFactory, layer: Layer, data: QueueDescriptorWithParameters[Any]
    ) -> IWorkload:
        """Make what runs a layer. It is called for each layer that lowering leaves, once for each run context.

        The handles have concrete shapes. Where those vary it is called again for each set of them, unless it returned
        one of CpuAcc's own workloads, which serve them all.
        """
        return factory.create_workload(data)

    def start_strategy(self, network: INetwork) -> None:
        if not self._is_nested:
            network.execute_strategy(Validator())
            require(network.outputs, "the network has no outputs, so there is nothing to run; call `add_output`")
            for_bodies = copy.copy(self)  # this executor may go on to other networks
            for_bodies._is_nested, for_bodies._source, for_bodies._takes_descriptors = True, None, True
            self._bodies: Bodies = weakref.WeakKeyDictionary()
            for_bodies._bodies, for_bodies._earlier_doubts = {}, ()
            options = BackendOptions(
                threads=self.threads,
                fast_math=self.fast_math,
                device=self.device,
                import_memory=self.import_memory,
                compile_body=functools.partial(_compile_body, for_bodies, self._bodies),
            )
            self.factories: Sequence[IWorkloadFactory] = _started(self, options)
            for_bodies.factories = self.factories
        self._known = {} if self._is_nested else known_tensors(network, self._source)
        self._user_layers = self._source.layers if self._source else user_layers(network)
        self._working = WorkingCopy(network)
        assignment = Assignment(self._working.network, self.factories)
        self._placer = Placer(assignment, self.refusal, self.folds_shapes, self.may_use_floats)

    def execute_strategy(
        self,
        layer: Layer,
        descriptor: BaseDescriptor,
        constants: Mapping[str, Array],
        name: str,
        binding_id: int | None,
    ) -> None:
        refuse_changed_arguments(layer, layer.descriptor, constants, name, binding_id)
        if layer not in self._working.copies:
            return  # the layers of a body are visited when the body is compiled
        copy = self._working.visit(layer, descriptor if self._takes_descriptors else layer.descriptor)
        if copy and copy.computes:
            self._placer.place(copy)

    def finish_strategy(self) -> CompiledModel:
        listed = ", ".join(factory.backend_id for factory in self.factories)
        remedy = "" if BackendId.CpuRef in self.backends else "; add 'CpuRef' to the backends as a fallback"
        return CompiledModel(
            self.finished_assignment(f"cannot run on {listed}{remedy}"),
            self.create_workload,
            self._is_nested,
            self.folds_shapes,
            self._known,
            self._user_layers,
            self._unstarted(),
            self._bodies,
        )

    def finished_assignment(self, heading: str) -> Assignment:
        """Give the backend of each layer that was visited, or else list under `heading` those that have none."""
        self._working.validate_changes()
        assignment = attrs.evolve(
            self._placer.assignment, doubts=list(dict.fromkeys([*self._earlier_doubts, *self._placer.doubts]))
        )
        if blockers := assignment.blockers or assignment.held_up:
            held_up = assignment.held_up
            message = bulleted(f"{len(blockers)} layer(s) {heading}:", blockers)
            if held_up and blockers is not held_up:
                message += f"\n{len(held_up)} more only wait for the types of those"
            raise UnsupportedError(message)
        for layer in assignment.network.inputs:
            if not layer.output.info.is_declared:
                raise UnsupportedError(f"{layer} has a type that Netwright cannot run, such as strings; cut it away")
        return assignment

    def _unstarted(self) -> "Executor":
        """Copy this executor with its options, and without what belongs to one network or one process."""
        executor = copy.copy(self)
        executor._source = None
        for name in ("factories", "_known", "_user_layers", "_bodies", "_earlier_doubts", "_placer", "_working"):
            vars(executor).pop(name, None)
        return executor

    def _compile_again(self, network: INetwork, doubts: Sequence[Doubt]) -> CompiledModel:
        """Compile the network of a pickled model, perhaps on a machine with other cores and plug-ins.

        `doubts` are of its layers as they were, since some have been decomposed.
        """
        executor = self._unstarted()
        executor._earlier_doubts = doubts
        executor.backends = known_backends(self.backends)
        executor._takes_descriptors = False  # the network has the changed ones already
        if self.threads == self._default_threads:
            executor.threads = executor._default_threads = usable_cores()
        result = network.execute_strategy(executor)
        # A subclass may return more than the model.
        return result if isinstance(result, CompiledModel) else Executor.finish_strategy(executor)


def _compile_body(executor: Executor, compiled: Bodies, body: INetwork) -> CompiledModel:
    """Compile a nested network. The body of a layer is compiled once, however many workloads the layer gets."""
    model: CompiledModel = compiled.get(body) or body.execute_strategy(copy.copy(executor))
    if body.owner:  # any other network is a workload's own, and may change
        compiled[body] = model
    return model


def known_backends(backends: Iterable[str] | None) -> list[BackendId]:
    """Check a list of backends' names, loading plug-ins if need be. None gives the default list."""
    backends = DEFAULT_BACKENDS if backends is None else backends
    names = [BackendId(name) for name in dict.fromkeys([backends] if isinstance(backends, str) else backends)]
    require(names, "the list of backends is empty; leave it out for the default, or name one such as 'CpuRef'")
    if not registered_backends().keys() >= set(names):
        load_installed_plugins()
    for name in names:
        if name not in registered_backends():
            raise not_found("backend", name, registered_backends())
    return names


def _started(executor: Executor, options: BackendOptions) -> list[IWorkloadFactory]:
    """Start the listed backends that this machine has. One that cannot start is skipped with a warning."""
    factories, unavailable = [], []
    for name in executor.backends:
        try:
            factories.append(executor.create_factory(name, options))
        except BackendUnavailableError as error:
            unavailable.append(f"{name}: {error}")
    if not factories:
        raise BackendUnavailableError(bulleted("no listed backend can start; add 'CpuRef' as a fallback:", unavailable))
    if unavailable:
        warn(bulleted("skipping the backends that cannot start:", unavailable))
    return factories
