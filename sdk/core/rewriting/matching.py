"""Finds a pattern in a network, by backtracking upstream from the layer that gives its result.

In this module `wanted` is a slot of the pattern and `node` its layer, while `tensor` and `layer` are the network's.
Each step yields every way to extend `bound`, the record of what has been matched so far.
The pattern is tried as it is written, and then with its sums and products in every other grouping.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

import attrs
import numpy as np

from netwright.core.graph.boundary import ConstantDescriptor
from netwright.core.graph.descriptor import Trait
from netwright.core.graph.layer import Layer
from netwright.core.graph.slots import OutputSlot
from netwright.core.rewriting.patterns import Either, Pattern, Variable
from netwright.core.rewriting.regrouping import chains_ending_in, is_associative, is_same_operation
from netwright.core.types.chunks import everywhere
from netwright.core.types.data_type import Array
from netwright.core.types.dims import Shape

# A file's float32 numbers stand for the Python numbers of a pattern.
_ROUNDING = 1e-6
# A sum of n terms has n! orders. This is enough for a row of six, and for far more terms that look different.
_MOST_TRIES = 5000

Bound: TypeAlias = Mapping[tuple[Layer, int], Layer | OutputSlot | None]
"""By a pattern's layer and its repetition: the layer that it matched, or for a variable the tensor."""
_Pair: TypeAlias = tuple[OutputSlot | None, OutputSlot | None, int]


class Cost(IntEnum):
    """How far a mismatch takes an attempt from the pattern."""

    DETAIL = 1
    """A parameter, or the value of a constant."""
    OTHER = 2
    """Another operation, or another tensor."""
    LAYER = 3
    """A layer too many or too few."""


class Mismatch(NamedTuple):
    """One way in which the network differs from the pattern."""

    reason: str
    cost: int
    at: Layer | None = None


@attrs.frozen
class Match:
    """One place where a pattern was found: the tensors that are its results, and what each part of it matched."""

    results: Sequence[OutputSlot]
    bound: Bound
    is_regrouped: bool = False

    @property
    def layers(self) -> list[Layer]:
        """The network's layers that the pattern's layers matched."""
        return list(dict.fromkeys(each for each in self.bound.values() if isinstance(each, Layer)))

    def includes(self, layer: Layer) -> bool:
        """Whether `layer` is one of `layers`, or a constant that one reads."""
        constants = (source.layer for each in self.layers for source in each.connected_sources if source.const_tensor)
        return layer in self.layers or layer in constants

    def of(self, pattern: Pattern, layer: Layer) -> Any:
        """What `layer` matched: None if it was left out, and a tuple if it repeats."""
        if layer in pattern.repeating:
            return tuple(found for (each, _), found in self.bound.items() if each is layer)
        return self.bound.get((layer, 0))


