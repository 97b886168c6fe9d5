"""Declares EmbeddingBag, which reduces ranges of a table's rows."""

from enum import auto

from netwright.core import BaseDescriptor, Choice, Family, Operand, OutputSlot, TensorInfo, dims, layer_type, require
from netwright.layers.builders import apply, builder, index_operand
from netwright.layers.checks import require_float, require_indices, require_rank, require_same_type, require_shape

__all__ = ["BagOperation", "EmbeddingBagDescriptor", "embedding_bag"]


class BagOperation(Choice):
    """How the rows of a bag become one. Each is the `ReduceOperation` of that name."""

    SUM = auto()
    MEAN = auto()
    MAX = auto()
    MIN = auto()


@layer_type("EmbeddingBag")
class EmbeddingBagDescriptor(BaseDescriptor):
    """Row `b` of the result is `operation` over the rows `(table[indices] * weights)[starts[b]:ends[b]]`.

    The bounds are those of a Python slice, and only the indices inside a bag are read. Without `indices`, the bags are
    ranges of the table itself. An empty bag gives what Reduce gives: 0, NaN, or an infinity.
    """

    family = Family.REDUCTION
    operation: BagOperation = BagOperation.SUM
    """The sum, the mean, the maximum or the minimum."""

    def infer(
        self,
        table: TensorInfo,
        starts: TensorInfo,
        ends: TensorInfo,
        indices: TensorInfo | None = None,
        weights: TensorInfo | None = None,
    ) -> TensorInfo:
        require_float("table", table)
        require(table.rank, f"'table' is {table}, but must have an axis of rows")
        for slot, info in (("starts", starts), ("ends", ends), ("indices", indices)):
            if info:
                require_indices(slot, info)
                require_rank(slot, info, 1, "a vector")
        require_shape("ends", ends, starts.shape, "one end for each start")
        require_same_type(table, weights)
        require_shape("weights", weights, (indices or table).shape[:1], "one for each index, or else for each row")
        return table.with_shape((dims.most_specific(starts.shape[0], ends.shape[0]), *table.shape[1:]))


@builder
def embedding_bag(
    table: Operand,
    starts: Operand,
    ends: Operand,
    indices: Operand | None = None,
    weights: Operand | None = None,
    *,
    operation: BagOperation | str = BagOperation.SUM,
    name: str | None = None,
) -> OutputSlot:
    """Look up rows of a table, and reduce each bag of them to one row.

    Bag `b` holds `table[indices[starts[b]:ends[b]]]`. An empty bag gives what `reduce` gives for no elements.

    Args:
        table: Floats [rows, ...].
        starts, ends: Integers [bags], which are the bounds of Python slices.
        indices: Integers [count]. By default 0, 1, 2 and so on, so that a bag is a range of the table's rows.
        weights: [count] factors, one for the row of each index.
        operation: "sum", "mean", "max" or "min".

    Example:
        >>> network = nw.trace(lambda x: L.embedding_bag(x, [0, 1], [1, 3], [2, 0, 1]), x=nw.TensorInfo((3,)))
        >>> nw.compile(network).run({"x": [1, 10, 100]})["output"].tolist()
        [100.0, 11.0]
    """
    descriptor = EmbeddingBagDescriptor(operation=BagOperation(operation))
    return apply(descriptor, table, *map(index_operand, (starts, ends, indices)), weights, name=name)
