"""Decodes the FlatBuffer tables of a TFLite file to plain data. Buffers stay in the mapped file."""

import functools
import itertools
import re
import sys
from collections.abc import Iterator
from typing import Any

import attrs
import flatbuffers
import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags, SOffsetTFlags, Uint8Flags, Uint32Flags, VOffsetTFlags

from netwright.core import Array, require
from netwright.core.limits import check_count, check_rank
from netwright.formats.common.limits import Budget
from netwright.formats.tflite import memory_plans

ACTIVATIONS = ("NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH")
"""The values of a `fused_activation_function`, in the schema's order."""
CLAMPS = {"RELU_N1_TO_1": (-1.0, 1.0), "RELU6": (0.0, 6.0), "RELU_0_TO_1": (0.0, 1.0)}


def names_of(enumeration: type) -> dict[int, str]:
    """Map the numbers of one of the schema's enumerations to their names."""
    return {number: name for name, number in vars(enumeration).items() if not name.startswith("_")}


# The `tflite` package lags behind LiteRT's schema, from which the further types and fields here are.
TYPES = names_of(tflite.TensorType) | {19: "INT2", 20: "UINT4", 21: "FLOAT8_E4M3FN", 22: "FLOAT8_E5M2"}
NEWER_OPTIONS = {"FullyConnectedOptions": {"quant_spec": 5}}
"""Vectors of bytes, by their slots in the table."""
BLOCKWISE = 2
"""Among the QuantizationDetails. Its table has the scales, the zero points, a block's size and a block's shape."""
_EXTERNAL_BUFFER_FIELD = 24
_OPERATORS = names_of(tflite.BuiltinOperator)
_OPTIONS, _OPTIONS_2 = names_of(tflite.BuiltinOptions), names_of(tflite.BuiltinOptions2)
_INDEX_VECTORS = names_of(tflite.SparseIndexVector)
# `OperatorCode.BuiltinCode` hides this field when it is small, though some writers set no other.
_BUILTIN_CODE_FIELD = 10


@attrs.frozen(eq=False)
class Sparsity:
    """Describes how the values of a sparse tensor are stored."""

    traversal_order: list[int]
    block_map: list[int]
    levels: list[int | tuple[Array, Array]]
    """In traversal order: the size of a dense level, or the segments and indices of a compressed one."""


@attrs.frozen(eq=False)
class Blocks:
    """A blockwise quantization, whose scales and zero points are tensors."""

    scales: "Tensor"
    zero_points: "Tensor | None"
    size: int
    """Along the last axis."""
    has_shape: bool
    """Whether it states a size for each axis instead."""


@attrs.frozen(eq=False)
class Tensor:
    """A tensor as the file states it."""

    name: str
    type: str
    shape: tuple[int, ...]
    signature: tuple[int, ...]
    """The shape, with -1 for each size that may change."""
    has_rank: bool
    """Whether an empty shape is certain to mean a scalar."""
    data: Array
    """The stored bytes; none unless it is a constant."""
    is_variable: bool
    scales: Array
    zero_points: Array
    quantized_axis: int
    has_custom_quantization: bool = False
    blocks: Blocks | None = None
    """What that quantization is, if it is blockwise."""
    sparsity: Sparsity | None = None
    is_external: bool = False
    """Whether its data is in another file."""
    index: int = 0
    offset: int = -1
    """Its place in the memory plan, if it has one."""

    @property
    def is_stored(self) -> bool:
        """Whether the file gives its values, which makes it a constant."""
        return bool(self.data.size or self.sparsity or self.is_external or 0 in self.shape)


@attrs.frozen(eq=False)
class Operator:
    """An operator as the file states it, with its code looked up."""

    name: str
    """That of a builtin operator, or a custom code."""
    is_custom: bool
    version: int
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    intermediates: list[Tensor]
    options_type: str
    options: dict[str, Any]
    """By the schema's field names. An enumeration is its number."""
    custom_options: bytes
    has_unknown_options: bool = False
    debug_index: int = -1
    unfilled: set[Tensor] = attrs.Factory(set)
    """The inputs that need no values: a custom operator's scratch space, or a shape that RESHAPE does not read."""


