"""Runs Gather, GatherNd and GatherElements, and reports an index that is out of range."""

import functools
import math
from abc import abstractmethod
from collections.abc import Iterable
from typing import TypeVar

import numpy as np
import pyopencl as cl

from netwright import layers as L
from netwright.backends.opencl.commands import ClCopyWorkload
from netwright.backends.opencl.factory import cl_workload
from netwright.backends.opencl.kernels.gather import extremes, gather, gather_elements
from netwright.backends.opencl.language import Kernel
from netwright.backends.opencl.views import View
from netwright.backends.opencl.workloads.movement import ClAnyTypeWorkload
from netwright.backends.reference.tensor.gather import checked_indices
from netwright.core import (
    Array,
    BaseWorkload,
    IWorkloadFactory,
    QueueDescriptor,
    QueueDescriptorWithParameters,
    TensorHandle,
)

G = TypeVar("G", bound=L.GatherDescriptor | L.GatherNdDescriptor | L.GatherElementsDescriptor)
_MOST_SHARES, _SHARE_SIZE = 1024, 64


class IndexCheck(BaseWorkload[QueueDescriptor]):
    """Raises CpuRef's error if an index in `found` is out of range. Its last axis has an entry for each of `axes`."""

    def __init__(self, data: QueueDescriptor, found: Array, shape: tuple[int, ...], axes: range) -> None:
        super().__init__(data)
        self._found, self._shape, self._axes = found, shape, axes

    def execute(self) -> None:
        for column, axis in enumerate(self._axes):
            checked_indices(self._found[..., column], self._shape, axis)


class ClIndexingWorkload(ClAnyTypeWorkload[G]):
    """The base of the workloads that pick by index. A subclass defines `kernel`.

    The least and greatest indices come back with the region's results, and are checked after its one wait.
    """

    def __init__(self, data: QueueDescriptorWithParameters[G], factory: IWorkloadFactory | None) -> None:
        super().__init__(data, factory)
        self._download: ClCopyWorkload | None = None
        indices, shape, axes = self.input(1), self.input_shape(0), self.axes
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
    def axes(self) -> range:
        """The axes of the input that the indices choose along."""
        layer = self.parameters
        if isinstance(layer, L.GatherNdDescriptor):
            return range(layer.batch_dims, layer.batch_dims + self.input_shape(1)[-1])
        axis = layer.axis % len(self.input_shape(0))
        return range(axis, axis + 1)

    @abstractmethod
    def kernel(self) -> Kernel:
        """Write the kernel that picks the elements."""

    def kernels(self) -> Iterable[Kernel]:
        return [self.kernel()] if all(self.input_shape(0)) else []  # no index is in range of an empty axis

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
    def kernel(self) -> Kernel:
        shape, axes, shared = self.input_shape(0), self.axes, self.parameters.batch_dims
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
    def kernel(self) -> Kernel:
        return gather_elements(self.input(0), self.input(1), self.output(), self.axes.start, self.tuning)
