"""Defines a backend: a workload factory, registered under an id."""

from __future__ import annotations

import itertools
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Protocol, TypeVar

import attrs

from netwright.core.errors import UnsupportedError, require
from netwright.core.graph.descriptor import BaseDescriptor
from netwright.core.graph.layer import Layer
from netwright.core.graph.network import INetwork
from netwright.core.graph.slots import OutputSlot
from netwright.core.runtime.handles import HOST_MEMORY, IMemory
from netwright.core.runtime.queue_descriptor import QueueDescriptor, QueueDescriptorWithParameters
from netwright.core.runtime.state import State
from netwright.core.runtime.workload import BaseWorkload, IWorkload, MemCopyWorkload
from netwright.core.types.data_type import Array, DataType
from netwright.core.types.dims import Shape
from netwright.core.types.layout import DataLayout

W = TypeVar("W", bound=type[BaseWorkload[Any]])


class BackendId(str):
    """The name of a backend: any string that a backend is registered under."""

    __slots__ = ()
    CpuRef: ClassVar[BackendId]
    CpuAcc: ClassVar[BackendId]
    GpuAcc: ClassVar[BackendId]
    GpuFsa: ClassVar[BackendId]


BackendId.CpuRef, BackendId.CpuAcc = BackendId("CpuRef"), BackendId("CpuAcc")
BackendId.GpuAcc, BackendId.GpuFsa = BackendId("GpuAcc"), BackendId("GpuFsa")


class Runnable(Protocol):
    """A compiled nested network, as a workload sees it."""

    @property
    def input_names(self) -> Sequence[str]: ...

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]: ...


@attrs.frozen(kw_only=True)
class BackendOptions:
    """What `compile` tells each backend's factory."""

    threads: int = 1
    """The most threads that one run may keep busy."""
    fast_math: bool = True
    """Allows algorithms, such as Winograd's, that are faster but round a little more."""
    device: int | str | None = None
    """For backends with several: a device's number, or a part of its name. None leaves the choice to the backend."""
    import_memory: bool | None = None
    """Whether devices use the caller's arrays in place: always, never, or with None wherever that saves a copy."""
    compile_body: Callable[[INetwork], Runnable] | None = None
    """Compiles a nested network with the backends of the model that holds it."""
    state: State = attrs.field(factory=State)
    """Where a `Trait.STATEFUL` layer keeps what it remembers."""


@attrs.frozen
class SubTensor:
    """An offer to share memory: `part` has the values of a window of `whole`.

    One is a layer's input and the other its output, so the layer has nothing to copy if the offer is taken.
    """

    part: OutputSlot
    whole: OutputSlot
    origin: Shape | None = None
    """The index in `whole` at which the window starts. None if the two are the same bytes under different types."""

    @property
    def is_contiguous(self) -> bool:
        """Whether the window has no gaps, if `whole` has none."""
        if self.origin is None:
            return True
        sizes = zip(self.part.info.shape, self.whole.info.shape, strict=True)
        inner = list(itertools.dropwhile(lambda pair: pair[0] == 1, sizes))[1:]
        return all(size == whole for size, whole in inner)


class WorkloadRegistry:
    """A backend's workload class for each descriptor class: the one record of what it supports."""

    def __init__(self) -> None:
        self._workloads: dict[tuple[type, DataType | None], type[BaseWorkload[Any]]] = {}

    def register(self, *descriptors: type[BaseDescriptor], data_types: Sequence[DataType] = ()) -> Callable[[W], W]:
        """Decorate the workload class that runs some layers. It takes the place of an earlier one.

        Args:
            descriptors: The classes of the layers. Their subclasses count too.
            data_types: Take only the layers whose first input has one of these. By default, any.
        """
        require(
            descriptors and all(isinstance(each, type) and issubclass(each, BaseDescriptor) for each in descriptors),
            "a workload is registered for descriptor classes, as in @ref_workload(SwishDescriptor)",
        )

        def record(workload: W) -> W:
            require(
                isinstance(workload, type) and issubclass(workload, BaseWorkload),
                f"{workload!r:.80} is not a workload; decorate a subclass of BaseWorkload, such as a RefWorkload",
            )
            taken: list[DataType | None] = [*data_types] or [None]
            self._workloads.update({(cls, each): workload for cls in descriptors for each in taken})
            return workload

        return record

    def find(
        self, descriptor: type[BaseDescriptor], data_type: DataType | None = None
    ) -> type[BaseWorkload[Any]] | None:
        """The workload class for a `descriptor` class whose first input has `data_type`, or None."""
        keys = ((cls, each) for cls in descriptor.__mro__ for each in (data_type, None))
        return next((self._workloads[key] for key in keys if key in self._workloads), None)

    def refusal(self, layer: Layer) -> str | None:
        """Tell why no registered workload runs `layer`, or return None if one does."""
        workload = self.find(type(layer.descriptor), next((s.info.data_type for s in layer.connected_sources), None))
        return workload.refusal(layer) if workload else f"it has no workload for {layer.type_name}"