@attrs.frozen(eq=False)
class Subgraph:
    """A subgraph as the file states it, with its operators in running order."""

    name: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]
    index: int
    debug_index: int


class File:
    """A decoded file. Every table is read at once, so that a damaged one is found before anything is built."""

    def __init__(self, content: memoryview) -> None:
        model = tflite.Model.GetRootAs(content, 0)
        self._bytes, self._budget = np.frombuffer(content, np.uint8), Budget(len(content))
        self._buffers = [self._stored(b, "Data", b.Offset(), b.Size()) for b in self._items(model, "Buffers")]
        self._codes = list(self._items(model, "OperatorCodes"))
        graphs = list(self._items(model, "Subgraphs"))
        require(graphs, "it has no subgraph")
        operators = [self._items(graph, "Operators") for graph in graphs]
        check_count(sum(graph.OperatorsLength() for graph in graphs), "operators")
        self.version: int = model.Version()
        self.description = self._text(model.Description())
        self.metadata = {
            self._text(entry.Name()): self._copied(_at(self._buffers, entry.Buffer(), "buffer"))
            for entry in self._items(model, "Metadata")
        }
        self._offsets = iter(memory_plans.offsets_in(self.metadata.get(memory_plans.ENTRY, b"")))
        tensors = list(map(self._tensors, graphs))
        self.subgraphs = list(map(self._subgraph, itertools.count(), graphs, operators, tensors))
        self.signatures = {
            self._text(each.SignatureKey()): self._signature(each, _at(tensors, each.SubgraphIndex(), "subgraph"))
            for each in self._items(model, "SignatureDefs")
        }

    def subgraph(self, index: int) -> Subgraph:
        """Return the subgraph at an index that the file gives, which may be out of range."""
        graph: Subgraph = _at(self.subgraphs, index, "subgraph")
        return graph

    def _stored(self, table: Any, field: str, offset: int, size: int) -> Array:
        """Return bytes that lie in the FlatBuffer, or after it as in files of over 2 GB.

        Offsets of 0 and 1 mean the former.
        """
        if offset <= 1:
            return self._vector(table, field)
        require(offset + size <= self._bytes.size, "a buffer lies beyond the end of the file")
        return self._bytes[offset : offset + size]

    def _tensors(self, graph: Any) -> list[Tensor]:
        tables = list(self._items(graph, "Tensors"))
        tensors = list(itertools.starmap(self._tensor, enumerate(tables)))
        for tensor in [each for each in tensors if each.has_custom_quantization]:
            stated = tables[tensor.index].Quantization()
            if stated.DetailsType() == BLOCKWISE and (details := stated.Details()):
                scales, points, size = (details.GetSlot(field, 0, Int32Flags) for field in (4, 6, 8))
                parts = _at(tensors, scales, "tensor"), None if points < 0 else _at(tensors, points, "tensor")
                has_shape = bool((shape := details.Offset(10)) and details.VectorLen(shape))
                tensors[tensor.index] = attrs.evolve(tensor, blocks=Blocks(*parts, size, has_shape))
        return tensors

    def _tensor(self, index: int, table: Any) -> Tensor:
        shape, quantization = tuple(self._numbers(table, "Shape")), table.Quantization()
        check_rank(len(shape))
        return Tensor(
            name=self._text(table.Name()),
            type=TYPES.get(table.Type(), f"number {table.Type()}"),
            shape=shape,
            signature=tuple(self._numbers(table, "ShapeSignature")) or shape,
            data=_at(self._buffers, table.Buffer(), "buffer") if table.Buffer() else self._bytes[:0],
            has_rank=bool(shape) or table.HasRank(),
            is_variable=table.IsVariable(),
            scales=self._vector(quantization, "Scale"),
            zero_points=self._vector(quantization, "ZeroPoint"),
            quantized_axis=quantization.QuantizedDimension() if quantization else 0,
            has_custom_quantization=bool(quantization and quantization.DetailsType()),
            sparsity=self._sparsity(table.Sparsity()) if table.Sparsity() else None,
            is_external=bool(table._tab.GetSlot(_EXTERNAL_BUFFER_FIELD, 0, Uint32Flags)),
            index=index,
            offset=next(self._offsets, -1),
        )

    def _subgraph(self, index: int, table: Any, operator_tables: Iterator[Any], tensors: list[Tensor]) -> Subgraph:
        operators = [self._operator(each, tensors) for each in operator_tables]
        inputs, outputs = (self._listed(table, field, tensors) for field in ("Inputs", "Outputs"))
        filled = {*inputs, *(tensor for operator in operators for tensor in operator.outputs)}
        for operator in operators:
            unread = [t for t in operator.inputs[1:] if t and len(t.shape) != 1] if operator.name == "RESHAPE" else []
            for tensor in filter(None, operator.inputs if operator.is_custom else unread):
                if not (tensor in filled or tensor.is_stored or tensor.is_variable):
                    operator.unfilled.add(tensor)
        return Subgraph(self._text(table.Name()), inputs, outputs, operators, index, table.DebugMetadataIndex())

    def _operator(self, table: Any, tensors: list[Tensor]) -> Operator:
        code = _at(self._codes, table.OpcodeIndex(), "operator code")
        number = max(code.DeprecatedBuiltinCode(), code._tab.GetSlot(_BUILTIN_CODE_FIELD, 0, Int32Flags))
        is_custom = number == tflite.BuiltinOperator.CUSTOM
        kind, options = _OPTIONS.get(table.BuiltinOptionsType(), "NONE"), table.BuiltinOptions()
        if kind == "NONE":
            kind, options = _OPTIONS_2.get(table.BuiltinOptions2Type(), "NONE"), table.BuiltinOptions2()
        is_stated = kind != "NONE" and options is not None
        is_newer = kind == "NONE" and bool(table.BuiltinOptionsType() or table.BuiltinOptions2Type())
        custom = self._stored(table, "CustomOptions", table.LargeCustomOptionsOffset(), table.LargeCustomOptionsSize())
        return Operator(
            name=self._text(code.CustomCode()) if is_custom else _OPERATORS.get(number, f"BUILTIN_{number}"),
            is_custom=is_custom,
            version=code.Version(),
            inputs=[None if i == -1 else _at(tensors, i, "tensor") for i in self._numbers(table, "Inputs")],
            outputs=self._listed(table, "Outputs", tensors),
            intermediates=self._listed(table, "Intermediates", tensors),
            options_type=kind,
            options=self._options(_as(kind, options)) if is_stated else {},
            custom_options=self._copied(custom),
            has_unknown_options=is_newer or (is_stated and self._has_unknown_fields(kind, options)),
            debug_index=table.DebugMetadataIndex(),
        )

    def _items(self, table: Any, field: str) -> Iterator[Any]:
        count = getattr(table, f"{field}Length")()
        self._budget.take(tables=count)
        return map(getattr(table, field), range(count))

    def _numbers(self, table: Any, field: str) -> list[Any]:
        vector = self._vector(table, field)
        self._budget.take(vector.size)
        return list(vector.tolist())

    def _copied(self, data: Array) -> bytes:
        self._budget.take(data.size)
        return data.tobytes()

    def _vector(self, table: Any, field: str) -> Array:
        if table is None or getattr(table, f"{field}IsNone")():
            return np.empty(0, np.uint8)
        vector: Array = getattr(table, f"{field}AsNumpy")()
        return vector

    def _text(self, value: bytes | None) -> str:
        self._budget.take(len(value or b""))
        return (value or b"").decode(errors="replace")

    def _listed(self, table: Any, field: str, tensors: list[Tensor]) -> list[Tensor]:
        return [_at(tensors, index, "tensor") for index in self._numbers(table, field)]

    def _signature(self, table: Any, tensors: list[Tensor]) -> tuple[int, dict[str, Any]]:
        """Return the index of a signature's subgraph, and the tensors' names by the signature's own."""
        names = {
            field.lower(): {
                self._text(m.Name()): _at(tensors, m.TensorIndex(), "tensor").name for m in self._items(table, field)
            }
            for field in ("Inputs", "Outputs")
        }
        return table.SubgraphIndex(), names

    def _sparsity(self, table: Any) -> Sparsity:
        def level(each: Any) -> int | tuple[Array, Array]:
            if each.Format() == tflite.DimensionType.DENSE:
                return int(each.DenseSize())
            segments = _as(_INDEX_VECTORS[each.ArraySegmentsType()], each.ArraySegments())
            indices = _as(_INDEX_VECTORS[each.ArrayIndicesType()], each.ArrayIndices())
            return self._vector(segments, "Values"), self._vector(indices, "Values")

        order, blocks = (self._numbers(table, field) for field in ("TraversalOrder", "BlockMap"))
        return Sparsity(order, blocks, list(map(level, self._items(table, "DimMetadata"))))

    def _options(self, table: Any) -> dict[str, Any]:
        def read(field: str) -> Any:
            if hasattr(table, f"{field}IsNone"):
                return self._numbers(table, field)
            value = getattr(table, field)()
            return self._text(value) if value is None or isinstance(value, bytes) else value

        options = {name: read(field) for name, field in _fields(table.__class__).items()}
        for name, slot in NEWER_OPTIONS.get(type(table).__name__, {}).items():
            if (offset := table._tab.Offset(_field_at(slot))) and table._tab.VectorLen(offset):
                options[name] = list(self._copied(table._tab.GetVectorAsNumpy(Uint8Flags, offset)))
        return options

    def _has_unknown_fields(self, kind: str, table: Any) -> bool:
        """Whether options have a field from a later schema, which may change what the operator computes."""
        end = table.Get(VOffsetTFlags, table.Pos - table.Get(SOffsetTFlags, table.Pos))
        further = range(_field_at(slot_count(kind)), end, 2)
        self._budget.take(len(further))
        return any(map(table.Offset, further))


