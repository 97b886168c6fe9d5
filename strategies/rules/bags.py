"""Recognizes a Loop that reduces one range of rows at each iteration, as exporters write EmbeddingBag.

If the iterations can be counted beforehand and carry nothing but counters, none depends on another. The body is then
copied a layer at a time, for all iterations at once. Each of its tensors becomes one of three things:

    a slot      it is the same at every iteration
    _Stacked    it has a new first axis, of iterations
    _Range      it is some rows of a table, as many as the iteration's bounds say; reducing it gives an EmbeddingBag

Both branches of an If are computed, and a Where chooses. So a branch may hold no layer that can fail.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import NoReturn

import attrs
import numpy as np

from netwright import layers as L
from netwright.backends.reference.evaluation import known_value
from netwright.core import (
    UNKNOWN,
    BaseDescriptor,
    DataType,
    INetwork,
    InvalidArgumentError,
    Layer,
    NetwrightError,
    OutputSlot,
    Patch,
    Proposal,
    Shape,
    SymbolicDim,
    TensorInfo,
    dims,
    rule,
)
from netwright.core.graph.fields import held
from netwright.layers.checks import axes_of
from netwright.layers.control.conditional import known_truth
from netwright.layers.tensor.reshape import ReshapingDescriptor
from netwright.layers.tensor.shorthands import axis_size

_ELEMENTWISE = (
    L.ActivationDescriptor,
    L.CastDescriptor,
    L.ComparisonDescriptor,
    L.ElementwiseBinaryDescriptor,
    L.ElementwiseUnaryDescriptor,
    L.LogicalBinaryDescriptor,
    L.WhereDescriptor,
)
_B = L.BinaryOperation
_NEVER_FAIL = _B.ADD, _B.SUBTRACT, _B.MULTIPLY, _B.MAXIMUM, _B.MINIMUM


@attrs.frozen
class _Stacked:
    """A tensor of every iteration, along the first axis of `slot`."""

    slot: OutputSlot

    @property
    def info(self) -> TensorInfo:
        """The type at one iteration."""
        return self.slot.info.with_shape(self.slot.info.shape[1:])


_Dense = OutputSlot | _Stacked


@attrs.frozen
class _Range:
    """`(table[indices] * weights)[start:end]`, where only the bounds differ among the iterations."""

    table: OutputSlot
    start: _Dense
    end: _Dense
    indices: OutputSlot | None = None
    weights: OutputSlot | None = None

    @property
    def is_plain(self) -> bool:
        return self.indices is None and self.weights is None

    @property
    def sliced(self) -> OutputSlot:
        """The tensor along whose first axis the bounds count."""
        return self.table if self.indices is None else self.indices


_Value = _Dense | _Range


def _decline(reason: str) -> NoReturn:
    raise InvalidArgumentError(reason)


@rule(L.LoopDescriptor)
def recognize_embedding_bag(layer: Layer) -> Proposal:
    """A Loop whose iterations are independent, and each reduce a range of rows, becomes an EmbeddingBag."""
    patch = Patch(layer)
    try:
        results = _without_loop(layer, patch)
    except NetwrightError as error:
        return str(error)
    for old, new in zip(layer.outputs, results, strict=True):
        patch.replace(old, new)
    has_bags = any(isinstance(new.descriptor, L.EmbeddingBagDescriptor) for new in patch.new_layers)
    return patch if has_bags else "it reduces no range of rows"


def _without_loop(loop: Layer, patch: Patch) -> list[OutputSlot]:
    assert isinstance(loop.descriptor, L.LoopDescriptor)
    body, carried = loop.bodies["body"], loop.descriptor.carried_count
    iteration, *inputs = (each.output for each in body.inputs)
    outer = dict(zip(inputs, (source for source in loop.sources[2:] if source is not None), strict=True))
    firsts = {}
    for counter, after in zip(inputs[:carried], body.outputs[1:], strict=False):
        if (first := _integer(outer.pop(counter))) is None or _offset(after.source(), {counter: 0}) != 1:
            _decline("it carries a value that is not a counter")
        firsts[counter] = first
    count = _iterations(loop, patch, {iteration: 0, **firsts}, outer)
    numbers = L.arange(0, count)
    counters = [_Stacked(_with_ones(numbers + first, 1, slot.info.shape)) for slot, first in firsts.items()]
    given: list[_Value] = [_Stacked(numbers), *counters, *map(patch.tap, outer.values())]
    results = _Vectorizer(numbers).copy(body, given, is_branch=False)[1 + carried :]
    stacks = [
        each.slot if isinstance(each, _Stacked) else _decline("it stacks a range or a constant") for each in results
    ]
    return [*(_with_ones(count + first, 0, slot.info.shape) for slot, first in firsts.items()), *stacks]


def _iterations(
    loop: Layer, patch: Patch, counters: Mapping[OutputSlot, int], outer: Mapping[OutputSlot, OutputSlot]
) -> OutputSlot:
    """Compute how many times the body runs. `outer` has the tensor behind each of its inputs that does not change."""
    trip_count, starts = loop.sources[:2]
    goes_on = loop.bodies["body"].outputs[0].source()
    always_starts = starts is None or known_truth(starts.info)
    limits = [] if trip_count is None else [L.cast(L.reshape(patch.tap(trip_count), ()), DataType.INT64)]
    if not (always_starts and known_truth(goes_on.info)):
        # It goes on while `iteration + offset < limit`.
        counter, limit = _compared(goes_on)
        offset, limit = _offset(counter, counters), outer.get(limit, limit)
        value = _integer(limit)
        if offset is None or offset < 1 or (value is None and limit.network is not loop.network):
            _decline("its condition does not compare a counter with a fixed limit")
        bound = L.reshape(patch.tap(limit), ()) if value is None else patch.network.add_constant(np.int64(value))
        if starts is not None and not always_starts:
            first, same = _compared(starts)
            if _integer(first) != offset - 1 or same is not limit:
                _decline("its first condition is not the same test as the later ones")
        limits.append(L.maximum(bound, offset if always_starts else offset - 1) - (offset - 1))
    return L.maximum(functools.reduce(L.minimum, limits), 0)


def _compared(condition: OutputSlot) -> list[OutputSlot]:
    """The two sides of `a < b`."""
    if condition.layer.descriptor != L.ComparisonDescriptor(operation=L.ComparisonOperation.LESS):
        _decline("its iterations cannot be counted beforehand")
    return condition.layer.connected_sources


def _integer(slot: OutputSlot) -> int | None:
    """The value of a single int64 that is known."""
    value = known_value(slot) if slot.info.data_type is DataType.INT64 and slot.info.size == 1 else None
    return None if value is None else int(value.array.item())


def _offset(slot: OutputSlot, counters: Mapping[OutputSlot, int]) -> int | None:
    """Find by how much a tensor exceeds the iteration's number, given that for the `counters`."""
    total = 0
    while slot not in counters:
        descriptor, sources = slot.layer.descriptor, slot.layer.connected_sources
        if isinstance(descriptor, L.ElementwiseBinaryDescriptor) and descriptor.operation is _B.ADD:
            sources = sources if _integer(sources[0]) is None else sources[::-1]
            if (term := _integer(sources[1])) is None:
                return None
            total += term
        elif not isinstance(descriptor, ReshapingDescriptor):
            return None
        slot = sources[0]
    return total + counters[slot]