class IWorkloadFactory:
    """A backend: it says which layers it runs, and creates their workloads. Each compiled model has its own.

    A subclass sets `backend_id` and `workloads`, and raises `BackendUnavailableError` from `__init__` if the machine
    lacks what it needs.

    Args:
        options: What `compile` was asked for. By default, `BackendOptions()`.
    """

    backend_id: ClassVar[BackendId]
    """The name that it is registered under."""
    workloads: ClassVar[WorkloadRegistry]
    """Its workload classes."""
    memory: IMemory = HOST_MEMORY
    """Where its tensors live. By default, on the host."""
    layout: ClassVar[DataLayout | None] = None
    """The layout that its layers are converted to before `lower`, as far as it accepts them so. None leaves them."""
    runs_dynamic_shapes: ClassVar[bool] = False
    """Whether its workloads take layers that decide their results' shapes from data, as NonZero does."""
    takes_named_sizes: ClassVar[bool] = False
    """Whether its `lower` and `sub_tensors` take symbolic sizes, and its variables lie where the plan puts them."""
    widens_16_bit_floats: ClassVar[bool] = False
    """Whether it passes the results of 16-bit layers on to each other in float32, without rounding them."""
    device: str | None = None
    """The device that it runs on, for people to read."""
    devices: Sequence[str] = ()
    """Those that `options.device` chooses from."""

    def __init__(self, options: BackendOptions | None = None) -> None:
        self.options = options or BackendOptions()

    @property
    def plans_each_shape(self) -> bool:
        """Whether it lowers, shares or allocates by concrete shapes, so that a network is planned again for each."""
        has_hooks = any(getattr(type(self), n) is not getattr(IWorkloadFactory, n) for n in ("lower", "sub_tensors"))
        return self.memory is not HOST_MEMORY or (has_hooks and not self.takes_named_sizes)

    def refusal(self, layer: Layer) -> str | None:
        """Tell why this backend cannot run `layer`, or return None if it can. Sizes may still be symbolic."""
        return self.workloads.refusal(layer)

    def lower(self, network: INetwork, layers: Sequence[Layer]) -> None:
        """Rewrite this backend's share of a network before workloads are made, to fuse layers, say.

        Args:
            network: A private copy. Every layer that is added to it goes to this backend.
            layers: The share, with concrete shapes and in the backend's `layout`. Other layers must be left alone.
        """

    def sub_tensors(self, layer: Layer) -> Iterable[SubTensor]:
        """Offer the tensors of a lowered `layer` that may share memory, so that it has nothing to copy.

        The planner need not take them, so the workload copies unless it finds the addresses equal.
        """
        return ()

    def link(self, workloads: Sequence[IWorkload]) -> Sequence[IWorkload]:
        """Give what runs in place of consecutive `workloads` of this backend: fewer, if some can go as one."""
        return workloads

    def release_memory(self) -> None:
        """Give back the working memory that it keeps between runs."""

    def create_copy(self, data: QueueDescriptor) -> IWorkload:
        """Create the workload that carries the tensor in `data` between the host and this backend's memory."""
        return MemCopyWorkload(data)

    def create_workload(self, data: QueueDescriptorWithParameters[Any]) -> IWorkload:
        """Create the workload for the parameters and handles in `data`, with the class that `workloads` has."""
        data_type = next((handle.info.data_type for handle in data.inputs if handle), None)
        workload = self.workloads.find(type(data.parameters), data_type)
        if workload is None:
            raise UnsupportedError(f"{self.backend_id} has no workload for {data.parameters.type_name}")
        return workload(data, self)


FactoryMaker = Callable[[BackendOptions], IWorkloadFactory]
_backends: dict[BackendId, FactoryMaker] = {}


def register_backend(backend_id: str, factory: FactoryMaker) -> None:
    """Make a backend usable in `compile`.

    Args:
        backend_id: The name to list it by.
        factory: An `IWorkloadFactory` class, or a function from `BackendOptions` to an instance of one.
    """
    require(
        isinstance(backend_id, str) and callable(factory),
        'register_backend takes an id and then the class, not an instance: register_backend("Acme", AcmeFactory)',
    )
    require(backend_id and "," not in backend_id, f"{backend_id!r} cannot be a backend's id; use a plain word")
    _backends[BackendId(backend_id)] = factory


def registered_backends() -> Mapping[BackendId, FactoryMaker]:
    """What makes each backend's factory, by its id."""
    return types.MappingProxyType(_backends)
