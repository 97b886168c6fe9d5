"""Running single layers at once, without compiling: for constant folding and for readers."""

from collections.abc import Sequence

import numpy as np

from netwright.backends.reference.base import RefWorkloadFactory
from netwright.core import ConstTensor, ConstTensorHandle, Layer, OutputSlot, SymbolicDim
from netwright.core.fields import held
from netwright.core.handles import DynamicTensorHandle
from netwright.core.patch import is_stateful

__all__ = ["constant_value", "evaluate"]


def can_evaluate(layer: Layer) -> bool:
    """Whether the layer's results follow from its inputs alone, and CpuRef can find them here."""
    if not layer.computes or layer.bodies or is_stateful(layer):
        return False
    symbolic = any(held(layer.descriptor, SymbolicDim))
    return not symbolic and RefWorkloadFactory().refusal(layer) is None


def evaluate(layer: Layer, inputs: Sequence[ConstTensor | None]) -> list[ConstTensor]:
    """The outputs of `layer` for these inputs, one for each slot."""
    infos = layer.descriptor.output_infos([tensor and tensor.info for tensor in inputs])
    outputs = [DynamicTensorHandle(info) for info in infos]
    data = layer.descriptor.create_queue_descriptor([t and ConstTensorHandle(t) for t in inputs], outputs)
    RefWorkloadFactory().create_workload(data).execute()
    for handle in outputs:
        handle.map().flags.writeable = False  # ours alone, so ConstTensor need not copy it
    return [ConstTensor(handle.map(), handle.info.quantization) for handle in outputs]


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
    pending = [slot]
    while pending:
        tensor = pending.pop()
        if tensor in values:
            continue
        sources = tensor.layer.sources
        if (value := known_value(tensor)) is not None:
            values[tensor] = value
        elif tensor in varying or not can_evaluate(tensor.layer):
            varying.update(each for each in waiting if each not in values)
            return None
        elif missing := [source for source in sources if source and source not in values]:
            waiting.append(tensor)
            pending += [tensor, *missing]
        else:
            results = evaluate(tensor.layer, [source and values[source] for source in sources])
            values.update(zip(tensor.layer.outputs, results, strict=True))
    return values[slot]
