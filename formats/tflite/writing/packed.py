"""Packs again the integers of 4 and 2 bits that a file had, wherever an operator is known to take them.

Weights that became a DequantizePacked layer are packed still. For the others, the reader gives each value a byte, and
records the type and its readers in the metadata under `PACKING`.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from netwright import layers as L
from netwright.core import ConstTensor, DataType, Layer, OutputSlot, Quantization, TensorInfo
from netwright.formats.tflite.packing import BITS, HELD_AS, MOVERS, PACKING, fits
from netwright.formats.tflite.writing.graph import Graph, Operator, Tensor, constant
from netwright.formats.tflite.writing.versions import version_of

Packings = Mapping[int, Mapping[str, Any]]
"""Each constant's packing, by the address of its data, which emitters keep when they make a new tensor of it."""

_DEQUANTIZE_VERSIONS = {"INT4": 6, "INT2": 7, "UINT4": 8}


def narrow_tensor(layer: Layer) -> Tensor | None:
    """Return the constant of the file that a DequantizePacked layer decodes, if there is a form for it."""
    packed = layer.descriptor
    if not isinstance(packed, L.DequantizePackedDescriptor) or (type := packed.format.name) not in (*BITS, "INT8"):
        return None
    data, scales, points = (np.int8(0) if each is None else each.constant for each in layer.sources)
    if data is None or scales is None or points is None or packed.data_type is not DataType.FLOAT32 or not data.size:
        return None
    info, name = TensorInfo(packed.shape, HELD_AS.get(type, DataType.INT8)), layer.metadata.get(PACKING, {}).get("name")
    tensor = Tensor(info, name or layer.source().name, np.asarray(data), type=type, is_packed=True)
    axes = [axis for axis, count in enumerate(scales.shape) if count > 1]
    is_by_axis = len(axes) <= 1 and all(packed.block_shape[axis] == 1 for axis in axes)
    if type in ("INT4", "INT2") and scales.dtype == np.float16 and scales.ndim == 2 and not points.any():
        (height, size), (_, depth) = packed.block_shape, packed.shape
        if height == 1 and depth % size == 0 and (name is not None or not is_by_axis):
            return attrs.evolve(tensor, blocks=(constant(np.asarray(scales), name=layer.source(1).name), size))
    steps, real = np.broadcast_to(points, scales.shape).ravel(), scales.astype(np.float32).ravel()
    whole = steps.astype(info.data_type.numpy) if steps.dtype.kind in "iu" else None
    if not is_by_axis or whole is None or np.any(whole != steps) or not np.all((real > 0) & np.isfinite(real)):
        return None
    quantization = Quantization(real, whole, axes[0] if axes else None)
    return attrs.evolve(tensor, info=info.with_type(info.data_type, quantization))


def lookup_table(layer: Layer) -> Tensor | None:
    """Return the packed table of a Gather that was an EMBEDDING_LOOKUP, and can be one again."""
    if layer.descriptor != L.GatherDescriptor():
        return None
    source, rows = layer.source().layer, layer.source(1).info
    # A table that is a product's weights too may have kept only that reader's name.
    was_lookup = bool(source.metadata.get(PACKING, {}).get("readers", {}).keys() - {"DEQUANTIZE"})
    table = narrow_tensor(source) if was_lookup and (rows.rank, rows.data_type) == (1, DataType.INT32) else None
    stated = table and table.info.quantization
    return None if stated and (stated.axis or any(stated.zero_points)) else table


def set_version(operator: Operator, source: Layer) -> None:
    """Give an operator that reads the weights of a DequantizePacked layer the version that their type needs."""
    assert isinstance(source.descriptor, L.DequantizePackedDescriptor)
    least = _DEQUANTIZE_VERSIONS.get(source.descriptor.format.name, 1) if operator.name == "DEQUANTIZE" else 1
    stated = source.metadata.get(PACKING, {}).get("readers", {}).get(operator.name, 1)
    operator.version = max(version_of(operator), least, stated)


