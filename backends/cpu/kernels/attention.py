"""Computes attention as one kernel, which has a form for many queries and a form for one.

With many, each lane holds a query, so the softmax needs no sum across lanes and no tail:

for image, for head, for block of queries:       the tasks
    for panel of queries in the block:
        packed [size, queries]  = scale * the queries, transposed
        scores [keys, queries]  = key @ packed, then capped and masked
        scores                  = softmax down each column
        output                  = scores transposed @ value

With one, each lane holds a key, and query heads share each read of their key head:

for image, for key head, for a few of its query heads:       the tasks
    scores [heads, keys]  = scale * the queries @ key transposed, then capped and masked
    scores                = softmax along each row
    output                = scores @ value
"""

import math

import attrs

from netwright import layers as L
from netwright.backends.cpu.codegen.halves import HALVES, floats_at
from netwright.backends.cpu.codegen.language import Kernel, KernelSpec
from netwright.backends.cpu.codegen.values import Index, Int, Vector
from netwright.backends.cpu.kernels import attention_steps as steps
from netwright.backends.cpu.kernels.matrices import Matrix, copy_rows
from netwright.backends.cpu.kernels.register_tile import MOST_ROWS, most_rows
from netwright.core import DataType, Dim, Shape

_PANEL_VECTORS = 2
_MIXED_VECTORS = 2
_PANELS_PER_TASK = 8  # that share one dense copy of the values
_HEADS_PER_TASK = 4
_SOFTMAX_COST = 32
_OUTPUT, _QUERY, _KEY, _VALUE, _MASK = range(5)


@attrs.frozen
class MaskKind:
    """What the code must know of a mask: whether it is boolean or added, and whether it may differ between queries."""

    is_bool: bool
    is_per_query: bool


@attrs.frozen
class Attention(KernelSpec):
    """Scaled dot-product attention.

    Buffers: the output, the query, the key, the value, and the mask if there is one.
    """

    counts: tuple[Dim, Dim, Dim, Dim, Dim] = attrs.field(eq=False)
    """The batch, the query heads, the query heads for each key head, the queries and the keys."""
    strides: tuple[Shape, ...] = attrs.field(eq=False)
    """For each buffer, along [batch, head, sequence, last axis]. The last is 1, or for the mask it may be 0."""
    size: int
    value_size: int
    parameters: L.AttentionDescriptor
    mask: MaskKind | None
    is_one_query: bool | None
    """Which form to emit. With None it is both, and the number of queries chooses at run time."""
    stored: DataType = DataType.FLOAT32
    """The type of the keys and the values. Those of 16 bits are widened as they are read."""

    @property
    def sizes(self) -> Shape:
        return *self.counts, *(stride for strides in self.strides for stride in strides)

    @property
    def cost(self) -> Dim:
        batch, heads, _, queries, keys = self.counts
        return batch * heads * (queries + 1) * keys * (self.size + self.value_size + _SOFTMAX_COST)

    def emit(self, k: Kernel) -> None:
        if self.is_one_query is not None:
            form = _OneQuery(self, k) if self.is_one_query else _ManyQueries(self, k)
            for task in k.tasks(form.tasks):
                form.run(task)
            return
        one, many = _OneQuery(self, k), _ManyQueries(self, k)
        is_one = (one.queries - 1).within(1)
        for task in k.tasks(is_one.select(one.tasks, many.tasks)):
            with k.when(is_one):
                one.run(task)
            with k.when(~is_one):
                many.run(task)