class Matcher:
    """One search for a pattern. If it finds nothing, `reason` is the obstacle of the attempt that came furthest."""

    def __init__(self, pattern: Pattern) -> None:
        self._pattern, self._progress, self.reason = pattern, -1, "the pattern does not match"
        self._regroups, self._tries = False, 0

    def matches(self, layer: Layer) -> Iterator[Match]:
        """Yield each way in which `layer` gives one of the pattern's results, first those that need no regrouping."""
        seen = set()
        for regroups in (False, True) if self._pattern.chains else (False,):
            self._regroups = regroups
            for match in self._search(layer):
                key = frozenset(item for item in match.bound.items() if item[0][0] not in self._pattern.movable)
                if not (regroups and key in seen):
                    seen.add(key)
                    yield match

    def _search(self, layer: Layer) -> Iterator[Match]:
        for anchor in self._pattern.results:
            for tensor in layer.outputs:
                for bound in self._tensor(anchor, tensor, {}, 0):
                    yield from self._others({anchor: tensor}, bound)

    def _others(self, found: dict[OutputSlot, OutputSlot], bound: Bound) -> Iterator[Match]:
        """Match the results that are not `found` yet, for a pattern with several."""
        wanted = next((slot for slot in self._pattern.results if slot not in found), None)
        if wanted is None:
            yield Match([found[slot] for slot in self._pattern.results], bound, self._regroups)
            return
        for _ in self._despite(bound, Mismatch("nothing gives the pattern's other results", Cost.LAYER)):
            yield Match(list(found.values()), bound)
        for tensor in self._candidates(wanted, bound):
            if tensor not in found.values():
                for more in self._tensor(wanted, tensor, bound, 0):
                    yield from self._others({**found, wanted: tensor}, more)

    def _candidates(self, wanted: OutputSlot, bound: Bound) -> list[OutputSlot]:
        """The tensors that `wanted` could be, going downstream from what is matched already."""
        layer = wanted.layer
        if (known := bound.get((layer, 0))) is not None:
            return [known.outputs[wanted.index] if isinstance(known, Layer) else known]
        chain = self._pattern.chains.get(layer) if self._regroups else None
        sources = chain.operands if chain else layer.connected_sources
        before = [tensor for source in sources for tensor in self._candidates(source, bound)]
        if isinstance(layer.descriptor, Either):
            return before
        for _ in chain.inner if chain else ():  # an operand may lie behind any number of the chain's layers
            links = (slot.layer for tensor in before for slot in tensor.consumers)
            before = list(dict.fromkeys([*before, *(each.output for each in links if is_same_operation(each, layer))]))
        kinds = self._pattern.kinds_behind(wanted)
        readers = dict.fromkeys(slot.layer for tensor in before for slot in tensor.consumers)
        fitting = (each for each in readers if isinstance(each.descriptor, kinds) and wanted.index < len(each.outputs))
        return [each.outputs[wanted.index] for each in fitting]

    def _tensor(self, wanted: OutputSlot, tensor: OutputSlot, bound: Bound, repetition: int) -> Iterator[Bound]:
        """Match one slot of the pattern, and all that feeds it, to one tensor."""
        node, key = wanted.layer, self._key(wanted.layer, repetition)
        if isinstance(node.descriptor, Either):
            for option in node.connected_sources:
                yield from self._tensor(option, tensor, bound, repetition)
        elif isinstance(node.descriptor, ConstantDescriptor):
            yield from self._unless(bound, _literal_mismatch(node.descriptor, tensor))
        elif isinstance(node.descriptor, Variable):
            for _ in self._unless(bound, self._variable_mismatch(wanted, tensor, bound.get(key, tensor))):
                yield bound if key in bound else {**bound, key: tensor}
        elif tensor.index != wanted.index:
            reason = f"{tensor.name!r} is not output {wanted.index} of a {node.type_name}"
            yield from self._despite(bound, Mismatch(reason, Cost.LAYER, tensor.layer))
        elif bound.get(key) is tensor.layer:
            yield bound
        elif key in bound:
            reason = f"the pattern reads one {node.type_name} twice, but {tensor.layer} is another"
            yield from self._despite(bound, Mismatch(reason, Cost.OTHER, tensor.layer))
        else:
            yield from self._layer(node, tensor, bound, repetition)

    def _layer(self, node: Layer, tensor: OutputSlot, bound: Bound, repetition: int) -> Iterator[Bound]:
        """Match a layer of the pattern, which is not matched yet, to the one that gives `tensor`."""
        layer = tensor.layer
        for _ in self._unless(bound, self._difference(node, layer)):
            more = {**bound, self._key(node, repetition): layer}
            yield from self._inputs(node, layer, more, repetition)
            if self._regroups and node in self._pattern.chains and is_associative(layer):
                yield from self._regrouped(node, layer, more, repetition)

    def _regrouped(self, node: Layer, last: Layer, bound: Bound, repetition: int) -> Iterator[Bound]:
        """Match the operands of a chain of the pattern to those of each equally long chain that ends in `last`."""
        wanted, nodes = self._pattern.chains[node]
        commutes = Trait.COMMUTATIVE in last.descriptor.traits
        if commutes:  # a variable fits anything, so the rest rule out more orders
            wanted = sorted(wanted, key=lambda slot: isinstance(slot.layer.descriptor, Variable))
        for operands, inner in chains_ending_in(last, len(wanted)):
            if not self._may_go_on():
                return
            if len(operands) < len(wanted):
                continue
            more = {**bound, **{self._key(each, repetition): layer for each, layer in zip(nodes, inner, strict=True)}}
            mismatches = [*map(_rounding, [*inner, last]), *(self._difference(node, layer) for layer in inner)]
            for _ in self._unless(more, next(filter(None, mismatches), None)):
                for found, order in self._operands(wanted, operands, more, repetition, commutes):
                    yield from self._unless(found, _enlargement(last, zip(wanted, order, strict=True)))

    def _operands(
        self, wanted: Sequence[OutputSlot], tensors: Sequence[OutputSlot], bound: Bound, repetition: int, commutes: bool
    ) -> Iterator[tuple[Bound, list[OutputSlot]]]:
        """Match each of `wanted` to one of `tensors`, and also yield the order in which those were taken."""
        if not wanted:
            yield bound, []
        for index, tensor in enumerate(tensors if commutes else tensors[:1]):
            if not self._may_go_on():
                return
            for more in self._tensor(wanted[0], tensor, bound, repetition):
                rest = [*tensors[:index], *tensors[index + 1 :]]
                for found, order in self._operands(wanted[1:], rest, more, repetition, commutes):
                    yield found, [tensor, *order]

    def _inputs(self, node: Layer, layer: Layer, bound: Bound, repetition: int) -> Iterator[Bound]:
        """Match a layer's inputs: in both orders if they commute, and with a `*` parameter taking the surplus."""
        wanted, sources = [(source, repetition) for source in node.sources], layer.sources
        for index, (source, _) in enumerate(wanted):
            if source is not None and source.layer in self._pattern.repeating and node not in self._pattern.repeating:
                count = max(1, len(sources) - len(wanted) + 1)
                wanted[index : index + 1] = [(source, each) for each in range(count)]
                break
        wanted += [(None, 0)] * (len(sources) - len(wanted))
        sources += [None] * (len(wanted) - len(sources))
        commutes = Trait.COMMUTATIVE in layer.descriptor.traits and len(sources) == 2
        for order in [sources, sources[::-1]] if commutes else [sources]:
            pairs = [(slot, tensor, each) for (slot, each), tensor in zip(wanted, order, strict=True)]
            for _ in self._unless(bound, _enlargement(layer, ((slot, tensor) for slot, tensor, _ in pairs))):
                yield from self._pairs(layer, pairs, bound)

    def _pairs(self, layer: Layer, pairs: Sequence[_Pair], bound: Bound) -> Iterator[Bound]:
        """Every way to match all the pairs. It keeps a stack, since a Concat can have thousands."""
        stack: list[Iterator[Bound]] = [iter([bound])]
        while stack:
            if (current := next(stack[-1], None)) is None:
                stack.pop()
            elif len(stack) > len(pairs):
                yield current
            else:
                stack.append(self._pair(layer, len(stack) - 1, pairs[len(stack) - 1], current))

    def _pair(self, layer: Layer, index: int, pair: _Pair, bound: Bound) -> Iterator[Bound]:
        wanted, tensor, repetition = pair
        if wanted is not None and tensor is not None:
            yield from self._tensor(wanted, tensor, bound, repetition)
        elif tensor is not None:
            reason = f"{layer} has the input {layer.inputs[index].name!r}, which the pattern lacks"
            yield from self._despite(bound, Mismatch(reason, Cost.DETAIL))
        elif wanted is None:
            yield bound
        elif getattr(wanted.layer.descriptor, "may_be_absent", False) and bound.get((wanted.layer, 0)) is None:
            yield {**bound, (wanted.layer, 0): None}
        else:
            name = repr(layer.inputs[index].name) if index < len(layer.inputs) else index
            reason = f"{layer} lacks the input {name}, which the pattern has"
            yield from self._despite(bound, Mismatch(reason, Cost.DETAIL))

    def _key(self, node: Layer, repetition: int) -> tuple[Layer, int]:
        return node, repetition if node in self._pattern.repeating else 0

    def _variable_mismatch(self, wanted: OutputSlot, tensor: OutputSlot, known: object) -> Mismatch | None:
        if wanted in self._pattern.constants and tensor.const_tensor is None:
            return Mismatch(f"{tensor.name!r} is not a constant", Cost.OTHER, tensor.layer)
        if _is_same_tensor(known, tensor):
            return None
        first = repr(known.name) if isinstance(known, OutputSlot) else "absent"
        reason = f"the pattern reads one tensor twice, but {tensor.name!r} is another (the first is {first})"
        return Mismatch(reason, Cost.OTHER, tensor.layer)

    def _difference(self, node: Layer, layer: Layer) -> Mismatch | None:
        kinds = self._pattern.kinds.get(node)
        if not (isinstance(layer.descriptor, kinds) if kinds else type(layer.descriptor) is type(node.descriptor)):
            cost = Cost.OTHER if len(layer.connected_sources) == len(node.connected_sources) else Cost.LAYER
            return Mismatch(f"{layer} is not {self._pattern.describe(node)}", cost)
        for field in () if kinds else attrs.fields(type(node.descriptor)):
            wanted, actual = getattr(node.descriptor, field.name), getattr(layer.descriptor, field.name)
            if wanted == actual or field.name in self._pattern.ignored.get(node, ()):
                continue
            tensors = [*layer.connected_sources, *layer.outputs] if field.name in ("axis", "axes") else []
            rank = max((tensor.info.rank for tensor in tensors), default=0)
            if not _is_same_parameter(wanted, actual, rank):
                cost = Cost.DETAIL if is_same_operation(node, layer) else Cost.OTHER
                return Mismatch(f"{layer} has {field.name}={actual}, not {wanted}", cost)
        return None

    def _unless(self, bound: Bound, mismatch: Mismatch | None) -> Iterable[Bound]:
        return (bound,) if mismatch is None else self._despite(bound, mismatch)

    def _despite(self, bound: Bound, mismatch: Mismatch) -> Iterable[Bound]:
        """End the attempt, by giving nothing to go on with. A search for near misses gives `bound` instead."""
        if len(bound) > self._progress:
            self._progress, self.reason = len(bound), mismatch.reason
        return ()

    def _may_go_on(self) -> bool:
        self._tries += 1
        return self._tries <= _MOST_TRIES

    @property
    def gave_up(self) -> bool:
        """Whether there were too many groupings to try them all."""
        return self._tries > _MOST_TRIES


