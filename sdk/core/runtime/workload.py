"""Workloads: a layer, or several fused, made ready to run on fixed handles."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Generic, TypeVar

from netwright.core.errors import require
from netwright.core.runtime.queue_descriptor import QueueDescriptor

if TYPE_CHECKING:
    from netwright.core.graph.layer import Layer
    from netwright.core.runtime.backend import IWorkloadFactory
    from netwright.core.runtime.binding import Binding

Q = TypeVar("Q", bound=QueueDescriptor)


class IWorkload(ABC):
    """A layer, or several fused, made ready to run on fixed handles."""

    takes_any_size = False
    """Whether it serves every set of sizes, through `bind`. Otherwise one is made for each."""

    @abstractmethod
    def execute(self) -> None:
        """Read the input handles and fill the output handles."""

    def bind(self, binding: Binding) -> IWorkload:
        """Give what runs in its place at the sizes of `binding`."""
        return self


class BaseWorkload(IWorkload, Generic[Q]):
    """The usual base of a workload. It belongs to one run at a time, so what runs share belongs on the factory.

    Args:
        data: Its handles and parameters, which are validated here.
        factory: The backend that creates it.
    """

    def __init__(self, data: Q, factory: IWorkloadFactory | None = None) -> None:
        data.validate()
        self.data = data
        self.factory = factory

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        """Tell why this class cannot run `layer`, or return None if it can. Sizes may still be symbolic."""
        return None


class MemCopyWorkload(BaseWorkload[QueueDescriptor]):
    """Carries a tensor from one backend's memory to another's."""

    def __init__(self, data: QueueDescriptor) -> None:
        super().__init__(data)
        (source,), (self._target,) = data.inputs, data.outputs
        assert source is not None
        require(not source.info.conflicts_with(self._target.info), "a copy needs two handles of one type")
        self._source = source

    def execute(self) -> None:
        self._target.write(self._source.read())