class _Form:
    """The sizes and the operands, as both forms read them. Making a form reserves its scratch memory."""

    def __init__(self, spec: Attention, k: Kernel) -> None:
        self.spec, self.k, self.parameters = spec, k, spec.parameters
        self.batch, self.heads, self.group, self.queries, self.keys, *strides = map(k.size, range(len(spec.sizes)))
        self.strides = [strides[start : start + 4] for start in range(0, len(strides), 4)]
        self.scale = max(spec.size, 1) ** -0.5 if spec.parameters.scale is None else spec.parameters.scale
        self.is_bool = bool(spec.mask and spec.mask.is_bool)
        self.mask: steps.MaskReader | None = None
        if spec.mask:
            self.mask = steps.MaskReader(k, k.buffer(_MASK), self.is_bool, self.keys, self.strides[_MASK][3])

    def offset(self, buffer: int, image: Index, head: Index, row: Int = 0) -> Index:
        """Where a row of one head starts in its buffer."""
        strides = self.strides[buffer]
        return image * strides[0] + head * strides[1] + strides[2] * row

    def matrix(self, buffer: int, image: Index, head: Index, axis: int = 2) -> Matrix:
        """The matrix that starts at a head, and has its rows along `axis`."""
        stored = self.spec.stored if buffer in (_KEY, _VALUE) else DataType.FLOAT32
        start = floats_at(self.k.buffer(buffer), stored, self.k.target)
        return Matrix(start + self.offset(buffer, image, head), self.strides[buffer][axis])


