"""Reads nested layers of one associative operation as a flat list of operands: `(a * b) * c` as `a, b, c`."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from netwright.core.graph.descriptor import Trait
from netwright.core.graph.layer import Layer
from netwright.core.graph.slots import OutputSlot


class Chain(NamedTuple):
    """The operands of a sum or the like from left to right, and the layers that join them, but for the last."""

    operands: Sequence[OutputSlot]
    inner: Sequence[Layer]


def is_associative(layer: Layer) -> bool:
    """Whether `layer` joins two operands in a way that may be regrouped."""
    is_binary = len(layer.inputs) == len(layer.connected_sources) == 2 and len(layer.outputs) == 1
    return is_binary and Trait.ASSOCIATIVE in layer.descriptor.traits


def is_same_operation(a: Layer, b: Layer) -> bool:
    """Whether both are Adds, say, whatever their other parameters."""
    return type(a.descriptor) is type(b.descriptor) and a.descriptor.default_name() == b.descriptor.default_name()


def chains_ending_in(last: Layer, most_operands: int) -> Iterator[Chain]:
    """Yield each way to read `last` as a chain, since any operand may be taken whole or else be opened."""
    stack = [(Chain(last.connected_sources, []), 0)]
    while stack:
        (operands, inner), first = stack.pop()
        yield Chain(operands, inner)
        # Opening only from left to right reaches each reading once.
        for index in reversed(range(first, len(operands) if len(operands) < most_operands else 0)):
            if is_same_operation(layer := operands[index].layer, last) and is_associative(layer):
                opened = [*operands[:index], *layer.connected_sources, *operands[index + 1 :]]
                stack.append((Chain(opened, [*inner, layer]), index))