def _with_ones(slot: OutputSlot, first: int, shape: Shape) -> OutputSlot:
    """Give the axes from `first` on another `shape`, which differs only in axes of size 1."""
    old = slot.info.shape[first:]
    if not dims.same_shape(*(tuple(size for size in each if size != 1) for each in (old, shape))):
        _decline("a reshape in its body does more than add or drop axes of size 1")
    gone, added = ([axis for axis, size in enumerate(each, first) if size == 1] for each in (old, shape))
    if gone == added:
        return slot
    slot = L.squeeze(slot, gone) if gone else slot
    return L.expand_dims(slot, added) if added else slot


def _reshaped(value: _Dense, shape: Shape) -> _Dense:
    return _Stacked(_with_ones(value.slot, 1, shape)) if isinstance(value, _Stacked) else _with_ones(value, 0, shape)


def _elementwise(descriptor: BaseDescriptor, operands: Sequence[_Dense]) -> _Dense:
    rank = max(each.info.rank for each in operands)

    def aligned(each: _Dense) -> OutputSlot:
        if isinstance(each, OutputSlot):
            return each
        return L.expand_dims(each.slot, range(1, 1 + rank - each.info.rank)) if each.info.rank < rank else each.slot

    result = L.apply(descriptor, *map(aligned, operands))
    return _Stacked(result) if any(isinstance(each, _Stacked) for each in operands) else result


