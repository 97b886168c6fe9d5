"""Finds the layer that cannot take a set of sizes, before any kernel runs and without asking every shape rule.

At symbolic sizes a rule refuses only what is certainly wrong, and notes what it takes on trust. Those notes, and that
no size is 0, are evaluated together. Only a layer with a note that does not hold is asked again.
"""

from collections.abc import Iterator, Sequence

import attrs

from netwright.core import UNKNOWN, BaseDescriptor, Dim, Fault, Layer, NetwrightError, TensorInfo, ValidationError, dims
from netwright.core.runtime.binding import Binding
from netwright.core.types.expressions import evaluator
from netwright.strategies.decompositions.registry import is_stock
from netwright.strategies.execution.sizes import SizedDescriptor, Sizes, held_sizes, names_in


@attrs.frozen
class Doubt:
    """A layer as it was placed, with the expressions that are all 0 where it surely takes its inputs."""

    fault: Fault
    """It names the layer, and lacks only a cause."""
    descriptor: BaseDescriptor
    inputs: tuple[TensorInfo | None, ...]
    outputs: tuple[TensorInfo, ...]
    assumed: tuple[Dim, ...]
    names: frozenset[str]

    def settle(self, binding: Binding) -> None:
        """Ask the layer's rule at these sizes, and raise if it refuses, or gives other shapes than it promised."""
        try:
            infos = binding.descriptor(self.descriptor).output_infos(
                [each and binding.info(each) for each in self.inputs]
            )
        except NetwrightError as error:
            raise self._error(str(error)) from None
        for info, promised in zip(infos, self.outputs, strict=True):
            shape = tuple(size if size is UNKNOWN else binding.evaluate([size])[0] for size in promised.shape)
            if dims.shapes_differ(info.shape, shape):
                cause = f"it gives {info} here, which is not the {promised} that it gives at other sizes"
                raise self._error(f"{cause}; compile it for these sizes, with `fix_dimension`")

    def _error(self, cause: str) -> ValidationError:
        return ValidationError([attrs.evolve(self.fault, cause=cause)])


class Doubts:
    """Collects the layers whose rules may yet refuse. Of those that are alike, the first stands for all."""

    def __init__(self, sizes: Sizes) -> None:
        self._sizes = sizes
        self._found: dict[object, Doubt] = {}

    def __iter__(self) -> Iterator[Doubt]:
        return iter(self._found.values())

    def add(self, layer: Layer) -> None:
        """Consider a layer. One with bodies is left out, since it is asked as its workload is made."""
        descriptor, sources, sizes = layer.descriptor, layer.connected_sources, self._sizes
        if not layer.computes or layer.bodies or isinstance(descriptor, SizedDescriptor):
            return
        elements = tuple(source.info.elements for source in sources)
        own = [*(size for source in sources for size in source.info.shape), *held_sizes(descriptor)]
        names = names_in([*own, *(value for values in elements for value in values or ())])
        inputs = tuple(None if source is None else source.info for source in layer.sources)
        if not names or not sizes.are_bindable([*own, *map(dims.as_dim, names)]):
            return
        if (key := (descriptor, inputs, elements)) in self._found:
            return
        with dims.assumptions() as assumed:
            outputs = [_bindable(info, sizes) for info in descriptor.output_infos(inputs)]
            for info in (*filter(None, inputs), *outputs):
                _assume_ordinary(info)
        # A rule of the user's notes nothing, so it is always asked.
        is_noted = is_stock(descriptor) and sizes.are_bindable(assumed)
        names |= names_in(size for info in outputs for size in info.shape)
        self._found[key] = Doubt(
            layer.fault(""), descriptor, inputs, tuple(outputs), tuple(assumed) if is_noted else (1,), names
        )


def _assume_ordinary(info: TensorInfo) -> None:
    """Note that a tensor is not empty, and has as many places along a quantized axis as scales."""
    for size in info.shape:
        if size is not UNKNOWN:
            dims.is_negative(size - 1)
    if info.quantization and info.quantization.axis is not None:
        dims.differ(info.shape[info.quantization.axis], len(info.quantization.scales))


def _bindable(info: TensorInfo, sizes: Sizes) -> TensorInfo:
    return info.with_shape(size if sizes.are_bindable([size]) else UNKNOWN for size in info.shape)


class ShapeChecks:
    """Settles some doubts for each new set of sizes."""

    def __init__(self, doubts: Sequence[Doubt]) -> None:
        self._doubts = doubts
        self._assumed = tuple(dict.fromkeys(each for doubt in doubts for each in doubt.assumed))
        self._evaluate = evaluator(self._assumed)

    def check(self, binding: Binding) -> None:
        """Raise a `ValidationError` for the first layer that cannot take these sizes."""
        if any(values := self._evaluate(binding)):
            broken = {each for each, value in zip(self._assumed, values, strict=True) if value}
            for doubt in self._doubts:
                if not broken.isdisjoint(doubt.assumed):
                    doubt.settle(binding)
