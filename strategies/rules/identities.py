"""Removes layers that change nothing, and merges neighbours that one layer can stand for."""

import math

from netwright import layers as L
from netwright.core import UNKNOWN, Layer, NetwrightError, OutputSlot, Patch, Proposal, Trait, dims, rule
from netwright.core.types.chunks import everywhere
from netwright.strategies.rules.neighbours import shows_sign_of_zero

_B, _C = L.BinaryOperation, L.CoordinateMode
_NEUTRAL = {_B.ADD: 0, _B.SUBTRACT: 0, _B.MULTIPLY: 1, _B.DIVIDE: 1, _B.POWER: 1}
_LARGEST_EXACT_INTEGER = 2**53


def _with_constant(layer: Layer) -> list[tuple[OutputSlot, OutputSlot]]:
    """Each way to read a binary layer as `input (operation) constant`, unquantized and with the input's shape."""
    left, right = layer.source(0), layer.source(1)
    orders = [(left, right), (right, left)] if Trait.COMMUTATIVE in layer.descriptor.traits else [(left, right)]
    return [
        (input, constant)
        for input, constant in orders
        if constant.const_tensor
        and not (constant.info.quantization or input.info.quantization)
        and constant.info.rank <= input.info.rank
        and all(a in (1, b) for a, b in zip(constant.info.shape[::-1], input.info.shape[::-1], strict=False))
    ]


@rule(L.ElementwiseBinaryDescriptor)
def remove_neutral_arithmetic(layer: Layer) -> Proposal:
    """`x + 0`, `x - 0`, `x * 1`, `x / 1` and `x ** 1` become `x`, unless the sign of a zero would show."""
    assert isinstance(layer.descriptor, L.ElementwiseBinaryDescriptor)
    if (neutral := _NEUTRAL.get(layer.descriptor.operation)) is None:
        return "its operation is none of the five"
    for input, constant in _with_constant(layer):
        if (values := constant.constant) is not None and everywhere(lambda piece: piece == neutral, values):
            if neutral == 0 and shows_sign_of_zero(layer):
                return "adding a zero turns -0.0 into 0.0, and a later layer tells them apart"
            return Patch(layer).replace(layer.output, input)
    return f"it has no plain constant of {neutral} that leaves the shape as it is"


@rule(
    L.ActivationDescriptor,
    L.BroadcastToDescriptor,
    L.CastDescriptor,
    L.DequantizeDescriptor,
    L.OriginsDescriptor,
    L.PadDescriptor,
    L.ReinterpretDescriptor,
    L.ResizeDescriptor,
    L.StridedSliceDescriptor,
    L.TileDescriptor,
    L.ViewsDescriptor,
)
def remove_identity(layer: Layer) -> Proposal:
    """A Cast, Pad, slice, Concat, split, Tile, Resize, BroadcastTo or the like that gives its input back goes."""
    input = layer.source()
    if len(layer.outputs) > 1 or input.info != layer.output.info or not _keeps_elements(layer):
        return "its result can differ from its input"
    return Patch(layer).replace(layer.output, input)


def _keeps_elements(layer: Layer) -> bool:
    """Whether `layer`, whose result has its input's type, leaves every element as it is.

    Equal types are not enough, since two unknown sizes may still differ.
    """
    info = layer.source().info
    is_sized, reads_more = UNKNOWN not in info.shape, len(layer.connected_sources) > 1
    match descriptor := layer.descriptor:
        case L.ActivationDescriptor(function=L.ActivationFunction.LINEAR):
            is_plain = (descriptor.alpha, descriptor.beta) == (1, 0) and not info.quantization
            return is_plain and not shows_sign_of_zero(layer)
        case L.ActivationDescriptor():
            return descriptor.bounds == (-math.inf, math.inf)
        case L.CastDescriptor() | L.DequantizeDescriptor() | L.ReinterpretDescriptor():
            return True
        case L.OriginsDescriptor():
            return not reads_more
        case L.PadDescriptor():
            return descriptor.pads == ((0, 0),) * info.rank
        case L.TileDescriptor():
            return descriptor.multiples == (1,) * info.rank
        case L.StridedSliceDescriptor():
            return is_sized and not reads_more and all(stride == 1 for stride in descriptor.strides or ())
        case L.ResizeDescriptor():
            # A scale a little above 1 keeps the size, and moves the samples.
            is_unscaled = descriptor.aspect is L.AspectPolicy.STRETCH and set(descriptor.scales or ()) <= {1}
            is_aligned = descriptor.coordinates in (_C.ASYMMETRIC, _C.ALIGN_CORNERS, _C.HALF_PIXEL)
            return is_sized and not reads_more and is_unscaled and is_aligned
    return is_sized