class _Vectorizer:
    """Copies a body for all iterations at once. `numbers` is the vector that counts them."""

    def __init__(self, numbers: OutputSlot) -> None:
        self._numbers = numbers

    def copy(self, body: INetwork, inputs: Sequence[_Value], is_branch: bool) -> list[_Value]:
        values = {layer.output: value for layer, value in zip(body.inputs, inputs, strict=True)}
        for layer in body.layers:
            if layer.binding_id is None:
                operands = [values[source] for source in layer.connected_sources]
                values.update(zip(layer.outputs, self._layer(layer, operands, is_branch), strict=True))
        return [values[layer.source()] for layer in body.outputs]

    def _layer(self, layer: Layer, operands: list[_Value], is_branch: bool) -> Sequence[_Value]:
        descriptor = layer.descriptor
        if len(layer.outputs) == 1 and (tensor := known_value(layer.output)) is not None:
            return [self._numbers.network.add_constant(tensor)]
        if isinstance(descriptor, L.IfDescriptor) and not isinstance(operands[0], _Range):
            then, otherwise = (
                self.copy(layer.bodies[name], operands[1:], True) for name in ("then_branch", "else_branch")
            )
            return [self._chosen(operands[0], *pair) for pair in zip(then, otherwise, strict=True)]
        result = None
        if not any(held(descriptor, SymbolicDim)) and not (is_branch and _may_fail(layer)):
            dense = [each for each in operands if not isinstance(each, _Range)]
            result = self._of_dense(layer, dense) if len(dense) == len(operands) else self._of_range(layer, operands)
        return [_decline(f"its body's {layer} cannot run for all iterations at once") if result is None else result]

    def _of_dense(self, layer: Layer, operands: Sequence[_Dense]) -> _Value | None:
        match layer.descriptor, *operands:
            case (descriptor, *_) if isinstance(descriptor, _ELEMENTWISE):
                return _elementwise(descriptor, operands)
            case ReshapingDescriptor() as reshape, _, *others if all(isinstance(s, OutputSlot) for s in others):
                infos = [*(each.info for each in operands), None][: len(layer.sources)]
                return _reshaped(operands[0], reshape.output_infos(infos)[0].shape)
            case L.GatherDescriptor(axis=0, batch_dims=0), OutputSlot() as table, _Stacked(indices):
                return _Stacked(L.gather(table, indices))
            case L.StridedSliceDescriptor() as cut, OutputSlot() as table, *_:
                return self._sliced(cut, table, dict(zip(_connected_names(layer), operands, strict=True)))
        return None

    def _sliced(self, cut: L.StridedSliceDescriptor, table: OutputSlot, given: Mapping[str, _Dense]) -> _Value | None:
        """Take a range along the first axis. One that certainly has a single row is an ordinary tensor."""
        is_plain = not (cut.begin_mask or cut.end_mask or cut.shrink_axis_mask or given.keys() & {"strides", "axes"})
        if not is_plain or cut.strides not in (None, (1,)) or cut.axes not in (None, (0,), (-table.info.rank,)):
            return None
        start, end = (
            given[name] if name in given else table.network.add_constant(np.int64(getattr(cut, name)))
            for name in ("begin", "end")
        )
        if any(each.info.shape != (1,) or each.info.data_type is not DataType.INT64 for each in (start, end)):
            return None
        if isinstance(start, _Stacked) and isinstance(end, _Stacked):
            first, last = (_offset(each.slot, {self._numbers: 0}) for each in (start, end))
            if first is not None and first >= 0 and last == first + 1:
                spare = table.info.shape[0] - self._numbers.info.shape[0] - first
                if spare is not UNKNOWN and dims.is_nonnegative(spare):
                    return _Stacked(L.gather(table, start.slot))
        return _Range(table, start, end)

    def _of_range(self, layer: Layer, operands: Sequence[_Value]) -> _Value | None:
        match layer.descriptor, *operands:
            case L.GatherDescriptor(axis=0, batch_dims=0), OutputSlot() as table, _Range(is_plain=True) as picks:
                return _Range(table, picks.start, picks.end, picks.table) if picks.table.info.rank == 1 else None
            case L.ExpandDimsDescriptor(axes=()), _Range() as rows:  # as readers write Identity
                return rows
            case L.ExpandDimsDescriptor() as expand, _Range(is_plain=True) as rows:
                keeps_rows = 0 not in axes_of(expand.axes, layer.output.info.rank)
                return attrs.evolve(rows, table=L.apply(expand, rows.table)) if keeps_rows else None
            case L.ElementwiseBinaryDescriptor(operation=_B.MULTIPLY), _Range() as first, _Range() as second:
                return _weighted(first, second) or _weighted(second, first)
            case L.SizeDescriptor(), _Range() as rows:
                sizes = [axis_size(rows.table, axis) for axis in range(1, rows.table.info.rank)]
                total = functools.reduce(L.multiply, sizes, self._lengths(rows))
                return _Stacked(L.cast(total, layer.output.info.data_type))
            case L.ReduceDescriptor() as reduce, _Range() as rows if (
                reduce.operation.name in L.BagOperation.__members__
            ):
                if reduce.reduced_axes(rows.table.info.rank) == (0,):
                    bounds = self._vector(rows.start), self._vector(rows.end)
                    bags = L.embedding_bag(rows.table, *bounds, rows.indices, rows.weights, operation=reduce.operation)
                    return _Stacked(L.expand_dims(bags, 1) if reduce.keep_dims else bags)
        return None

    def _vector(self, bound: _Dense) -> OutputSlot:
        """A bound of each iteration."""
        return L.squeeze(bound.slot, 1) if isinstance(bound, _Stacked) else self._numbers * 0 + bound

    def _lengths(self, rows: _Range) -> OutputSlot:
        size = axis_size(rows.sliced, 0)
        bounds = map(self._vector, (rows.start, rows.end))
        start, end = (L.minimum(L.maximum(L.where(each < 0, each + size, each), 0), size) for each in bounds)
        return L.maximum(end - start, 0)

    def _chosen(self, condition: _Dense, then: _Value, otherwise: _Value) -> _Value:
        """Merge the results of an If's branches."""
        if isinstance(then, _Range) or isinstance(otherwise, _Range):
            if not (isinstance(then, _Range) and isinstance(otherwise, _Range)):
                _decline("only one branch of an If gives a range of rows")
            if attrs.evolve(then, start=otherwise.start, end=otherwise.end) != otherwise:
                _decline("the branches of an If give rows of different tables")
            start, end = (
                _where(condition, *pair) for pair in ((then.start, otherwise.start), (then.end, otherwise.end))
            )
            return attrs.evolve(then, start=start, end=end)
        return _where(condition, then, otherwise)


