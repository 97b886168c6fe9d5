"""Gives every size of a network a name that a run can bind, and works out what follows from sizes alone.

    given     the names in the inputs' shapes, and those of variables that grow
    derived   a size that follows from those, though no expression says how: a shape rule is asked for each binding
    late      a size that depends on data: the run pauses after the layer that decides it

A size that is none of these yet is open. A Sized layer names it for the layers that follow.
"""

import functools
import itertools
from collections.abc import Callable, Iterable

import numpy as np

from netwright.backends.common.parameters import follows_from_shapes
from netwright.backends.reference.evaluation import evaluate_descriptor
from netwright.core import (
    UNKNOWN,
    Array,
    BaseDescriptor,
    ConstTensor,
    Dim,
    Family,
    INetwork,
    InputDescriptor,
    Layer,
    NetwrightError,
    OutputDescriptor,
    OutputSlot,
    SymbolicDim,
    TensorInfo,
    ValidationError,
    dims,
    layer_type,
)
from netwright.core.graph.fields import held
from netwright.core.runtime.binding import PRIVATE, Binding
from netwright.layers.control.state import first_sizes

_TRIAL_SIZE = 64


@layer_type()
class SizedDescriptor(BaseDescriptor):
    """Its input, with `names` for the sizes that were open. No backend runs it."""

    family = Family.MOVEMENT
    names: tuple[str | None, ...]
    is_late: bool
    """Whether they depend on data, if only through other sizes."""
    pauses: bool
    """Whether they are known only once the input has been computed."""

    def infer(self, input: TensorInfo) -> TensorInfo:
        pairs = zip(input.shape, self.names, strict=True)
        return input.with_shape(size if name is None or isinstance(size, int) else name for size, name in pairs)


class Sizes:
    """Knows which of a network's names a run can bind, and when."""

    def __init__(self, network: INetwork) -> None:
        shapes = [info.shape for info in network.input_infos.values()]
        self._known = {size.name for shape in shapes for size in shape if not isinstance(size, int) and size.name}
        self.growing = {name for name, first in first_sizes(network).items() if not self._is_open(first)}
        self._known |= self.growing
        self.late: set[str] = set()
        self.are_fixed = not self._known and all(isinstance(size, int) for shape in shapes for size in shape)
        """Whether no size varies, as far as the network has been named."""
        self._taken = names_in(
            size for shape in shapes for size in shape
        )  # a body's may be those of the network around
        self._numbers = itertools.count()
        self._follow: dict[OutputSlot, bool] = {}
        self._names: dict[OutputSlot, frozenset[str]] = {}
        for layer in network.layers:
            if isinstance(layer.descriptor, SizedDescriptor):
                self._record(layer.descriptor)

    def is_open(self, tensor: OutputSlot) -> bool:
        """Whether one of a tensor's sizes has no name that a run could bind."""
        return any(map(self._is_open, tensor.info.shape))

    def are_bindable(self, sizes: Iterable[Dim]) -> bool:
        """Whether a run can give a number to each of these."""
        return not any(map(self._is_open, sizes))

    def new_name(self) -> str:
        """Draw a name that the network does not use."""
        names = (f"{PRIVATE}{number}" for number in self._numbers)
        return next(name for name in names if name not in self._known and name not in self._taken)

    def name(self, tensor: OutputSlot, is_late: bool, pauses: bool) -> None:
        """Have the layers that read an open tensor read it through a Sized layer."""
        names = tuple(self.new_name() if self._is_open(size) else None for size in tensor.info.shape)
        descriptor = SizedDescriptor(names=names, is_late=is_late, pauses=pauses)
        readers = [slot for slot in tensor.consumers if not isinstance(slot.layer.descriptor, OutputDescriptor)]
        self._record(descriptor)
        sized = tensor.network.add_layer(descriptor, [tensor]).output
        with tensor.network.transaction():
            for slot in readers:
                slot.connect(sized)

    def follows(self, tensor: OutputSlot) -> bool:
        """Whether a tensor is constant, or is small and follows from sizes that a run can bind."""
        return follows_from_shapes(tensor, self._follow) and self.names_of(tensor) <= self._known

    def names_of(self, tensor: OutputSlot) -> frozenset[str]:
        """The names that decide a tensor's shape, and its values if those follow from shapes."""
        pending = [tensor]
        while tensor not in self._names:
            top, info = pending[-1], pending[-1].info
            is_computed = not (info.has_known_values or top.const_tensor) and follows_from_shapes(top, self._follow)
            sources = top.layer.connected_sources if is_computed else []
            if unasked := [each for each in sources if each not in self._names]:
                pending += unasked
                continue
            own = [*info.shape, *(info.elements or ()), *(held_sizes(top.layer.descriptor) if is_computed else ())]
            self._names[pending.pop()] = names_in(own).union(*(self._names[each] for each in sources))
        return self._names[tensor]

    def is_derived(self, layer: Layer) -> bool:
        """Whether a layer's open results get their shapes from sizes alone. Its rule is tried at some sizes."""
        if layer.bodies or any(map(self.is_open, layer.connected_sources)):
            return False
        # A rule may need the values of such an input at some sizes only, as BroadcastTo's does.
        integers = [each for each in layer.connected_sources if each.info.is_small and each.info.data_type.is_integer]
        if not (all(map(self.follows, integers)) and self.are_bindable(held_sizes(layer.descriptor))):
            return False
        try:
            infos = self.inferred(layer, Binding(dict.fromkeys(self._known, _TRIAL_SIZE), {}), lambda each: each.info)
        except NetwrightError:
            return False
        return all(info.is_static for info in infos)

    def inferred(
        self, layer: Layer, binding: Binding, info_of: Callable[[OutputSlot], TensorInfo]
    ) -> tuple[TensorInfo, ...]:
        """Ask a layer's rule at the sizes of `binding`. `info_of` gives the types of its inputs, with names."""

        def info(source: OutputSlot) -> TensorInfo:
            if source.const_tensor or not self.follows(source):
                return binding.info(info_of(source))
            return TensorInfo.of(value_of(source, binding), source.info.quantization)

        inputs = [None if source is None else info(source) for source in layer.sources]
        try:
            return binding.descriptor(layer.descriptor).output_infos(inputs)
        except NetwrightError as error:
            raise ValidationError([layer.fault(str(error))]) from None

    def _record(self, sized: SizedDescriptor) -> None:
        names = set(filter(None, sized.names))
        self._known |= names
        self.late |= names if sized.is_late else set()
        self.are_fixed = False

    def _is_open(self, size: Dim) -> bool:
        return not isinstance(size, int) and (size is UNKNOWN or not _names_in(size) <= self._known)


