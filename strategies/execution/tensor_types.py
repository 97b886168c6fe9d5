"""Gives each tensor of a plan a type whose sizes are numbers or plain names, and defines those names.

Workloads multiply sizes into strides and offsets, which would grow too long if each were an expression.
"""

import functools
from collections.abc import Sequence

from netwright.core import (
    BaseDescriptor,
    Dim,
    INetwork,
    Layer,
    OutputSlot,
    SymbolicDim,
    TensorInfo,
    ValidationError,
    dims,
)
from netwright.core.graph.fields import replace_held
from netwright.core.graph.specialization import sizes_not_bound_by, specialized
from netwright.core.graph.traversal import inner_layers, with_bodies
from netwright.core.runtime.binding import TYPICAL_SIZE, Binding, Definition
from netwright.core.types.expressions import evaluator
from netwright.strategies.execution.sizes import Sizes, held_sizes, is_input, names_in

_LONGEST_NAME = 24


class _Guesses(dict[str, int]):
    def __missing__(self, name: str) -> int:
        return TYPICAL_SIZE


class TensorTypes:
    """The types of a lowered network's tensors. `definitions` has the names that follow from others."""

    def __init__(self, sizes: Sizes) -> None:
        self.sizes = sizes
        self.definitions: dict[str, Definition] = {}
        self.input_axes: dict[str, tuple[str, int]] = {}
        """The input and the axis that give each name for a size that was open."""
        self._infos: dict[OutputSlot, TensorInfo] = {}
        self._short: dict[Dim, Dim] = {}
        self._guesses = _Guesses()

    def __getitem__(self, tensor: OutputSlot) -> TensorInfo:
        """The type of a tensor whose shape is known before it is computed."""
        if (info := tensor.info).is_static and not names_in(info.elements or ()):
            return info
        if tensor not in self._infos:
            self.name(tensor, [None] * info.rank)
        return self._infos[tensor]

    def name(self, tensor: OutputSlot, names: Sequence[str | None]) -> None:
        """Settle a tensor's type. Its open sizes get these names, or else new ones."""
        info, shape = tensor.info, []
        for axis, (size, name) in enumerate(zip(info.shape, names, strict=True)):
            if name is None and self.sizes.are_bindable([size]):
                shape.append(self.short(size))
                continue
            name = name or self.sizes.new_name()
            shape.append(size if isinstance(size, int) else dims.as_dim(name))
            if is_input(tensor):
                self.input_axes[name] = tensor.layer.name, axis
            else:
                self.definitions[name] = functools.partial(self._inferred_size, tensor, axis)
        is_bindable = self.sizes.are_bindable(map(dims.as_dim, names_in(info.elements or ())))
        elements = info.elements if is_bindable else None
        self._infos[tensor] = TensorInfo(shape, info.data_type, info.quantization, elements=elements)

    def short(self, size: Dim) -> Dim:
        """A number or a short name as it is, and for any other size a name of its own."""
        if not isinstance(size, SymbolicDim) or (size.name and len(size.name) <= _LONGEST_NAME):
            return size
        if size not in self._short:
            name, evaluate = self.sizes.new_name(), evaluator((size,))
            self.definitions[name] = lambda binding: evaluate(binding)[0]
            self._guesses[name] = self.typical(size)
            self._short[size] = dims.as_dim(name)
        return self._short[size]

    def typical(self, size: Dim) -> int:
        """Guess a size, from a middling value for each name that a run gives."""
        if isinstance(size, int):
            return size
        return TYPICAL_SIZE if size is dims.UNKNOWN else max(1, *evaluator((size,))(self._guesses))

    def varying_names(self, layer: Layer) -> frozenset[str]:
        """The names that a run binds among those in a layer's parameters, its bodies included."""
        inner = [each for each in with_bodies(inner_layers(layer)) if each.computes]
        outer = (names_in(held_sizes(each.descriptor)) - _own_names(each.network) for each in inner)
        names = names_in(held_sizes(layer.descriptor)).union(*outer)
        return frozenset(name for name in names if self.sizes.are_bindable([dims.as_dim(name)]))

    def _inferred_size(self, tensor: OutputSlot, axis: int, binding: Binding) -> int:
        size = self.sizes.inferred(tensor.layer, binding, self.__getitem__)[tensor.index].shape[axis]
        if not isinstance(size, int):
            raise ValidationError([tensor.layer.fault("its shape depends on data at these sizes, but not at others")])
        return size


def descriptor_at(descriptor: BaseDescriptor, sizes: dict[str, int]) -> BaseDescriptor:
    """A descriptor with numbers for these names, in its bodies too."""
    descriptor = replace_held(descriptor, SymbolicDim, lambda size: dims.substitute(size, sizes))
    return replace_held(descriptor, INetwork, lambda body: specialized(body, sizes_not_bound_by(body, sizes), {}))


def _own_names(body: INetwork) -> set[str | None]:
    return {size.name for info in body.input_infos.values() for size in info.shape if not isinstance(size, int)}
