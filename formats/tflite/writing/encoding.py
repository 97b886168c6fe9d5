"""Encodes subgraphs as a file: a small flatbuffer of tables, and then the buffers, streamed one by one."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, BinaryIO

import attrs
import flatbuffers
import numpy as np
import tflite

from netwright.core import Array
from netwright.formats.common.conversion import Refusal
from netwright.formats.tflite.annotations import DEBUG_INDEX
from netwright.formats.tflite.packing import BITS, packed
from netwright.formats.tflite.schema import BLOCKWISE, NEWER_OPTIONS, slot_count
from netwright.formats.tflite.writing.graph import Graph, Operator, Tensor, type_number
from netwright.formats.tflite.writing.versions import version_of

LARGEST_FLATBUFFER = 2**31 - 1
_ALIGNMENT = 64
_SCHEMA_VERSION = 3
_LENGTH_BYTES = 4
_OVERREAD = 16  # XNNPACK may read this far past a tensor
_CHUNK = 1 << 22
_LARGEST_SHARED = 256  # bytes of a constant that is compared with the others
_SHARED_OPTIONS = {
    "Pool2DOptions": "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
    "ReducerOptions": "SUM MEAN REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL",
    "MaximumMinimumOptions": "MAXIMUM MINIMUM",
    "L2NormOptions": "L2_NORMALIZATION",
    "Conv3DOptions": "CONV_3D_TRANSPOSE",
    "SequenceRNNOptions": "UNIDIRECTIONAL_SEQUENCE_RNN",
    "RandomOptions": "RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL",
}
_OPTIONS = {
    table.removesuffix("Options").upper(): table
    for union in (tflite.BuiltinOptions, tflite.BuiltinOptions2)
    for table in vars(union)
    if table.endswith("Options")
} | {name.replace("_", ""): table for table, names in _SHARED_OPTIONS.items() for name in names.split()}


@attrs.frozen
class Signature:
    """The names by which a signature calls some of a subgraph's inputs and outputs."""

    subgraph: int
    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Tensor]


@attrs.frozen
class Model:
    """All that a file holds."""

    subgraphs: Sequence[Graph]
    description: str
    metadata: Mapping[str, bytes]
    signatures: Mapping[str, Signature]


def write_model(model: Model, file: BinaryIO) -> None:
    """Write a model to an empty file, with no copy of its weights in memory."""
    encoder = _Encoder(model, start=None)
    if len(encoder.head) + encoder.end > LARGEST_FLATBUFFER:
        # The tables then hold positions in the file, which depend on the size of the tables.
        encoder = _Encoder(model, start=len(_Encoder(model, start=_ALIGNMENT).head))
    file.write(encoder.head)
    for position, data in encoder.placed:
        file.seek(len(encoder.head) + position - _LENGTH_BYTES)
        file.write((data.nbytes if encoder.start is None else 0).to_bytes(_LENGTH_BYTES, "little"))
        _stream(data, file)
    file.write(bytes(_OVERREAD))


