"""Runs EmbeddingBag, a bag at a time."""

import numpy as np

from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.backends.reference.tensor.gather import checked_indices
from netwright.core import Array
from netwright.layers import BagOperation, EmbeddingBagDescriptor


@ref_workload(EmbeddingBagDescriptor)
class RefEmbeddingBagWorkload(RefWorkload[EmbeddingBagDescriptor]):
    def compute(self, table: Array, starts: Array, ends: Array, indices: Array | None, weights: Array | None) -> Array:
        result = np.empty((len(starts), *table.shape[1:]), table.dtype)
        for number, bag in enumerate(map(slice, starts.tolist(), ends.tolist())):
            rows = table[bag if indices is None else checked_indices(indices[bag], table.shape, 0)]
            if weights is not None:
                rows = rows * np.expand_dims(weights[bag], tuple(range(1, table.ndim)))
            match self.parameters.operation:
                case BagOperation.SUM:
                    result[number] = rows.sum(0, np.float64)
                case BagOperation.MEAN:
                    result[number] = rows.sum(0, np.float64) / len(rows)
                case BagOperation.MAX:
                    result[number] = rows.max(0, initial=-np.inf)
                case BagOperation.MIN:
                    result[number] = rows.min(0, initial=np.inf)
        return result