def _where(condition: _Dense, then: _Dense, otherwise: _Dense) -> _Dense:
    if not dims.same_shape(then.info.shape, otherwise.info.shape):
        _decline("the branches of an If give different shapes")
    return _elementwise(L.WhereDescriptor(), [_reshaped(condition, ()), then, otherwise])


def _weighted(rows: _Range, factors: _Range) -> _Range | None:
    """Multiply each row by one number, which comes from the same position of another tensor."""
    shape = (rows.sliced.info.shape[0], *[1] * (rows.table.info.rank - 1))
    fits = (rows.start, rows.end) == (factors.start, factors.end) and dims.same_shape(factors.table.info.shape, shape)
    if not (fits and factors.is_plain and rows.weights is None):
        return None
    return attrs.evolve(rows, weights=_with_ones(factors.table, 1, ()))


def _connected_names(layer: Layer) -> list[str]:
    return [name for name, source in zip(layer.inputs.names, layer.sources, strict=True) if source is not None]


def _may_fail(layer: Layer) -> bool:
    """Whether some values make the layer raise an error: an index out of range, or an integer divided by zero."""
    if isinstance(layer.descriptor, L.ElementwiseBinaryDescriptor):
        return not layer.output.info.data_type.is_float and layer.descriptor.operation not in _NEVER_FAIL
    return isinstance(layer.descriptor, L.GatherDescriptor)
