"""Checks a layer's inputs for a backend, and reads those that a kernel needs before it runs, such as a Pad's sizes."""

from collections.abc import Iterable, Sequence

from netwright import layers as L
from netwright.core import Array, ConstTensorHandle, DataType, Dim, ITensorHandle, Layer, OutputSlot, Shape, Trait, dims
from netwright.core.runtime.views import Span


def type_refusal(tensors: Iterable[OutputSlot | None], types: Sequence[DataType] = (DataType.FLOAT32,)) -> str | None:
    """Refuse the first tensor that has none of these `types`. Returns None if all have one."""
    for each in tensors:
        if each is not None and each.info.data_type not in types:
            return f"it computes only in {' and '.join(map(str, types))}, and {each.name!r} is {each.info.data_type}"
    return None


def parameter_refusal(sources: Iterable[OutputSlot | None]) -> str | None:
    """Refuse the first input that is neither constant nor follows from the shapes. Returns None if there is none."""
    for source in sources:
        if source is not None and not source.const_tensor and not follows_from_shapes(source, {}):
            return f"its parameter {source.name!r} is known only while running"
    return None


def follows_from_shapes(tensor: OutputSlot, answers: dict[OutputSlot, bool]) -> bool:
    """Whether a tensor is small, and can be computed from constants and sizes before a run.

    `answers` remembers what was found, so that asking about each of a network's tensors takes linear time.
    """
    pending = [tensor]
    while pending:
        top, layer = pending[-1], pending[-1].layer
        if top.info.has_known_values or top.const_tensor:
            answers[top] = True
        elif not (top.info.is_small and _is_pure(layer)):
            answers[top] = False
        elif unasked := [source for source in layer.connected_sources if source not in answers]:
            pending += unasked
            continue
        else:
            answers[top] = all(answers[source] for source in layer.connected_sources)
        pending.pop()
    return answers[tensor]


def _is_pure(layer: Layer) -> bool:
    """Whether the layer is a stock one that CpuRef computes from its inputs alone."""
    descriptor = layer.descriptor
    is_stock = type(descriptor).__module__.startswith(L.__name__) and not isinstance(descriptor, L.StandInDescriptor)
    return is_stock and not layer.bodies and Trait.STATEFUL not in descriptor.traits


def constant_value(handle: ITensorHandle | None) -> Array | None:
    """The value of an input that is constant, or None for any other."""
    return handle.map() if isinstance(handle, ConstTensorHandle) else None


def parameter_value(handle: ITensorHandle | None) -> Array | None:
    """The value of an input that is constant or follows from the shapes, or None if the input is absent."""
    if handle is None or isinstance(handle, ConstTensorHandle):
        return constant_value(handle)
    return handle.info.known_values().astype(handle.info.data_type.numpy)


def crops_and_growth(
    descriptor: L.PadDescriptor, pads: Array | None, shape: Shape
) -> tuple[list[Span], list[tuple[Dim, Dim]]]:
    """Split a Pad's sizes: for each axis, the part of the input that stays, and how much is added before and after."""
    pairs = (descriptor.pads or ()) if pads is None else pads.tolist()
    cuts = [(dims.maximum(-before, 0), dims.maximum(-after, 0)) for before, after in pairs]
    crops = [Span(before, size - before - after) for size, (before, after) in zip(shape, cuts, strict=True)]
    return crops, [(dims.maximum(before, 0), dims.maximum(after, 0)) for before, after in pairs]
