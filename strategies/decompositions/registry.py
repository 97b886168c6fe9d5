"""Records each decomposition, with the layers that it takes, when it is tried, and whether backends may use it.

A decomposition is a function that builds a layer's results from other layers. It takes the descriptor and a slot,
or None, for each input, and returns a slot for each output. It declines by returning None.
"""

from collections.abc import Callable, Sequence
from enum import IntEnum, auto
from typing import TypeVar

import attrs

from netwright.core import BaseDescriptor, Layer, NetwrightError, OutputSlot, Patch, Trait, require
from netwright.core.graph.descriptor import layer_types
from netwright.core.importing import import_package
from netwright.core.origin import originating_from
from netwright.core.rewriting.patch import PATCHES

Results = OutputSlot | Sequence[OutputSlot]
Builder = Callable[..., Results | None]
B = TypeVar("B", bound=Builder)


class Priority(IntEnum):
    """When a decomposition is tried, earliest first. Those of one priority go in the order of their definitions."""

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


@attrs.frozen
class Decomposition:
    """A function that builds a layer's results from other layers, and what is declared about it."""

    build: Builder
    kinds: tuple[type[BaseDescriptor] | Trait, ...] = attrs.field(default=(), eq=False)
    """It is registered for the layers that have any of these descriptor classes or traits."""
    priority: Priority = attrs.field(default=Priority.DIRECT, eq=False)
    inexact: str = attrs.field(default="", eq=False)
    """How its results can differ from CpuRef's by more than the rounding of floats. Backends never use such a one."""
    inexact_if: Callable[[Layer], bool] | None = attrs.field(default=None, eq=False)
    """Which layers `inexact` holds for. With None it holds for all."""
    faster: str = attrs.field(default="", eq=False)
    """By how much, and why, its parts on CpuAcc beat the whole layer on CpuRef. Only such a one precedes a fallback.

    Declare it if, at realistic sizes, they run at least twice as fast and repay their compiling within about 60 runs.
    """

    def is_exact_for(self, layer: Layer) -> bool:
        """Tell whether it keeps the layer's integers, its NaNs and infinities, and the accuracy of its sums."""
        return not self.inexact or (self.inexact_if is not None and not self.inexact_if(layer))

    def __call__(self, layer: Layer) -> Patch | None:
        """Return the patch that replaces `layer`, or None if this decomposition declines it."""
        try:
            return patch_from(self.build, layer)
        except NetwrightError:
            return None  # its layers do not take these types


class Decompositions:
    """The decompositions that the modules of one package register. The package is imported on first use."""

    def __init__(self, package: str) -> None:
        self.package = package
        self.registered: list[Decomposition] = []
        self._matching: dict[tuple[type, Trait], list[Decomposition]] = {}

    def of(
        self,
        *kinds: type[BaseDescriptor] | Trait,
        priority: Priority = Priority.DIRECT,
        inexact: str = "",
        inexact_if: Callable[[Layer], bool] | None = None,
        faster: str = "",
    ) -> Callable[[B], B]:
        """Decorate a decomposition of these descriptor classes or traits. `Decomposition` explains the options."""

        def register(build: B) -> B:
            self.registered.append(Decomposition(build, kinds, priority, inexact, inexact_if, faster))
            self._matching.clear()
            return build

        return register

    def matching(self, layer: Layer) -> list[Decomposition]:
        """List those that are registered for a layer's type, in the order in which to try them."""
        import_package(self.package)
        if not layer.computes or not is_stock(layer.descriptor):
            return []
        if (key := (type(layer.descriptor), layer.descriptor.traits)) not in self._matching:
            found = [each for each in self.registered if any(_is_a(layer.descriptor, kind) for kind in each.kinds)]
            self._matching[key] = sorted(found, key=lambda each: each.priority)
        return self._matching[key]


DECOMPOSITIONS = Decompositions("netwright.strategies.decompositions")
"""Those that serve every writer, backend and user."""
decomposes = DECOMPOSITIONS.of


def is_stock(descriptor: BaseDescriptor) -> bool:
    """Tell whether a descriptor is of one of Netwright's own types. A user's subclass of one may mean anything."""
    return "." not in descriptor.type_name and layer_types().get(descriptor.type_name) is type(descriptor)


def _is_a(descriptor: BaseDescriptor, kind: type[BaseDescriptor] | Trait) -> bool:
    return isinstance(descriptor, kind) if isinstance(kind, type) else kind in descriptor.traits


def patch_from(build: Builder, layer: Layer) -> Patch | None:
    """Call `build` on taps of the layer's inputs, and return the patch that puts its results in the layer's place."""
    patch = Patch(layer)
    with originating_from(layer.origin):
        built = build(layer.descriptor, *patch.tap_inputs(layer))
    if built is None:
        return None
    results = built if isinstance(built, Sequence) else [built]
    require(len(results) == len(layer.outputs), f"a decomposition of {layer} must return a slot for each output")
    for old, new in zip(layer.outputs, results, strict=True):
        patch.replace(old, new)
    return patch


def behind_taps(tensor: OutputSlot) -> OutputSlot:
    """Find the tensor of the real network that a decomposition's input stands for, to see what computes it."""
    while (patch := PATCHES.get(tensor.network)) and (source := patch.sources.get(tensor)) is not None:
        tensor = source
    return tensor
