"""Finds the lowest version of an operator that has the types and options in use.

The numbers are those that TensorFlow's converter assigns. An older runtime refuses a version that it lacks.
The tables cover what the emitters write, so a new operator or option may need a row. A StandIn keeps its version.
"""

from collections.abc import Iterator

from netwright.formats.tflite.writing.graph import Operator, Tensor

_BY_TYPE = {
    "ABS": {"INT8": 2, "UINT8": 2, "INT16": 3, "INT32": 5},
    "ADD": {"INT8": 2, "INT64": 4, "FLOAT16": 6},
    "ARG_MAX ARG_MIN": {"INT8": 2, "BOOL": 3},
    "AVERAGE_POOL_2D MAX_POOL_2D BATCH_MATMUL LOGISTIC TANH SOFTMAX RELU6 RSQRT": {"INT8": 2, "INT16": 3},
    "BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND MAXIMUM MINIMUM": {"INT8": 2, "INT16": 4},
    "BROADCAST_TO": {"INT8": 3, "INT16": 3},
    "CAST": {"UINT32": 2, "INT8": 3, "UINT16": 4, "FLOAT16": 5, "FLOAT64": 5, "INT4": 6, "BFLOAT16": 7},
    "CONCATENATION PACK": {"INT8": 2, "INT16": 3, "UINT32": 4},
    "CONV_2D": {"INT8": 3, "INT16": 4},
    "DEPTHWISE_CONV_2D": {"INT8": 3, "INT16": 5},
    "DEPTH_TO_SPACE SPACE_TO_DEPTH SPLIT_V SUM LOG_SOFTMAX L2_NORMALIZATION SQUARED_DIFFERENCE": {"INT8": 2},
    "DEQUANTIZE": {"INT8": 2, "INT16": 3, "FLOAT16": 3, "INT4": 6},
    "DYNAMIC_UPDATE_SLICE": {"FLOAT16": 3, "INT16": 4},
    "EQUAL": {"INT8": 2, "STRING": 3, "INT16": 5},
    "EXP LOG SQRT REDUCE_PROD FLOOR_MOD": {"INT8": 2, "INT16": 2},
    "FILL": {"BOOL": 2, "STRING": 2, "INT8": 3, "INT16": 3, "FLOAT16": 4},
    "FLOOR_DIV": {"FLOAT32": 2, "INT8": 3, "INT16": 3},
    "FULLY_CONNECTED": {"INT8": 4, "INT16": 7},
    "GATHER": {"INT8": 2, "BOOL": 3, "INT16": 4, "INT4": 7},
    "GATHER_ND": {"STRING": 2, "INT16": 3, "BOOL": 5},
    "GELU": {"INT8": 2, "UINT8": 2},
    "GREATER LESS_EQUAL": {"INT8": 2},
    "LEAKY_RELU": {"INT16": 2},
    "LESS GREATER_EQUAL MEAN MIRROR_PAD REDUCE_MAX REDUCE_MIN TOPK_V2": {"INT8": 2, "INT16": 3},
    "LSTM UNIDIRECTIONAL_SEQUENCE_LSTM": {"INT16": 5},
    "MUL": {"INT8": 2, "INT16": 4, "INT64": 5, "COMPLEX64": 6, "UINT32": 7, "FLOAT16": 8},
    "NOT_EQUAL": {"INT8": 2, "STRING": 3, "INT16": 4},
    "PAD PADV2": {"INT8": 2, "INT16": 3, "BOOL": 5},
    "QUANTIZE": {"INT16": 2, "INT4": 4},
    "RANGE": {"INT64": 2},
    "RELU": {"INT8": 2, "UINT8": 2, "INT16": 3},
    "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR": {"INT8": 2, "INT16": 4},
    "REVERSE_V2": {"BOOL": 2, "INT8": 3},
    "SELECT_V2": {"UINT32": 2},
    "SIGN": {"INT32": 2},
    "SLICE": {"INT8": 2, "STRING": 3, "INT16": 4, "UINT32": 6},
    "SPLIT": {"INT8": 2, "INT32": 3, "INT16": 4},
    "STRIDED_SLICE": {"INT8": 2, "BOOL": 3, "STRING": 5, "UINT32": 7},
    "SUB": {"INT8": 2, "INT64": 4},
    "TILE": {"STRING": 2, "INT8": 3},
    "TRANSPOSE": {"INT8": 2, "BOOL": 3, "INT16": 5},
    "TRANSPOSE_CONV": {"INT8": 2},
    "UNPACK": {"INT8": 2, "UINT8": 2, "BOOL": 3, "INT16": 4, "FLOAT16": 5},
}
_TYPES = {name: versions for names, versions in _BY_TYPE.items() for name in names.split()}
_DATA_INPUT = {"FILL": 1, "SPLIT": 1, "SELECT_V2": 1, "TRANSPOSE_CONV": 1}
"""The input whose type decides, where it is not the first."""