def _as_clamp(layer: Layer) -> tuple[OutputSlot, float, float] | None:
    """The input, and the lowest and highest result, of a layer that does nothing but clamp."""
    match descriptor := layer.descriptor:
        case L.ActivationDescriptor(bounds=(low, high), requantize=None) if low <= high:
            return layer.source(), low, high
        case L.ElementwiseBinaryDescriptor(operation=_B.MAXIMUM | _B.MINIMUM):
            for input, constant in _with_constant(layer):
                values = constant.info.elements or ()
                if len(values) == 1 and (math.isinf(bound := float(values[0])) or abs(bound) < _LARGEST_EXACT_INTEGER):
                    return (input, bound, math.inf) if descriptor.operation is _B.MAXIMUM else (input, -math.inf, bound)
    return None


@rule(L.ActivationDescriptor, L.ElementwiseBinaryDescriptor)
def merge_clamps(layer: Layer) -> Proposal:
    """Two of Relu, BoundedRelu, and Maximum or Minimum with one number become one Relu or BoundedRelu."""
    outer = _as_clamp(layer)
    inner = outer and _as_clamp(outer[0].layer)
    if not (outer and inner):
        return "it is not a clamp of a clamp"
    low, high = (min(max(bound, outer[1]), outer[2]) for bound in inner[1:])
    if (low, high) == inner[1:]:
        return Patch(layer).replace(layer.output, outer[0])
    patch = Patch(outer[0].layer, layer)
    input = patch.tap(inner[0])
    clamp = L.ActivationDescriptor(function=L.ActivationFunction.BOUNDED_RELU, alpha=low, beta=high)
    return patch.replace(layer.output, L.relu(input) if (low, high) == (0, math.inf) else L.apply(clamp, input))


def _joined_axis(layer: Layer) -> int | None:
    """The axis along which `layer` joins, if it is a Concat that does not requantize."""
    descriptor = layer.descriptor
    if not isinstance(descriptor, L.OriginsDescriptor) or descriptor.axis is None:
        return None
    info = layer.output.info
    if info.quantization and any(each.info.quantization != info.quantization for each in layer.connected_sources):
        return None
    return descriptor.axis % info.rank


@rule(L.OriginsDescriptor)
def merge_concats(layer: Layer) -> Proposal:
    """Nested Concats along one axis become one, without the inputs that are empty along it."""
    if (axis := _joined_axis(layer)) is None:
        return "it requantizes, or does not join along an axis"
    # Starting from the outermost keeps a long chain linear.
    if (reader := layer.output.sole_consumer) and _joined_axis(reader.layer) == axis:
        return "the Concat that reads it takes it in"
    merged, parts, pending = [layer], [], layer.connected_sources[::-1]
    while pending:
        part = pending.pop()
        if part.sole_consumer and _joined_axis(part.layer) == axis:
            merged.append(part.layer)
            pending += part.layer.connected_sources[::-1]
        elif part.info.shape[axis] != 0:
            parts.append(part)
    if not parts or parts == layer.sources:
        return "no input is empty, or a Concat along the same axis that nothing else reads"
    patch = Patch(*reversed(merged))
    return patch.replace(layer.output, L.apply(layer.descriptor, *map(patch.tap, parts)))


@rule()
def remove_broadcast(layer: Layer) -> Proposal:
    """An elementwise layer reads past a BroadcastTo, if its other inputs broadcast as far."""
    if len(layer.inputs) < 2 or len(layer.outputs) != 1 or Trait.ELEMENTWISE not in layer.descriptor.traits:
        return "it is not an elementwise layer of several inputs"
    sources = layer.sources
    for index, source in enumerate(sources):
        if source is not None and isinstance(source.layer.descriptor, L.BroadcastToDescriptor):
            inputs = [*sources[:index], source.layer.source(), *sources[index + 1 :]]
            patch = Patch(layer)
            try:
                result = L.apply(layer.descriptor, *(None if each is None else patch.tap(each) for each in inputs))
            except NetwrightError:
                continue  # this input has to have the full shape
            if dims.same_shape(result.info.shape, layer.output.info.shape):
                return patch.replace(layer.output, result)
    return "it reads no BroadcastTo that its result's shape can do without"


RULES = (remove_neutral_arithmetic, remove_identity, merge_clamps, merge_concats, remove_broadcast)
