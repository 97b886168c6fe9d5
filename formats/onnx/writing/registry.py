"""Which function writes which layer."""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import NamedTuple, TypeVar

from netwright.core import BaseDescriptor, Trait
from netwright.core.importing import import_package
from netwright.formats.onnx.writing.graph import Value
from netwright.strategies.decompositions.registry import Decompositions

Emitter = Callable[..., Value | Sequence[Value]]
E = TypeVar("E", bound=Emitter)

REWRITES = Decompositions("netwright.formats.onnx.writing.rewrites")


class Quantized(Enum):
    """What an emitter is given for a quantized input."""

    REAL = auto()
    """The float32 result of a DequantizeLinear. Its own results are quantized for it."""
    STORED = auto()
    """The stored integers. It returns stored integers."""


class Entry(NamedTuple):
    emitter: Emitter
    quantized: Quantized


_emitters: dict[type[BaseDescriptor], tuple[Emitter, Quantized | None]] = {}


def emits(*descriptors: type[BaseDescriptor], quantized: Quantized | None = None) -> Callable[[E], E]:
    """By default a layer that only rearranges is given stored integers, and any other real numbers."""

    def register(emitter: E) -> E:
        _emitters.update(dict.fromkeys(descriptors, (emitter, quantized)))
        return emitter

    return register


def emitter_for(descriptor: BaseDescriptor) -> Entry | None:
    import_package("netwright.formats.onnx.writing.emitters")
    # A user's subclass of one of our base classes means something else.
    if (found := _emitters.get(type(descriptor))) is None:
        return None
    usual = Quantized.STORED if Trait.REARRANGES in descriptor.traits else Quantized.REAL
    return Entry(found[0], found[1] or usual)