def value_of(tensor: OutputSlot, binding: Binding) -> Array:
    """Compute a tensor that follows from sizes."""
    values: dict[OutputSlot, ConstTensor] = {}
    pending = [tensor]
    while tensor not in values:
        top, layer, info = pending[-1], pending[-1].layer, pending[-1].info
        if top.const_tensor:
            values[top] = top.const_tensor
        elif info.has_known_values:
            array = np.array(binding.info(info).elements).astype(info.data_type.numpy).reshape(info.static_shape)
            if top is tensor:
                return array
            values[top] = ConstTensor(array)
        elif unknown := [source for source in layer.connected_sources if source not in values]:
            pending += unknown
            continue
        else:
            inputs = [None if source is None else values[source] for source in layer.sources]
            try:
                results = evaluate_descriptor(binding.descriptor(layer.descriptor), inputs)
            except NetwrightError as error:
                raise ValidationError([layer.fault(str(error))]) from None
            values.update(zip(layer.outputs, results, strict=True))
        pending.pop()
    return values[tensor].array


def is_input(tensor: OutputSlot) -> bool:
    """Whether the caller gives this tensor."""
    return isinstance(tensor.layer.descriptor, InputDescriptor)


def held_sizes(descriptor: BaseDescriptor) -> list[Dim]:
    """The symbolic sizes among a descriptor's fields."""
    return [size for _, size in held(descriptor, SymbolicDim)]


def names_in(values: Iterable[object]) -> frozenset[str]:
    """The names in those of `values` that are symbolic."""
    return frozenset().union(*(_names_in(each) for each in values if isinstance(each, SymbolicDim)))


@functools.lru_cache(1024)
def _names_in(size: SymbolicDim) -> frozenset[str]:
    return frozenset(dims.names_in(size))