_BY_OPTION = {
    "FULLY_CONNECTED": {"keep_num_dims": 5},
    "GATHER": {"batch_dims": 5},
    "LSTM": {"kernel_type": 2},
    "RESIZE_BILINEAR": {"half_pixel_centers": 3},
    "RESIZE_NEAREST_NEIGHBOR": {"half_pixel_centers": 3, "align_corners": 3},
    "TRANSPOSE_CONV": {"fused_activation_function": 4},
}
"""The version that an option needs if it is set."""

_BY_RANK = {
    "PAD": {5: 4},
    "PADV2": {5: 4},
    "SLICE": {5: 5},
    "STRIDED_SLICE": {5: 4},
    "TRANSPOSE": {5: 4, 6: 6, 7: 8},
}
"""The version that is needed from that number of axes upward."""

_HYBRID = {
    "BATCH_MATMUL": (1, 4, 1),
    "CONV_2D": (2, 2, 5),
    "DEPTHWISE_CONV_2D": (4, 4, 6),
    "FULLY_CONNECTED": (3, 9, 12),
    "LSTM": (3, 4, 3),
    "RNN": (2, 3, 2),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (2, 3, 2),
    "UNIDIRECTIONAL_SEQUENCE_RNN": (2, 3, 2),
}
"""The versions for floats with int8 weights: plain, with asymmetric inputs, and with a scale for each channel."""


def version_of(operator: Operator) -> int:
    """Return the highest version that any of the operator's types, options and ranks calls for."""
    if operator.is_custom or not operator.inputs or not (data := operator.inputs[_DATA_INPUT.get(operator.name, 0)]):
        return 1
    name = operator.name
    typed = {"CAST": [data, *operator.outputs], "QUANTIZE": operator.outputs}.get(name, [data])
    return max(
        *(_TYPES.get(name, {}).get(_type(tensor), 1) for tensor in typed),
        *(version for option, version in _BY_OPTION.get(name, {}).items() if operator.options.get(option)),
        *(version for rank, version in _BY_RANK.get(name, {}).items() if data.info.rank >= rank),
        *(version for applies, version in _further_needs(operator, data) if applies),
        1,
    )


def _further_needs(operator: Operator, data: Tensor) -> Iterator[tuple[object, int]]:
    """Yield the rules that fit no table, each as whether it applies and the version that it then needs."""
    name, options, inputs = operator.name, operator.options, operator.inputs
    second = inputs[2 if "LSTM" in name else 1] if len(inputs) > 1 else None
    if name in _HYBRID and _type(data) == "FLOAT32" and _type(second) == "INT8":
        applies = True, options.get("asymmetric_quantize_inputs"), _is_per_axis(second)
        yield from zip(applies, _HYBRID[name], strict=True)
    if name in ("ADD", "SUB"):
        yield _type(data) == "INT16" and not options.get("pot_scale_int16", True), 3 if name == "ADD" else 5
    if name in ("SUB", "DIV", "MAXIMUM", "MINIMUM") and second:
        yield data.info.shape != second.info.shape and operator.outputs[0].info.rank > 4, 2 if name == "DIV" else 3
    match name:
        case "BATCH_TO_SPACE_ND" | "SPACE_TO_BATCH_ND":
            yield data.info.rank != 4, 3
        case "BROADCAST_TO":
            yield True, 2  # the first was withdrawn
        case "CONV_2D" if second:
            channels = data.info.shape[-1]
            yield isinstance(channels, int) and channels != second.info.shape[-1], 6
        case "DEPTHWISE_CONV_2D":
            yield options.get("dilation_w_factor", 1) * options.get("dilation_h_factor", 1) != 1, 2
        case "DEQUANTIZE":
            yield _is_per_axis(data), 5
        case "EMBEDDING_LOOKUP":
            yield _is_per_axis(second), 4
        case "MUL":
            scales = [t.info.quantization.scale for t in (*inputs, *operator.outputs) if t and t.info.quantization]
            yield len(scales) == 3 and scales[0] * scales[1] >= scales[2], 3
        case "QUANTIZE":
            yield _is_per_axis(operator.outputs[0]), 3
        case "TRANSPOSE_CONV":
            yield any(inputs[3:]), 3
        case "WHERE":
            yield _type(data) != "BOOL", 2


def _type(tensor: Tensor | None) -> str:
    return "" if tensor is None else tensor.type or tensor.info.data_type.name


def _is_per_axis(tensor: Tensor | None) -> bool:
    return bool(tensor and tensor.info.quantization and len(tensor.info.quantization.scales) > 1)
