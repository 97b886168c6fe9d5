"""Repeats and stacks tensors."""

import numpy as np

from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.core import Array
from netwright.layers import BroadcastToDescriptor, StackDescriptor, TileDescriptor
from netwright.layers.checks import broadcast_shapes


@ref_workload(TileDescriptor)
class RefTileWorkload(RefWorkload[TileDescriptor]):
    def compute(self, input: Array, multiples: Array | None) -> Array:
        return np.tile(input, np.array(self.parameters.multiples if multiples is None else multiples, np.int64))


@ref_workload(BroadcastToDescriptor)
class RefBroadcastToWorkload(RefWorkload[BroadcastToDescriptor]):
    def compute(self, input: Array, shape: Array | None) -> Array:
        sizes = np.array(self.parameters.shape if shape is None else shape, np.int64)
        return np.broadcast_to(input, broadcast_shapes(input.shape, tuple(sizes.tolist())))  # type: ignore[arg-type]


@ref_workload(StackDescriptor)
class RefStackWorkload(RefWorkload[StackDescriptor]):
    def compute(self, *inputs: Array) -> Array:
        return np.stack(inputs, self.parameters.axis)
