"""Finds a pattern in a network, by backtracking upstream from the layer that gives its result.

In this module `wanted` is a slot of the pattern and `node` its layer, while `tensor` and `layer` are the network's.
Each step yields every way to extend `bound`, the record of what has been matched so far.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from netwright.core.graph.boundary import ConstantDescriptor
from netwright.core.graph.descriptor import Trait
from netwright.core.graph.layer import Layer
from netwright.core.graph.slots import OutputSlot
from netwright.core.rewriting.patterns import Either, Pattern, Variable
from netwright.core.types.chunks import everywhere
from netwright.core.types.data_type import Array

# A file's float32 numbers stand for the Python numbers of a pattern.
_ROUNDING = 1e-6

Bound: TypeAlias = Mapping[tuple[Layer, int], Layer | OutputSlot | None]
"""By a pattern's layer and its repetition: the layer that it matched, or for a variable the tensor."""
_Pair: TypeAlias = tuple[OutputSlot | None, OutputSlot | None, int]


@attrs.frozen
class Match:
    """One place where a pattern was found: the tensors that are its results, and what each part of it matched."""

    results: Sequence[OutputSlot]
    bound: Bound

    @property
    def layers(self) -> list[Layer]:
        """The network's layers that the pattern's layers matched."""
        return list(dict.fromkeys(each for each in self.bound.values() if isinstance(each, Layer)))

    def of(self, pattern: Pattern, layer: Layer) -> Any:
        """What `layer` matched: None if it was left out, and a tuple if it repeats."""
        if layer in pattern.repeating:
            return tuple(found for (each, _), found in self.bound.items() if each is layer)
        return self.bound.get((layer, 0))


class Matcher:
    """One search for a pattern. If it finds nothing, `reason` is the obstacle of the attempt that came furthest."""

    def __init__(self, pattern: Pattern) -> None:
        self._pattern, self._progress, self.reason = pattern, -1, "the pattern does not match"

    def matches(self, layer: Layer) -> Iterator[Match]:
        """Yield each way in which `layer` gives one of the pattern's results."""
        results = self._pattern.results
        for anchor in results:
            for tensor in layer.outputs:
                for bound in self._tensor(anchor, tensor, {}, 0):
                    yield from self._others({anchor: tensor}, bound)

    def _others(self, found: dict[OutputSlot, OutputSlot], bound: Bound) -> Iterator[Match]:
        """Match the results that are not `found` yet, for a pattern with several."""
        wanted = next((slot for slot in self._pattern.results if slot not in found), None)
        if wanted is None:
            yield Match([found[slot] for slot in self._pattern.results], bound)
            return
        self._fail(bound, "nothing gives the pattern's other results")
        for tensor in self._candidates(wanted, bound):
            if tensor not in found.values():
                for more in self._tensor(wanted, tensor, bound, 0):
                    yield from self._others({**found, wanted: tensor}, more)

    def _candidates(self, wanted: OutputSlot, bound: Bound) -> list[OutputSlot]:
        """The tensors that `wanted` could be, going downstream from what is matched already."""
        layer = wanted.layer
        if (known := bound.get((layer, 0))) is not None:
            return [known.outputs[wanted.index] if isinstance(known, Layer) else known]
        before = [tensor for source in layer.connected_sources for tensor in self._candidates(source, bound)]
        if isinstance(layer.descriptor, Either):
            return before
        kinds = self._pattern.kinds_behind(wanted)
        readers = dict.fromkeys(slot.layer for tensor in before for slot in tensor.consumers)
        fitting = (each for each in readers if isinstance(each.descriptor, kinds) and wanted.index < len(each.outputs))
        return [each.outputs[wanted.index] for each in fitting]

    def _tensor(self, wanted: OutputSlot, tensor: OutputSlot, bound: Bound, repetition: int) -> Iterator[Bound]:
        """Match one slot of the pattern, and all that feeds it, to one tensor."""
        node = wanted.layer
        key = node, repetition if node in self._pattern.repeating else 0
        if isinstance(node.descriptor, Either):
            for option in node.connected_sources:
                yield from self._tensor(option, tensor, bound, repetition)
        elif isinstance(node.descriptor, ConstantDescriptor):
            data = tensor.constant if tensor.info.quantization == node.descriptor.tensor.info.quantization else None
            if data is not None and _is_literal(data, node.descriptor.value):
                yield bound
            else:
                self._fail(bound, f"{tensor.name!r} is not the constant {node.descriptor.value!s:.60}")
        elif isinstance(node.descriptor, Variable):
            if wanted in self._pattern.constants and tensor.const_tensor is None:
                self._fail(bound, f"{tensor.name!r} is not a constant")
            elif key in bound and not _is_same_tensor(bound[key], tensor):
                self._fail(bound, f"the pattern reads one tensor twice, but {tensor.name!r} is another")
            else:
                yield bound if key in bound else {**bound, key: tensor}
        elif tensor.index != wanted.index:
            self._fail(bound, f"{tensor.name!r} is not output {wanted.index} of a {node.type_name}")
        elif bound.get(key) is tensor.layer:
            yield bound
        elif key in bound:
            self._fail(bound, f"the pattern reads one {node.type_name} twice, but {tensor.layer} is another")
        elif difference := self._difference(node, tensor.layer):
            self._fail(bound, difference)
        else:
            yield from self._inputs(node, tensor.layer, {**bound, key: tensor.layer}, repetition)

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
            if _literal_broadcasts(layer, pairs):
                self._fail(bound, f"a constant input of {layer} enlarges its result, unlike the pattern's number")
            else:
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
            self._fail(bound, f"{layer} has the input {layer.inputs[index].name!r}, which the pattern lacks")
        elif wanted is None:
            yield bound
        elif getattr(wanted.layer.descriptor, "may_be_absent", False) and bound.get((wanted.layer, 0)) is None:
            yield {**bound, (wanted.layer, 0): None}
        else:
            self._fail(bound, f"{layer} lacks input {index}, which the pattern has")

    def _difference(self, node: Layer, layer: Layer) -> str | None:
        if kinds := self._pattern.kinds.get(node):
            names = " or ".join(kind.type_name for kind in kinds)
            return None if isinstance(layer.descriptor, kinds) else f"{layer} is not a {names}"
        if type(layer.descriptor) is not type(node.descriptor):
            return f"{layer} is not a {node.type_name}"
        for field in attrs.fields(type(node.descriptor)):
            wanted, actual = getattr(node.descriptor, field.name), getattr(layer.descriptor, field.name)
            if wanted == actual or field.name in self._pattern.ignored.get(node, ()):
                continue
            tensors = [*layer.connected_sources, *layer.outputs] if field.name in ("axis", "axes") else []
            rank = max((tensor.info.rank for tensor in tensors), default=0)
            if not _is_same_parameter(wanted, actual, rank):
                return f"{layer} has {field.name}={actual}, not {wanted}"
        return None

    def _fail(self, bound: Bound, reason: str) -> None:
        if len(bound) > self._progress:
            self._progress, self.reason = len(bound), reason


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


def _literal_broadcasts(layer: Layer, pairs: Sequence[_Pair]) -> bool:
    """Whether a constant that matches a plain number of the pattern also enlarges the layer's result."""
    numbers = {w for w, _, _ in pairs if w is not None and w.const_tensor and not w.const_tensor.info.rank}
    others = [tensor for wanted, tensor, _ in pairs if tensor is not None and wanted not in numbers]
    if Trait.ELEMENTWISE not in layer.descriptor.traits or len(others) != 1:
        return False
    return others[0].info.shape != layer.outputs[0].info.shape