def _is_same_parameter(wanted: Any, actual: Any, rank: int) -> bool:
    """With a `rank`, integers are axes, which may be counted from either end."""
    if isinstance(wanted, tuple) and isinstance(actual, tuple) and len(wanted) == len(actual):
        return all(_is_same_parameter(a, b, rank) for a, b in zip(wanted, actual, strict=True))
    if isinstance(wanted, float) and isinstance(actual, float):
        return math.isclose(wanted, actual, rel_tol=_ROUNDING)
    return bool(wanted == actual or (rank and isinstance(wanted, int) and actual in (wanted + rank, wanted - rank)))


def _is_same_tensor(known: object, tensor: OutputSlot) -> bool:
    data = tensor.const_tensor
    return known is tensor or (isinstance(known, OutputSlot) and data is not None and known.const_tensor == data)


def _literal_mismatch(literal: ConstantDescriptor, tensor: OutputSlot) -> Mismatch | None:
    data = tensor.constant if tensor.info.quantization == literal.tensor.info.quantization else None
    if data is not None and _is_literal(data, literal.value):
        return None
    reason = f"{tensor.name!r} is not the constant {brief(literal.value)}"
    if tensor.const_tensor is None:
        return Mismatch(reason, Cost.OTHER, tensor.layer)
    return Mismatch(f"{reason}, but {tensor.info if data is None else brief(data)}", Cost.DETAIL)


