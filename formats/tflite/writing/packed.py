"""Packs again the integers of 4 and 2 bits that a file had, wherever an operator is known to take them.

The reader gives each such value a byte, and records the type and its readers in the metadata under `PACKING`.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from netwright import layers as L
from netwright.core import Array, ConstTensor, DataType, Layer, OutputSlot, Quantization, TensorInfo
from netwright.formats.tflite.packing import BITS, HELD_AS, MOVERS, PACKING, fits
from netwright.formats.tflite.writing.graph import Graph, Operator, Tensor, constant
from netwright.formats.tflite.writing.versions import version_of

Packings = Mapping[int, Mapping[str, Any]]
"""Each constant's packing, by the address of its data, which emitters keep when they make a new tensor of it."""

_DEQUANTIZE_VERSIONS = {"INT4": 6, "INT2": 7, "UINT4": 8}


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


def restore_lookups(graph: Graph, packings: Packings) -> None:
    """Join again each EMBEDDING_LOOKUP that the reader took apart. Its parts could not read a packed table."""
    for index, operator in enumerate(graph.operators if packings else ()):
        if operator.name == "MUL" and operator.layer and (found := _lookup(operator.layer)):
            rows, table, scales = found
            is_known = "EMBEDDING_LOOKUP" in packings.get(table.ctypes.data, {}).get("readers", ())
            if is_known and operator.outputs == [graph.tensor(operator.layer.output)]:
                weights = constant(table, Quantization(scales, axis=0 if scales.size > 1 else None))
                inputs: list[Tensor | None] = [graph.tensor(rows), weights]
                graph.operators[index] = Operator("EMBEDDING_LOOKUP", inputs, operator.outputs, layer=operator.layer)


def _lookup(product: Layer) -> tuple[OutputSlot, Array, Array] | None:
    """Return the rows, the table and the scales, if this is `cast(table[rows]) * scales[rows]` or has one scale."""
    cast = product.source().layer
    if product.descriptor.default_name() != "multiply" or not isinstance(cast.descriptor, L.CastDescriptor):
        return None
    stored, factor, rank = cast.source(), product.source(1), product.source().info.rank
    if isinstance(stored.layer.descriptor, L.BitCastDescriptor):
        stored = stored.layer.source()
    if (gathered := _gathered(stored)) is None or product.output.info != product.source().info:
        return None
    (table, rows), by_row = gathered, _gathered(factor)
    scales = by_row[0] if by_row and by_row[1] is rows else factor.constant
    shape = (len(table), *[1] * (rank - 1)) if by_row else None
    if scales is None or (scales.shape != shape if by_row else scales.size != 1):
        return None
    is_plain = table.dtype == np.int8 and scales.dtype == np.float32 and rank > 1
    return (rows, table, scales.ravel()) if is_plain and np.all((scales > 0) & np.isfinite(scales)) else None


def _gathered(slot: OutputSlot) -> tuple[Array, OutputSlot] | None:
    """Return the constant of which these are rows, and the vector of int32 that picks them."""
    if slot.layer.descriptor != L.GatherDescriptor():
        return None
    table, rows = slot.layer.source().constant, slot.layer.source(1)
    return (table, rows) if table is not None and (rows.info.rank, rows.info.data_type) == (1, DataType.INT32) else None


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