def restore_integers(layers: Sequence[Layer]) -> None:
    """Turn packed weights that were folded into floats back into integers and a Dequantize, where that is exact."""
    constants = [layer for layer in layers if PACKING in layer.metadata and layer.type_name == "Constant"]
    known: dict[TensorInfo, list[ConstTensor]] = defaultdict(list)  # so that signatures share them again
    for tensor in filter(None, (layer.output.const_tensor for layer in constants)):
        known[tensor.info].append(tensor)
    for layer in constants:
        if (integers := _integers_of(layer.output)) is None:
            continue
        known[integers.info].append(integers)
        stored = layer.network.add_constant(next(each for each in known[integers.info] if each == integers))
        floats, name = L.dequantize(stored), layer.output.name
        for reader in layer.output.consumers:
            reader.connect(floats)
        layer.network.remove_layer(layer)
        stored.name, stored.layer.metadata = name, layer.metadata


def _integers_of(floats: OutputSlot) -> ConstTensor | None:
    """Recover the integers from which a constant was dequantized, unless its values have changed since."""
    packing, values = floats.layer.metadata[PACKING], floats.constant
    if "quantization" not in packing or values is None or values.dtype != np.float32:
        return None
    quantization = Quantization(**packing["quantization"])
    if (axis := quantization.axis) is not None and values.shape[axis : axis + 1] != (len(quantization.scales),):
        return None
    scales, points = quantization.arrays(values.ndim)
    steps = np.rint(values / scales)
    if not np.array_equal(steps * scales, values) or np.abs(steps).max(initial=0) > 2 ** BITS[packing["type"]]:
        return None
    integers = np.asarray(steps + points.astype(np.float32)).astype(np.int8).view(HELD_AS[packing["type"]].numpy)
    return ConstTensor(integers, quantization) if fits(integers, packing["type"]) else None


def packings_of(layers: Iterable[Layer]) -> Packings:
    """Collect the narrow type of each constant that was packed, and the operators that may read it so."""
    found: dict[int, dict[str, Any]] = {}
    for layer in layers:
        packing = layer.metadata.get(PACKING)
        if packing and isinstance(layer.descriptor, L.ConstantDescriptor):
            values, type = layer.descriptor.tensor.array, packing["type"]
            if fits(values, type):
                # Holding the values keeps any other array from getting their address.
                first = {"type": type, "values": values, "readers": {"DEQUANTIZE": _DEQUANTIZE_VERSIONS[type]}}
                found.setdefault(values.ctypes.data, first)["readers"] |= packing["readers"]
    return found


def pack_tensors(graph: Graph, packings: Packings) -> None:
    """Give tensors their narrow types, and the operators that read them the versions for it. The encoder packs data."""
    readers = defaultdict(list)
    for operator in graph.operators:
        for tensor in operator.inputs:
            readers[tensor].append(operator)

    def takes(operator: Operator, packing: Mapping[str, Any] | None) -> bool:
        """Whether it can read packed values, as can all that it hands them on to."""
        if not packing or operator.name not in packing["readers"]:
            return False
        if operator.name not in MOVERS or operator.outputs[0].type:
            return True
        result = operator.outputs[0]
        return result not in graph.outputs and all(takes(op, result.metadata.get(PACKING)) for op in readers[result])

    def hand(operator: Operator, packing: Mapping[str, Any]) -> None:
        operator.version = max(operator.version or version_of(operator), packing["readers"][operator.name])
        if operator.name in MOVERS and not (result := operator.outputs[0]).type:
            for each in readers[result]:
                hand(each, result.metadata[PACKING])
            result.type = packing["type"]

    copies: dict[Tensor, Tensor] = {}
    for operator in graph.operators:
        for index, tensor in enumerate(operator.inputs):
            if tensor is None or tensor.data is None or tensor.type:
                continue
            packing = packings.get(tensor.data.ctypes.data)
            if packing and tensor.info.data_type is HELD_AS[packing["type"]] and takes(operator, packing):
                hand(operator, packing)
                operator.inputs[index] = copies.setdefault(tensor, attrs.evolve(tensor, type=packing["type"]))
