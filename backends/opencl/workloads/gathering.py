"""Gather, GatherNd and GatherElements."""

import functools
import math
from abc import abstractmethod
from collections.abc import Iterable

import numpy as np
import pyopencl as cl

from netwright import layers as L
from netwright.backends.opencl.base import D, cl_workload
from netwright.backends.opencl.commands import ClCopyWorkload
from netwright.backends.opencl.kernels.gathering import extremes, gather, gather_elements
from netwright.backends.opencl.language import Kernel
from netwright.backends.opencl.views import View
from netwright.backends.opencl.workloads.movement import ClAnyTypeWorkload
from netwright.backends.reference.tensor.gather import checked
from netwright.core import (
    Array,
    BaseWorkload,
    IWorkloadFactory,
    QueueDescriptor,
    QueueDescriptorWithParameters,
    TensorHandle,
)

_MOST_SHARES, _SHARE_SIZE = 1024, 64


class IndexCheck(BaseWorkload[QueueDescriptor]):
    """Raises CpuRef's error. Along its last axis, `found` has an entry for each of `axes`."""

    def __init__(self, data: QueueDescriptor, found: Array, shape: tuple[int, ...], axes: range) -> None:
        super().__init__(data)
        self._found, self._shape, self._axes = found, shape, axes

    def execute(self) -> None:
        for column, axis in enumerate(self._axes):
            checked(self._found[..., column], self._shape, axis)


class ClIndexingWorkload(ClAnyTypeWorkload[D]):
    """The least and greatest indices come back with the region's results, and are checked after its one wait."""

    def __init__(self, data: QueueDescriptorWithParameters[D], factory: IWorkloadFactory | None) -> None:
        super().__init__(data, factory)
        self._download: ClCopyWorkload | None = None
        indices, shape, axes = self.input(1), self._shape, self.axes
        if not indices.size:  # others are checked even if the output is empty
            return
        if (constant := self.constant(1)) is not None:
            rows = constant.reshape(-1, len(axes))
            found = np.stack([rows.min(0), rows.max(0)])
        else:
            on_device = self._extremes
            found = np.zeros(on_device.shape, indices.data_type.numpy)
            on_host = TensorHandle(on_device.handle.info, found)
            self._download = ClCopyWorkload(QueueDescriptor([on_device.handle], [on_host]))
        self.check = IndexCheck(data, found, shape, axes)

    @functools.cached_property
    def _extremes(self) -> View:
        indices, columns = self.input(1), len(self.axes)
        shares = min(_MOST_SHARES, -(-indices.size // (columns * _SHARE_SIZE)))
        return self.scratch((2, shares, columns), indices.data_type)

    @property
    def _shape(self) -> tuple[int, ...]:
        return self.input(0).shape

    @property
    @abstractmethod
    def axes(self) -> range:
        """Those of the input that the indices choose along."""

    @abstractmethod
    def kernel(self) -> Kernel: ...

    def kernels(self) -> Iterable[Kernel]:
        return [self.kernel()] if all(self._shape) else []  # no index is in range of an empty axis

    def all_kernels(self) -> Iterable[Kernel]:
        yield from super().all_kernels()
        if self.constant(1) is None and (indices := self.input(1)).size:
            columns = len(self.axes)
            yield extremes(indices.reshaped((indices.size // columns, columns)), self._extremes, self.tuning)

    def enqueue(self, transfers: list[cl.Event]) -> None:
        super().enqueue(transfers)
        if self._download:
            self._download.enqueue(transfers)


@cl_workload(L.GatherDescriptor, L.GatherNdDescriptor)
class ClGatherWorkload(ClIndexingWorkload[L.GatherDescriptor | L.GatherNdDescriptor]):
    @property
    def axes(self) -> range:
        if isinstance(self.parameters, L.GatherNdDescriptor):
            return range(self.parameters.batch_dims, self.parameters.batch_dims + self.input(1).shape[-1])
        axis = self.parameters.axis % len(self._shape)
        return range(axis, axis + 1)

    def kernel(self) -> Kernel:
        shape, axes, shared = self._shape, self.axes, self.parameters.batch_dims
        batch, outer, inner = map(math.prod, (shape[:shared], shape[shared : axes.start], shape[axes.stop :]))
        count = self.output().size // (batch * outer * inner)
        return gather(
            self.input(0).reshaped((batch, outer, *shape[axes.start : axes.stop], inner)),
            self.input(1).reshaped((batch, count, len(axes))),
            self.output().reshaped((batch, outer, count, inner)),
            self.tuning,
        )


@cl_workload(L.GatherElementsDescriptor)
class ClGatherElementsWorkload(ClIndexingWorkload[L.GatherElementsDescriptor]):
    @property
    def axes(self) -> range:
        axis = self.parameters.axis % len(self._shape)
        return range(axis, axis + 1)

    def kernel(self) -> Kernel:
        return gather_elements(self.input(0), self.input(1), self.output(), self.axes.start, self.tuning)
