"""Encoding the builtin options of an operator, with the schema's generated functions."""

import sys
from typing import Any

import flatbuffers
import numpy as np
import tflite

from netwright.formats.tflite.schema import NEWER_OPTIONS, slot_count
from netwright.formats.tflite.writing.graph import Operator

_SHARED = {
    "Pool2DOptions": "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
    "ReducerOptions": "SUM MEAN REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL",
    "MaximumMinimumOptions": "MAXIMUM MINIMUM",
    "L2NormOptions": "L2_NORMALIZATION",
    "Conv3DOptions": "CONV_3D_TRANSPOSE",
    "SequenceRNNOptions": "UNIDIRECTIONAL_SEQUENCE_RNN",
    "RandomOptions": "RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL",
}
_TABLES = {
    table.removesuffix("Options").upper(): table
    for union in (tflite.BuiltinOptions, tflite.BuiltinOptions2)
    for table in vars(union)
    if table.endswith("Options")
} | {name.replace("_", ""): table for table, names in _SHARED.items() for name in names.split()}


def table_of(operator: Operator) -> str | None:
    """The schema's name for the operator's table of options, if it has one."""
    if operator.options_type:
        return None if operator.options_type == "NONE" else operator.options_type
    return None if operator.is_custom else _TABLES.get(operator.name.replace("_", ""))


def add_table(builder: flatbuffers.Builder, table: str, **fields: Any) -> int:
    """Any table of the schema. A field is a number, an offset, text or an array; None leaves it out."""
    module = sys.modules[f"tflite.{table}"]
    stored = {name: _stored(builder, value) for name, value in fields.items() if value is not None}
    builder.StartObject(slot_count(table))
    for name, value in stored.items():
        if slot := NEWER_OPTIONS.get(table, {}).get(name):
            builder.PrependUOffsetTRelativeSlot(slot, value, 0)
        else:
            getattr(module, f"Add{_camel_case(name)}")(builder, value)
    return int(module.End(builder))


def add_options(builder: flatbuffers.Builder, table: str, options: dict[str, Any]) -> int:
    def typed(name: str, values: Any) -> Any:
        return np.array(values, _element_type(table, name)) if isinstance(values, list | tuple) else values

    return add_table(builder, table, **{name: typed(name, value) for name, value in options.items()})


def _element_type(table: str, field: str) -> type[np.generic]:
    if field == "boundaries":
        return np.float32
    if field in ("composite_attributes", "custom_attributes", "quant_spec"):
        return np.uint8
    if field == "window_reversal":
        return np.bool_
    is_wide = table.lower().startswith(("stablehlo", "reducewindow")) and field != "precision_config"
    return np.int64 if is_wide else np.int32


def _stored(builder: flatbuffers.Builder, value: Any) -> Any:
    if isinstance(value, str):
        return builder.CreateString(value, errors="backslashreplace")
    return builder.CreateNumpyVector(value) if isinstance(value, np.ndarray) else value


def _camel_case(name: str) -> str:
    return "".join(word[:1].upper() + word[1:] for word in name.split("_"))