def _stream(data: Array, file: BinaryIO) -> None:
    if data.flags.c_contiguous:
        file.write(data.reshape(-1).view(np.uint8).data)
    else:
        rows = max(1, _CHUNK * len(data) // data.nbytes)
        for first in range(0, len(data), rows):
            file.write(data[first : first + rows].tobytes())


class _Encoder:
    """Builds the tables as `head`, and lists in `placed` where after them each buffer goes."""

    def __init__(self, model: Model, start: int | None) -> None:
        """`start` is where in the file the buffers begin, or None if they are vectors of the flatbuffer."""
        self.start, self.end = start, 0
        self.placed: list[tuple[int, Array]] = []
        self._builder = flatbuffers.Builder()
        self._builder.Prep(_ALIGNMENT, 0)  # the size of the tables becomes a multiple of it
        self._buffers = [self._table("Buffer")]
        self._shared: dict[object, int] = {}
        self._codes: dict[tuple[str, bool, int], int] = {}
        indices = [{tensor: index for index, tensor in enumerate(graph.tensors)} for graph in model.subgraphs]
        subgraphs = list(map(self._subgraph, model.subgraphs, indices))
        metadata = [
            self._table("Metadata", name=name, buffer=self._buffer(np.frombuffer(content, np.uint8)))
            for name, content in model.metadata.items()
        ]
        signatures = [self._signature(key, each, indices[each.subgraph]) for key, each in model.signatures.items()]
        root = self._table(
            "Model",
            version=_SCHEMA_VERSION,
            operator_codes=self._vector([self._code(*key) for key in self._codes]),
            subgraphs=self._vector(subgraphs),
            description=model.description or None,
            buffers=self._vector(self._buffers),
            metadata=self._vector(metadata),
            signature_defs=self._vector(signatures),
        )
        self._builder.Finish(root, b"TFL3")
        self.head = bytes(self._builder.Output())

    def _table(self, table: str, /, **fields: Any) -> int:
        """Build any table of the schema. A field is a number, an offset, text or a vector; None leaves it out."""
        module = sys.modules[f"tflite.{table}"]
        stored = {name: self._stored(table, name, value) for name, value in fields.items() if value is not None}
        self._builder.StartObject(slot_count(table))
        for name, value in stored.items():
            if slot := NEWER_OPTIONS.get(table, {}).get(name):
                self._builder.PrependUOffsetTRelativeSlot(slot, value, 0)
            else:
                getattr(module, "Add" + name.title().replace("_", ""))(self._builder, value)
        return int(module.End(self._builder))

    def _stored(self, table: str, field: str, value: Any) -> Any:
        if isinstance(value, str):
            return self._builder.CreateString(value, errors="backslashreplace")
        if isinstance(value, list | tuple):
            value = np.array(value, _element_type(table, field))
        return self._builder.CreateNumpyVector(value) if isinstance(value, np.ndarray) else value

    def _vector(self, tables: Sequence[int]) -> int:
        self._builder.StartVector(_LENGTH_BYTES, len(tables), _LENGTH_BYTES)
        for table in reversed(tables):
            self._builder.PrependUOffsetTRelative(table)
        return int(self._builder.EndVector())

    def _buffer(self, data: Array | None, narrow_type: str = "") -> int:
        """Place a constant's data and return its buffer's index. Equal small constants, and equal views, share one."""
        if data is None or not data.size:
            return 0
        layout = data.nbytes if data.flags.c_contiguous else (data.shape, data.strides, data.itemsize)
        key = narrow_type, data.tobytes() if data.nbytes <= _LARGEST_SHARED else (data.ctypes.data, layout)
        if key not in self._shared:
            data = packed(data, narrow_type) if narrow_type else data
            position = -(-(self.end + _LENGTH_BYTES) // _ALIGNMENT) * _ALIGNMENT
            self.placed.append((position, data))
            self.end, self._shared[key] = position + data.nbytes, len(self._buffers)
            if self.start is not None:
                table = self._table("Buffer", offset=self.start + position, size=data.nbytes)
            else:
                # The builder counts offsets back from its end, so a negative one lies after it.
                table = self._table("Buffer", data=_LENGTH_BYTES - min(position, LARGEST_FLATBUFFER))
            self._buffers.append(table)
        return self._shared[key]

    def _subgraph(self, graph: Graph, indices: Mapping[Tensor, int]) -> int:
        names = graph.tensor_names()
        return self._table(
            "SubGraph",
            tensors=self._vector([self._tensor(tensor, names[tensor], indices) for tensor in indices]),
            inputs=_listed(graph.inputs, indices),
            outputs=_listed(graph.outputs, indices),
            operators=self._vector([self._operator(operator, indices) for operator in graph.operators]),
            name=graph.name or None,
            debug_metadata_index=graph.debug_index,
        )

    def _tensor(self, tensor: Tensor, name: str, indices: Mapping[Tensor, int]) -> int:
        info = tensor.info
        sizes = [size if isinstance(size, int) else -1 for size in info.shape]
        if max(sizes, default=0) > np.iinfo(np.int32).max:
            raise Refusal(f"the tensor {name!r} has an axis of more than 2^31 elements; split it")
        signature, shape = np.array(sizes, np.int32), np.abs(np.array(sizes, np.int32))
        if info.quantization and info.quantization.axis is not None:
            shape[info.quantization.axis] = len(info.quantization.scales)
        return self._table(
            "Tensor",
            shape=shape,
            type=type_number(tensor.type or info.data_type.name),
            buffer=self._buffer(tensor.data, tensor.type if tensor.type in BITS and not tensor.is_packed else ""),
            name=name,
            quantization=self._blockwise(*tensor.blocks, indices) if tensor.blocks else self._quantization(tensor),
            is_variable=tensor.is_variable,
            shape_signature=None if info.is_static else signature,
            has_rank=info.is_declared,
        )

    def _blockwise(self, scales: Tensor, size: int, indices: Mapping[Tensor, int]) -> int:
        fields = indices[scales], -1, size  # with no zero points
        self._builder.StartObject(len(fields))
        for slot, value in enumerate(fields):
            self._builder.PrependInt32Slot(slot, value, 0)
        return self._table("QuantizationParameters", details_type=BLOCKWISE, details=self._builder.EndObject())

    def _quantization(self, tensor: Tensor) -> int | None:
        if tensor.stated and tensor.stated["scales"]:
            scales, points, axis = (tensor.stated[field] for field in ("scales", "zero_points", "axis"))
        elif given := tensor.info.quantization:
            scales, points = given.scales, np.resize(given.zero_points, len(given.scales))
            axis = 0 if given.axis is None else given.axis % tensor.info.rank
        else:
            return None
        return self._table(
            "QuantizationParameters",
            scale=np.array(scales, np.float32),
            zero_point=np.array(points, np.int64),
            quantized_dimension=axis,
        )

    def _operator(self, operator: Operator, indices: Mapping[Tensor, int]) -> int:
        code = operator.name, operator.is_custom, operator.version or version_of(operator)
        options = {}
        if table := _options_table(operator):
            is_first = hasattr(tflite.BuiltinOptions, table)
            field, union = ("", tflite.BuiltinOptions) if is_first else ("_2", tflite.BuiltinOptions2)
            options[f"builtin_options{field}"] = self._table(table, **operator.options)
            options[f"builtin_options{field}_type"] = getattr(union, table)
        return self._table(
            "Operator",
            opcode_index=self._codes.setdefault(code, len(self._codes)),
            inputs=_listed(operator.inputs, indices),
            outputs=_listed(operator.outputs, indices),
            intermediates=_listed(operator.intermediates, indices) if operator.intermediates else None,
            custom_options=np.frombuffer(operator.custom_options, np.uint8) if operator.custom_options else None,
            debug_metadata_index=operator.layer and operator.layer.metadata.get(DEBUG_INDEX),
            **options,
        )

    def _code(self, name: str, is_custom: bool, version: int) -> int:
        codes = tflite.BuiltinOperator
        number = codes.CUSTOM if is_custom else getattr(codes, name, None)
        number = int(name.removeprefix("BUILTIN_")) if number is None else number
        return self._table(
            "OperatorCode",
            deprecated_builtin_code=min(number, codes.PLACEHOLDER_FOR_GREATER_OP_CODES),
            custom_code=name if is_custom else None,
            version=version,
            builtin_code=number,
        )

    def _signature(self, key: str, signature: Signature, indices: Mapping[Tensor, int]) -> int:
        inputs, outputs = (
            self._vector([self._table("TensorMap", name=n, tensor_index=indices[t]) for n, t in pairs])
            for pairs in (signature.inputs.items(), signature.outputs.items())
        )
        index = signature.subgraph
        return self._table("SignatureDef", inputs=inputs, outputs=outputs, signature_key=key, subgraph_index=index)


def _listed(tensors: Iterable[Tensor | None], indices: Mapping[Tensor, int]) -> Array:
    return np.array([-1 if tensor is None else indices[tensor] for tensor in tensors], np.int32)


def _options_table(operator: Operator) -> str | None:
    """Return the schema's name for the operator's table of options, if it has one."""
    if operator.options_type:
        return None if operator.options_type == "NONE" else operator.options_type
    return None if operator.is_custom else _OPTIONS.get(operator.name.replace("_", ""))


def _element_type(table: str, field: str) -> type[np.generic]:
    """Return the type of a vector among the options, which the generated functions do not tell."""
    if field == "boundaries":
        return np.float32
    if field in ("composite_attributes", "custom_attributes", "quant_spec"):
        return np.uint8
    if field == "window_reversal":
        return np.bool_
    is_wide = table.lower().startswith(("stablehlo", "reducewindow")) and field != "precision_config"
    return np.int64 if is_wide else np.int32