def brief(values: Array) -> str:
    """The first few numbers. Printing an array would take longer than a whole search."""
    numbers = ", ".join(map(str, values.flat[:4]))
    return numbers if values.size == 1 else f"[{numbers}{', ...' * (values.size > 4)}]"


def _is_literal(actual: Array, literal: Array) -> bool:
    """A single number matches a constant that holds nothing else."""
    if literal.ndim and literal.shape != actual.shape:
        return False
    return everywhere(_is_same_number, actual, np.broadcast_to(literal, actual.shape))


def _is_same_number(actual: Array, literal: Array) -> object:
    if actual.dtype.kind in "iub":
        return actual == literal
    with np.errstate(over="ignore"):
        return np.isclose(actual.astype(np.float64), literal.astype(actual.dtype).astype(np.float64), _ROUNDING, 0)


def _enlargement(layer: Layer, pairs: Iterable[tuple[OutputSlot | None, OutputSlot | None]]) -> Mismatch | None:
    """The mismatch if a constant that matches a plain number of the pattern also enlarges the result of `layer`."""
    numbers: list[Shape] = []
    others: list[Shape] = []
    for wanted, tensor in pairs if Trait.ELEMENTWISE in layer.descriptor.traits else ():
        if tensor is not None:
            is_number = wanted is not None and wanted.const_tensor and not wanted.const_tensor.info.rank
            (numbers if is_number and tensor.const_tensor else others).append(tensor.info.shape[::-1])
    for shape in numbers if len(others) == 1 or (others and is_associative(layer)) else ():
        for axis, size in enumerate(shape):
            if not any(axis < len(other) and size in (1, other[axis]) for other in others):
                reason = f"a constant enlarges the result of {layer}, unlike the pattern's number"
                return Mismatch(reason, Cost.DETAIL)
    return None


def _rounding(layer: Layer) -> Mismatch | None:
    """The mismatch if `layer` rounds to steps, so that another grouping gives other results."""
    if any(tensor.info.quantization for tensor in (*layer.connected_sources, layer.output)):
        return Mismatch(f"{layer} is quantized, so it matches only as the pattern is grouped", Cost.DETAIL)
    return None