class _ManyQueries(_Form):
    """The form with a query in each lane. A panel is one vector wide if that holds its queries."""

    def __init__(self, spec: Attention, k: Kernel) -> None:
        super().__init__(spec, k)
        self.width = _PANEL_VECTORS * k.lanes
        self.block_size = self.width * _PANELS_PER_TASK
        self.blocks = (self.queries + (self.block_size - 1)) // self.block_size
        self.tasks = self.batch * self.heads * self.blocks
        self.packed, self.scores = k.scratch(spec.size * self.width), k.scratch((self.keys + MOST_ROWS) * self.width)
        self.mask_panel = k.scratch(self.keys * self.width) if spec.mask and spec.mask.is_per_query else None
        # Rows that lie far apart would compete for a few sets of the cache, which matters if panels read them again.
        self.copies_values = (self.queries > self.width) & (self.strides[_VALUE][2] > spec.value_size)
        if spec.stored in HALVES:  # the copy widens them
            self.copies_values = self.keys > -1
        self.dense_values = k.scratch(self.copies_values.select(self.keys * spec.value_size, 0))

    def run(self, task: Index) -> None:
        """Emit one task."""
        k, keys, value_size = self.k, self.keys, self.spec.value_size
        image, head, block = task.unravel((self.batch, self.heads, self.blocks))
        output, stored = self.matrix(_OUTPUT, image, head), self.matrix(_VALUE, image, head // self.group)
        with k.when(self.copies_values):
            copy_rows(k, Matrix(self.dense_values, value_size), stored, keys, value_size)
        value = Matrix(
            self.copies_values.select(self.dense_values, stored.start),
            self.copies_values.select(k.index(value_size), stored.row_step),
        )
        end = ((block + 1) * self.block_size).minimum(self.queries)
        for first in k.range(block * self.block_size, end, self.width):
            count = (end - first).minimum(self.width)
            with k.when(is_wide := count > k.lanes):
                self._weigh(image, head, first, count, self.width)
            with k.when(~is_wide):
                self._weigh(image, head, first, count, k.lanes)
            weights = Matrix(self.scores, 1, is_wide.select(k.index(self.width), k.lanes))
            steps.mix(
                k, output.at(first), weights, value, (count, keys, value_size), most_rows(k.target, _MIXED_VECTORS)
            )

    def _weigh(self, image: Index, head: Index, first: Index, count: Index, width: int) -> None:
        """Fill `scores`, as a panel of this width, with the weights of `count` queries."""
        k, parameters, size = self.k, self.parameters, self.spec.size
        query = self.matrix(_QUERY, image, head)
        position = first + self.keys - self.queries if parameters.align_to_end else first
        # A blind query keeps one hidden key, so that its softmax still gives NaN.
        seen = self.keys.minimum((position + count).maximum(1)) if parameters.causal else self.keys
        for column in k.range(0, width, k.lanes):
            rows = [(first + column + lane).minimum(self.queries - 1) for lane in range(k.lanes)]
            for start, length in k.tiles(size, k.lanes):
                lines = [query.at(row, start).start.load(length) * self.scale for row in rows]
                steps.store_transposed(self.packed + start * width + column, width, lines, length)
            if self.mask and self.mask_panel is not None:
                offsets = [self.offset(_MASK, image, head, row) for row in rows]
                self.mask.copy_to_panel(self.mask_panel + column, width, offsets)
        steps.score_panel(k, self.scores, self.matrix(_KEY, image, head // self.group), self.packed, width, seen, size)

        def masked(score: Vector, key: Index, column: int) -> Vector:
            if self.mask_panel is not None:
                mask: Vector | None = (self.mask_panel + key * width + column).load()
            else:
                mask = self.mask.at_key([self.offset(_MASK, image, head)], key) if self.mask else None
            score = steps.capped_and_masked(parameters, score, mask, self.is_bool)
            if parameters.causal:
                return k.leading_lanes(key - position - column).select(k.vector(-math.inf), score)
            return score

        steps.softmax(k, parameters, self.scores, seen, width, masked)
        if parameters.causal:  # a hidden value that is not finite still spoils the result
            for at in k.range(seen * width, self.keys * width, k.lanes):
                (self.scores + at).store(k.vector(0))


class _OneQuery(_Form):
    """The form with a key in each lane, which reads the keys and the values where they lie."""

    def __init__(self, spec: Attention, k: Kernel) -> None:
        super().__init__(spec, k)
        # So few heads go one by one, or a second thread would have no task.
        self.share = (self.batch * self.heads > _HEADS_PER_TASK).select(k.index(_HEADS_PER_TASK), 1)
        self.key_heads = self.heads // self.group.maximum(1)
        self.parts = (self.group + self.share - 1) // self.share
        self.tasks = self.batch * self.key_heads * self.parts
        self.vectors = (self.keys + (k.lanes - 1)) // k.lanes
        self.scaled = Matrix(k.scratch(_HEADS_PER_TASK * spec.size), spec.size)
        self.scores = Matrix(k.scratch(self.vectors * k.lanes * _HEADS_PER_TASK), self.vectors * k.lanes)

    def run(self, task: Index) -> None:
        """Emit one task."""
        k, keys, size = self.k, self.keys, self.spec.size
        image, key_head, part = task.unravel((self.batch, self.key_heads, self.parts))
        first, count = key_head * self.group + part * self.share, (self.group - part * self.share).minimum(self.share)
        output, query = (self.matrix(buffer, image, first, axis=1) for buffer in (_OUTPUT, _QUERY))
        key, value = (self.matrix(buffer, image, key_head) for buffer in (_KEY, _VALUE))
        for row in k.range(0, count):
            for start, length in k.tiles(size, k.lanes):
                self.scaled.at(row, start).start.store(query.at(row, start).start.load(length) * self.scale, length)
        for start in k.range(0, keys, k.lanes):
            rows = [key.at((start + lane).minimum(keys - 1)).start for lane in range(k.lanes)]
            for row in k.range(0, count):
                self.scores.at(row, start).start.store(steps.score_keys(k, self.scaled.at(row).start, rows, size))
        for row in k.range(0, count):
            self._weigh(image, first + row, self.scores.at(row))
        steps.mix(k, output, self.scores, value, (count, keys, self.spec.value_size), _HEADS_PER_TASK)

    def _weigh(self, image: Index, head: Index, scores: Matrix) -> None:
        """Turn one head's row of scores into weights."""
        k, parameters = self.k, self.parameters
        seen = self.keys.minimum(1) if parameters.causal and not parameters.align_to_end else self.keys

        def masked(score: Vector, vector: Index, _: int) -> Vector:
            mask = self.mask.along_keys(self.offset(_MASK, image, head), vector * k.lanes) if self.mask else None
            score = steps.capped_and_masked(parameters, score, mask, self.is_bool)
            return k.leading_lanes(seen - vector * k.lanes).select(score, -math.inf)

        steps.softmax(k, parameters, scores.start, self.vectors, k.lanes, masked, is_one_query=True)
