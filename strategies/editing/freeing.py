"""Making the layers that have a size baked in follow a dimension that is freed."""

from collections.abc import Mapping

import attrs

import netwright.layers as L
from netwright.core import (
    UNKNOWN,
    Dim,
    INetwork,
    InvalidArgumentError,
    Layer,
    NetwrightError,
    OutputSlot,
    Shape,
    SymbolicDim,
    TensorInfo,
    ValidationError,
    dims,
    require,
)
from netwright.core.fields import replace_held
from netwright.core.inference import rule_faults
from netwright.core.patch import remove_unused

# Their `axis` or `axes` says nothing of working across the input's axis.
_OTHER_AXES = (L.ReshapingDescriptor, L.StackDescriptor, L.OneHotDescriptor, L.StridedSliceDescriptor)


def set_shape(input: Layer, sizes: Mapping[int, Dim]) -> None:
    info = input.output.info
    shape = [sizes.get(axis, size) for axis, size in enumerate(info.shape)]
    input.descriptor = input.descriptor.with_changes(info=info.with_shape(shape))


@attrs.frozen
class Freeing:
    """A dimension `name` that was `old`. A batch stays the outermost factor of whichever axis holds it."""

    name: str
    old: int
    is_batch: bool

    def free(self, network: INetwork, changes: Mapping[Layer, Mapping[int, Dim]]) -> None:
        """Change these axes of these inputs, and then the layers after them. Call it inside `edit()`."""
        layers = network.layers
        before = {slot: slot.info for layer in layers for slot in layer.outputs}
        for layer, sizes in changes.items():
            set_shape(layer, sizes)
        for layer in layers:
            if layer.computes and any(source and self._axes(source.info.shape) for source in layer.sources):
                try:
                    self._follow(layer, before)
                    self._check(layer)
                except InvalidArgumentError as error:
                    cause = f"it cannot follow {self.name!r}, which was {self.old}: {error}"
                    raise ValidationError(
                        [layer.fault(f"{cause}. Replace it, or extract what lies before it")]
                    ) from None

    def _axes(self, shape: Shape) -> list[int]:
        return [axis for axis, dim in enumerate(shape) if self.name in dims.names_in(dim)]

    def _at(self, dim: Dim, size: int) -> Dim:
        return dims.substitute(dim, {self.name: size})

    def _follow(self, layer: Layer, before: Mapping[OutputSlot, TensorInfo]) -> None:
        match descriptor := layer.descriptor:
            case L.ReshapeDescriptor():
                self._follow_reshape(layer, descriptor, before[layer.output].shape)
            case L.StridedSliceDescriptor():
                self._follow_slice(layer, descriptor)
            case L.OriginsDescriptor() | L.StackDescriptor() if self.old == 1:
                self._repeat_shared_inputs(layer)
            case L.IfDescriptor():
                shapes = [source.info.shape for source in layer.sources[1:] if source]
                for body in layer.bodies.values():
                    pairs = zip(body.inputs, shapes, strict=True)
                    self.free(body, {each: self._fixed_in(each.output.info.shape, shape) for each, shape in pairs})

    def _fixed_in(self, fixed: Shape, freed: Shape) -> dict[int, Dim]:
        """The axes where `fixed` has the size that `freed` had, with the size that it has now."""
        return {a: freed[a] for a in self._axes(freed) if fixed[a : a + 1] == (self._at(freed[a], self.old),)}

    def _follow_reshape(self, layer: Layer, descriptor: L.ReshapeDescriptor, old_output: Shape) -> None:
        shape, computed = layer.source().info.shape, layer.inputs["shape"].source
        wanted = computed.info.elements if computed else descriptor.shape
        axes = self._axes(shape)
        if wanted is None or UNKNOWN in wanted or self._axes(wanted):
            return
        axes = [a for a in axes if not (descriptor.copy_zeros and wanted[a : a + 1] == (0,))]
        target, old_input = list(wanted), tuple(self._at(dim, self.old) for dim in shape)
        for axis in axes:
            place = self._place(axis, old_input, old_output, wanted)
            if wanted[place] != -1:
                target[place] = shape[axis] * old_output[place] // old_input[axis]
        if tuple(target) != wanted:
            layer.inputs["shape"].disconnect()
            layer.descriptor = descriptor.with_changes(shape=tuple(target))
            remove_unused([computed.layer] if computed else [])

    def _place(self, axis: int, input: Shape, output: Shape, wanted: Shape) -> int:
        """Which axis of a Reshape's output takes the varying `axis` of its input, judged by the old shapes."""
        outer, size = dims.product(input[:axis]), input[axis]
        aligned = [place for place in range(len(output)) if dims.product(output[:place]) == outer]
        kept = [place for place in aligned if output[place] == size]
        if self.is_batch and outer == 1:
            places = [axis] if axis in kept else [place for place in aligned if _divides(self.old, output[place])]
        elif kept or self.is_batch or -1 not in wanted:
            places = [axis] if axis in kept else kept if len(kept) == 1 else []
        else:
            rest = wanted.index(-1)
            start, end = dims.product(output[:rest]), dims.product(output[: rest + 1])
            merges = _divides(start, outer) and _divides(outer * size, end)
            splits = size != 1 and _divides(outer, start) and _divides(end, outer * size) and start != outer * size
            places = [rest] if merges or splits else []
        require(
            places, f"no axis of {dims.format_shape(output)} is certainly axis {axis} of {dims.format_shape(input)}"
        )
        return places[0]

    def _follow_slice(self, layer: Layer, descriptor: L.StridedSliceDescriptor) -> None:
        """A slice that ended exactly where the axis did goes on doing so."""
        shape = layer.source().info.shape
        if descriptor.end is None or layer.inputs["axes"].source:
            return
        ends = list(descriptor.end)
        for index, axis in enumerate(descriptor.axes or range(len(ends))):
            if ends[index] == self._at(shape[axis], self.old) and not descriptor.shrink_axis_mask >> index & 1:
                ends[index] = shape[axis]
        layer.descriptor = descriptor.with_changes(end=tuple(ends))

    def _repeat_shared_inputs(self, layer: Layer) -> None:
        """Each item is joined to its own copy of what the one item was joined to, such as a class token."""
        shapes = [layer.source(slot.index).info.shape for slot in layer.inputs]
        freed = next(shape for shape in shapes if self._axes(shape))
        along = layer.descriptor.axis if isinstance(layer.descriptor, L.OriginsDescriptor) else None
        joined = None if along is None else along % len(freed)
        for slot, shape in zip(layer.inputs, shapes, strict=True):
            sizes = {axis: size for axis, size in self._fixed_in(shape, freed).items() if shape[axis] == 1}
            if sizes and joined not in sizes:
                target = [sizes.get(axis, 1) for axis in range(len(shape))]
                slot.connect(L.broadcast_to(layer.source(slot.index), target))

    def _check(self, layer: Layer) -> None:
        """Shape rules accept whatever a name might be, so they are asked about other sizes too."""
        if faults := rule_faults(layer):
            raise InvalidArgumentError(faults[0].cause)
        # Strided branches may meet only at even sizes, or only at odd ones.
        refusals = [self._refusal(layer, size) for size in sorted({2 * self.old, 2 * self.old - 1} - {self.old})]
        require(not all(refusals), f"at another size, {refusals[0]}")
        if self.is_batch and self.old == 1 and not isinstance(layer.descriptor, L.MeasuringDescriptor):
            require(self._keeps_items_apart(layer), "it would drop or mix the items of a batch")

    def _refusal(self, layer: Layer, size: int) -> str | None:
        def sized(info: TensorInfo) -> TensorInfo:
            values = info.elements and tuple(
                self._at(each, size) if isinstance(each, SymbolicDim) else each for each in info.elements
            )
            return attrs.evolve(info, shape=[self._at(dim, size) for dim in info.shape], elements=values)

        try:
            descriptor = replace_held(layer.descriptor, SymbolicDim, lambda dim: self._at(dim, size))
            descriptor.output_infos([source and sized(source.info) for source in layer.sources])
        except NetwrightError as error:
            return str(error)
        return None

    def _keeps_items_apart(self, layer: Layer) -> bool:
        descriptor, first = layer.descriptor, layer.sources[0]
        if first and first.info.rank and not isinstance(descriptor, _OTHER_AXES):
            along = getattr(descriptor, "axes", None) or [getattr(descriptor, "axis", None)]
            if any(axis is not None and axis % first.info.rank in self._axes(first.info.shape) for axis in along):
                return False
        for shape in (slot.info.shape for slot in layer.outputs):
            sizes = [shape[axis] for axis in self._axes(shape)]
            if len(sizes) != 1 or sizes[0] != self._at(sizes[0], 1) * dims.as_dim(self.name):
                return False
        return True


def _divides(factor: Dim, size: Dim) -> bool:
    return factor != 0 and size % factor == 0
