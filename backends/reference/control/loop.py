"""Runs a Loop by calling its compiled body from Python."""

import itertools
from typing import Any

import numpy as np

from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.backends.reference.control.conditional import compiled_body
from netwright.core import Array, IWorkloadFactory, QueueDescriptorWithParameters, TensorInfo, require
from netwright.layers import LoopDescriptor


@ref_workload(LoopDescriptor)
class RefLoopWorkload(RefWorkload[LoopDescriptor]):
    def __init__(self, data: QueueDescriptorWithParameters[Any], factory: IWorkloadFactory | None = None) -> None:
        super().__init__(data, factory)
        self._body = compiled_body(self.parameters.body, factory)

    def compute_stored(self, trip_count: Array | None, condition: Array | None, *inputs: Array) -> list[Array]:
        count = self.parameters.carried_count
        carried, rows = list(inputs[:count]), []
        for iteration in itertools.count() if trip_count is None else range(trip_count.item()):
            if condition is not None and not condition.item():
                break
            condition, *results = self._body(np.array(iteration, np.int64), *carried, *inputs[count:])
            carried = results[:count]
            if results[count:]:
                rows.append(results[count:])
        stacks = enumerate(self.output_infos[count:])
        return [*carried, *(_stacked([row[index] for row in rows], info) for index, info in stacks)]


def _stacked(results: list[Array], info: TensorInfo) -> Array:
    """Stack one result of every iteration. If there was none, the sizes that `info` leaves open are 0."""
    if not results:
        return np.empty([size if isinstance(size, int) else 0 for size in info.shape], info.data_type.numpy)
    shapes = list(dict.fromkeys(result.shape for result in results))
    require(len(shapes) == 1, f"a stacked result must keep its shape, but had {shapes!s:.80}; carry it instead")
    return np.stack(results)
