"""Looks a short way past the layers that a rule rewrites, for what would make the rewrite show."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from netwright import layers as L
from netwright.core import Layer, OutputSlot, Trait
from netwright.strategies.rules.formulas import is_operation, scalar_value

_B = L.BinaryOperation
_MOST_SEARCHED = 64
_MOST_SEARCHED_FOR_SIGNS = 16


def nearby_layers(start: Layer, step: Callable[[Layer], Iterable[Layer]]) -> Iterator[Layer]:
    """Yield `start`, and then the layers that repeating `step` leads to, nearest first and up to a limit."""
    found = [start]
    for layer in found:
        yield layer
        fresh = (each for each in dict.fromkeys(step(layer)) if each not in found)
        found += islice(fresh, _MOST_SEARCHED - len(found))


def moves_data(layer: Layer) -> bool:
    """Whether `layer` only copies values to other places, as a reshape, a Concat or a Pad does."""
    return Trait.REARRANGES in layer.descriptor.traits or Trait.JOINS in layer.descriptor.traits


def is_arithmetic(layer: Layer) -> bool:
    """Whether `layer` passes on its inputs' values, or combines them one by one. A Cast does neither."""
    is_elementwise = Trait.ELEMENTWISE in layer.descriptor.traits and not isinstance(layer.descriptor, L.CastDescriptor)
    return is_elementwise or moves_data(layer)


def shows_sign_of_zero(layer: Layer) -> bool:
    """Whether a layer soon after `layer` tells -0.0 in its result from 0.0, as `1 / x` and `atan2` do."""
    near = islice(nearby_layers(layer, _float_readers), _MOST_SEARCHED_FOR_SIGNS)
    return any(_reads_sign(output) for each in near for output in each.outputs if output.info.data_type.is_float)


def _float_readers(layer: Layer) -> list[Layer]:
    readers = (slot.layer for output in layer.outputs if output.info.data_type.is_float for slot in output.consumers)
    return [each for each in readers if is_arithmetic(each) or isinstance(each.descriptor, L.CastDescriptor)]


def _reads_sign(tensor: OutputSlot) -> bool:
    return any(
        isinstance(reader.descriptor, L.BitCastDescriptor)
        or is_operation(reader, _B.ATAN2, L.UnaryOperation.RSQRT)
        or (is_operation(reader, _B.DIVIDE, _B.FLOOR_DIVIDE) and reader.source(1) is tensor)
        or (is_operation(reader, _B.POWER) and (scalar_value(reader.source(1)) or -1) < 0)
        for reader in (slot.layer for slot in tensor.consumers)
    )
