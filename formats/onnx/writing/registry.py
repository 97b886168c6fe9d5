"""Records which function writes which type of layer, and which rewrite the layers that none can write."""

from collections.abc import Callable, Sequence

from netwright.core import BaseDescriptor, Trait
from netwright.formats.common.conversion import Refusal, Registry
from netwright.formats.onnx.writing import emitters
from netwright.formats.onnx.writing.graph import Value
from netwright.strategies.decompositions.registry import Decompositions

Emitter = Callable[..., Value | Sequence[Value]]

_usual: Registry[type[BaseDescriptor], Emitter] = Registry(emitters)
_stored: Registry[type[BaseDescriptor], Emitter] = Registry(emitters)
emits = _usual.converts
"""Registers an emitter that gets quantized inputs as float32, and whose results are quantized for it."""
emits_stored = _stored.converts
"""Registers one that gets and returns the stored integers. So does `emits`, for a layer that only `REARRANGES`."""
DECOMPOSITIONS = Decompositions(emitters.__name__)
decomposes = DECOMPOSITIONS.of


def emitter_for(descriptor: BaseDescriptor) -> tuple[Emitter, bool]:
    """Return a layer's emitter and whether it takes stored integers, or raise `Refusal`."""
    kind = type(descriptor)  # exactly, since a user's subclass may mean something else
    if emitter := _stored.converters().get(kind):
        return emitter, True
    if emitter := _usual.converters().get(kind):
        return emitter, Trait.REARRANGES in descriptor.traits
    raise Refusal("ONNX has no such operator")
