"""Other ways to say what a layer says, for a format that lacks it."""

from collections.abc import Callable, Sequence
from enum import IntEnum, auto
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from netwright import layers as L
from netwright.core import BaseDescriptor, INetwork, Layer, OutputSlot, Patch
from netwright.core.importing import import_package

Results = OutputSlot | Sequence[OutputSlot]
Rewrite = Callable[..., Results | None]
"""Takes the descriptor and a slot, or None, for each input. It builds the same results, or declines with None."""
R = TypeVar("R", bound=Rewrite)


def is_stock(descriptor: BaseDescriptor) -> bool:
    """A user's subclass of one of our descriptors may mean anything, so only its own `expand` can rewrite it."""
    return type(descriptor).__module__.startswith(f"{L.__name__}.")


class Priority(IntEnum):
    """When a rewrite is tried, earliest first. Those of one priority are tried in the order of their definitions."""

    DIRECT = auto()
    """Spells a parameter otherwise, or splits a small step off."""
    LAYOUT = auto()
    """Keeps the layer, between transposes."""
    PARTS = auto()
    """Builds the layer from a few of its own kind."""
    PARAMETERS = auto()
    """Computes parameters while the network runs."""
    RANK = auto()
    """Keeps the layer, between reshapes."""
    FORMULA = auto()
    """Spells the layer's definition out."""
    TYPE = auto()
    """Keeps the layer, between conversions to another data type."""


class Rewrites:
    """The rewrites that the modules of one package register."""

    def __init__(self, package: str) -> None:
        self._package = package
        self._registered: list[tuple[Priority, tuple[type[BaseDescriptor], ...], Rewrite]] = []

    def of(self, *descriptors: type[BaseDescriptor], priority: Priority = Priority.DIRECT) -> Callable[[R], R]:
        def register(rewrite: R) -> R:
            self._registered.append((priority, descriptors, rewrite))
            return rewrite

        return register

    def matching(self, descriptor: BaseDescriptor) -> list[Rewrite]:
        import_package(self._package)
        if not is_stock(descriptor):
            return []
        found = [entry for entry in self._registered if isinstance(descriptor, entry[1])]
        return [rewrite for _, _, rewrite in sorted(found, key=lambda entry: entry[0])]


PATCHES: WeakValueDictionary[INetwork, Patch] = WeakValueDictionary()
"""The patch that each rewrite builds in, through which it can tap more than the layer's inputs."""


def behind_taps(tensor: OutputSlot) -> OutputSlot:
    """The tensor that a rewrite's input stands for, to see what computes it."""
    while (patch := PATCHES.get(tensor.network)) and (source := patch.sources.get(tensor)) is not None:
        tensor = source
    return tensor


def rewritten(layer: Layer, rewrite: Rewrite) -> Patch | None:
    patch = Patch(layer)
    PATCHES[patch.network] = patch
    results: Any = rewrite(layer.descriptor, *patch.tap_inputs(layer))
    if results is None:
        return None
    for old, new in zip(layer.outputs, [results] if isinstance(results, OutputSlot) else results, strict=True):
        patch.replace(old, new)
    return patch


DECOMPOSITIONS = Rewrites("netwright.strategies.decompositions")
"""Those that serve every format."""
decomposes = DECOMPOSITIONS.of
