"""Runs single layers at once, without compiling, for constant folding and for readers."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from netwright.backends.reference.base import RefWorkloadFactory
from netwright.core import Array, BaseDescriptor, ConstTensor, ConstTensorHandle, Layer, OutputSlot, SymbolicDim
from netwright.core.graph.fields import held
from netwright.core.graph.traversal import is_stateful
from netwright.core.limits import reserve
from netwright.core.runtime.handles import DynamicTensorHandle
from netwright.core.runtime.queue_descriptor import create_queue_descriptor
from netwright.core.types.storage import read_only

# For each element of a result: workloads compute in the widest types.
_WORKING_BYTES = 8


class _Result(DynamicTensorHandle):
    """Keeps a fresh array rather than copy it. A view is copied, or it would keep all of its base alive."""

    def write(self, array: Array) -> None:
        copy = None if array.flags.owndata else True
        self._array = np.array(array, self.info.data_type.numpy, order="C", copy=copy)


def can_evaluate(layer: Layer) -> bool:
    """Whether the layer's results follow from its inputs alone, and CpuRef can find them here."""
    if not layer.computes or layer.bodies or is_stateful(layer):
        return False
    symbolic = any(held(layer.descriptor, SymbolicDim))
    return not symbolic and RefWorkloadFactory().refusal(layer) is None


def evaluate(layer: Layer, inputs: Sequence[ConstTensor | None]) -> list[ConstTensor]:
    """Run `layer` on these inputs, one for each slot, and return its outputs."""
    return evaluate_descriptor(layer.descriptor, inputs)


def evaluate_descriptor(descriptor: BaseDescriptor, inputs: Sequence[ConstTensor | None]) -> list[ConstTensor]:
    """Run a layer that has this descriptor."""
    infos = descriptor.output_infos([tensor and tensor.info for tensor in inputs])
    _reserve(info.static_shape for info in infos if info.is_static)
    # A user's workload might return memory that it goes on using.
    is_stock = type(descriptor).__module__.startswith("netwright.")
    outputs = [(_Result if is_stock else DynamicTensorHandle)(info) for info in infos]
    data = create_queue_descriptor(descriptor, [t and ConstTensorHandle(t) for t in inputs], outputs)
    RefWorkloadFactory().create_workload(data).execute()
    _reserve(handle.map().shape for handle, info in zip(outputs, infos, strict=True) if not info.is_static)
    return [ConstTensor(read_only(handle.map()), handle.info.quantization) for handle in outputs]


def _reserve(shapes: Iterable[tuple[int, ...]]) -> None:
    """Count results of these shapes against the memory limit."""
    reserve(sum(map(math.prod, shapes)) * _WORKING_BYTES, "the constants that it computes")


def known_value(slot: OutputSlot) -> ConstTensor | None:
    """The data of a constant, or of a small tensor whose every element inference knows."""
    if (tensor := slot.const_tensor) is not None:
        return tensor
    info = slot.info
    if info.elements is None or any(isinstance(element, SymbolicDim) for element in info.elements):
        return None
    return ConstTensor(np.array(info.elements, info.data_type.numpy).reshape(info.static_shape))


def constant_value(slot: OutputSlot, varying: set[OutputSlot] | None = None) -> ConstTensor | None:
    """The data of a tensor that does not depend on the values of the network's inputs, or else None.

    `varying` remembers the tensors that do, so that asking about each of a network's takes linear time.
    """
    varying = set() if varying is None else varying
    waiting: list[OutputSlot] = []
    values: dict[OutputSlot, ConstTensor] = {}
    fixed: set[OutputSlot] = set()
    order: list[Layer] = []  # nothing is computed until all of it is known to be constant
    pending = [slot]
    while pending:
        tensor = pending.pop()
        if tensor in fixed:
            continue
        sources = tensor.layer.sources
        if (value := known_value(tensor)) is not None:
            values[tensor] = value
            fixed.add(tensor)
        elif tensor in varying or not can_evaluate(tensor.layer):
            varying.update(each for each in waiting if each not in fixed)
            return None
        elif missing := [source for source in sources if source is not None and source not in fixed]:
            waiting.append(tensor)
            pending += [tensor, *missing]
        else:
            order.append(tensor.layer)
            fixed.update(tensor.layer.outputs)
    for layer in order:
        results = evaluate(layer, [None if source is None else values[source] for source in layer.sources])
        values.update(zip(layer.outputs, results, strict=True))
    return values[slot]