def _field_at(slot: int) -> int:
    """Return a slot's position in a table's vtable, which begins with two sizes."""
    return 2 * (slot + 2)


@functools.cache
def slot_count(kind: str) -> int:
    """Count the known fields of a table of options, with the deprecated ones."""
    builder = flatbuffers.Builder(0)
    sys.modules[f"tflite.{kind}"].Start(builder)
    return max([len(builder.current_vtable), *(slot + 1 for slot in NEWER_OPTIONS.get(kind, {}).values())])


def _at(items: list[Any], index: int, kind: str) -> Any:
    require(0 <= index < len(items), f"it refers to {kind} {index}, but has {len(items)}")
    return items[index]


def _as(kind: str, union: Any) -> Any:
    table = getattr(tflite, kind)()
    table.Init(union.Bytes, union.Pos)
    return table


@functools.cache
def _fields(kind: type) -> dict[str, str]:
    """Map the schema's name of each field of a table to the name of its accessor."""
    accessors = [name for name in vars(kind) if not re.search("^_|^GetRootAs|^Init$|Identifier$", name)]
    vectors = [name for name in accessors if f"{name}IsNone" in accessors]
    helpers = {name + suffix for name in vectors for suffix in ("AsNumpy", "Length", "IsNone")}
    return {re.sub("(?<!^)(?=[A-Z])", "_", name).lower(): name for name in accessors if name not in helpers}
