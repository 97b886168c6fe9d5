"""Tracks a dimension that is being freed: where it lies in each tensor, and where a Reshape puts it."""

from collections.abc import Iterable

import attrs

import netwright.layers as L
from netwright.core import Dim, Layer, OutputSlot, Shape, ValidationError, dims, require


@attrs.frozen(eq=False)
class FreedDimension:
    """The dimension `name`, which replaces the fixed size `old`.

    A reshape can merge a batch with other axes. It is the outer factor of [batch * heads], and the inner one of
    [time * batch], whose rows are interleaved. Either way, the elements in order are [outer, batch, inner].
    """

    name: str
    old: int
    is_batch: bool
    """Whether it is axis 0 of the inputs."""
    _interleaved: dict[OutputSlot, Dim] = attrs.field(factory=dict, init=False)

    @property
    def was_one_row(self) -> bool:
        """Whether it is a batch that had the size 1, so that the old network never saw two items together."""
        return self.is_batch and self.old == 1

    def axes(self, shape: Shape) -> list[int]:
        """List the axes whose size depends on the dimension."""
        return [axis for axis, dim in enumerate(shape) if self.name in dims.names_in(dim)]

    def at(self, dim: Dim, size: int) -> Dim:
        """Evaluate `dim` where the dimension has this size."""
        return dims.substitute(dim, {self.name: size})

    def old_shape(self, shape: Iterable[Dim]) -> Shape:
        """Evaluate a shape at the dimension's old size."""
        return tuple(self.at(dim, self.old) for dim in shape)

    def refusal(self, layer: Layer, cause: object) -> ValidationError:
        """Make the error that refuses the edit because of `layer`."""
        problem = f"it cannot follow {self.name!r}, which was {self.old}: {cause}"
        return ValidationError([layer.fault(f"{problem}. Replace it, or extract what lies before it")])

    def interleaving(self, tensor: OutputSlot) -> Dim:
        """Return the factor before the batch within its axis: `time` for [time * batch], and usually 1."""
        return self._interleaved.get(tensor, 1)

    def pass_on(self, tensor: OutputSlot, body_input: OutputSlot) -> None:
        """Give the input of a body the interleaving of the tensor that feeds it."""
        self._interleaved[body_input] = self.interleaving(tensor)

    def track(self, layer: Layer) -> None:
        """Work out the interleaving of a layer's outputs from that of its inputs."""
        holders = [(source, axis) for source in layer.connected_sources for axis in self.axes(source.info.shape)]
        for output in layer.outputs if self.is_batch and holders else ():
            shape = output.info.shape
            for place in self.axes(shape):
                if isinstance(layer.descriptor, L.ReshapingDescriptor):
                    outer, start = self._outer(*holders[0]), dims.product(self.old_shape(shape[:place]))
                    factor = outer // start if outer != start and _divides(start, outer) else 1
                else:
                    # An axis that grows or shrinks does so at its outer end, as in a Tile or a SpaceToBatchNd.
                    source, axis = min(holders, key=lambda each: each[0].info.shape[each[1]] != shape[place])
                    before, after = self.old_shape([source.info.shape[axis], shape[place]])
                    grown = self.interleaving(source) * after
                    factor = grown // before if grown != before and _divides(before, grown) else 1
                self._interleaved[output] = factor

    def place_in_reshape(self, source: OutputSlot, axis: int, output: Shape, wanted: Shape) -> int:
        """Choose the axis of a Reshape's old `output` that takes `axis` of its input. `wanted` is its parameter."""
        input = self.old_shape(source.info.shape)
        if self.is_batch:
            places = self._batch_places(self._outer(source, axis), axis, input, output, wanted)
        else:
            places = _length_places(axis, input, output, wanted)
        require(
            places, f"no axis of {dims.format_shape(output)} is certainly axis {axis} of {dims.format_shape(input)}"
        )
        return places[0]

    def _outer(self, tensor: OutputSlot, axis: int) -> Dim:
        """Multiply all that comes before the batch, which lies in `axis`: the `outer` of [outer, batch, inner]."""
        return dims.product(self.old_shape(tensor.info.shape[:axis])) * self.interleaving(tensor)

    def _batch_places(self, outer: Dim, axis: int, input: Shape, output: Shape, wanted: Shape) -> list[int]:
        """List the axes that can hold the batch, the likeliest first. A batch of 1 fits either side of a boundary."""
        starts = [dims.product(output[:place]) for place in range(len(output) + 1)]
        places = [p for p in range(len(output)) if _divides(starts[p], outer)]
        places = [p for p in places if _divides(outer * self.old, starts[p + 1])]
        if alone := [p for p in places if output[p] == self.old]:
            return sorted(alone, key=lambda p: (p != axis, wanted[p] != -1))
        if whole := [p for p in places if (starts[p], output[p]) == (dims.product(input[:axis]), input[axis])]:
            return whole
        # [time, batch, features] becomes [time, batch * heads, depth], but [time * batch, features].
        return places if places[-1:] == [len(output) - 1] else places[::-1]


def _length_places(axis: int, input: Shape, output: Shape, wanted: Shape) -> list[int]:
    """List the one axis that a length or a height certainly becomes, or none. No run could tell a wrong guess."""
    outer, size = dims.product(input[:axis]), input[axis]

    def matching(shape: Shape) -> list[int]:
        return [place for place, dim in enumerate(shape) if dim == size and dims.product(shape[:place]) == outer]

    kept = matching(output)
    if 0 in kept and len(kept) != len(matching(input)) and (axis == 0 or axis not in kept):
        kept = [place for place in kept if wanted[place] == -1]  # a leading 1 may as well be the batch
    if kept or -1 not in wanted:
        return [axis] if axis in kept else kept if len(kept) == 1 else []
    rest = wanted.index(-1)
    start, end = dims.product(output[:rest]), dims.product(output[: rest + 1])
    merges = _divides(start, outer) and _divides(outer * size, end)
    splits = size != 1 and _divides(outer, start) and _divides(end, outer * size) and start != outer * size
    return [rest] if merges or splits else []


def _divides(factor: Dim, size: Dim) -> bool:
    return factor != 0 and (factor in (1, size) or size % factor == 0)
