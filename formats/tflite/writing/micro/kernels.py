"""Lists the kernels of TFLite Micro, and refuses the operators that it would not run."""

from netwright.core import DataType
from netwright.formats.tflite.writing.graph import Graph, Operator, Tensor
from netwright.formats.tflite.writing.guards import refuse_unless

_ANY = "float32 int8 uint8 int16 int32 int64 bool"
_TYPES = {
    _ANY: "RESHAPE SQUEEZE SHAPE BROADCAST_TO",
    "float32": "CEIL COS DEPTH_TO_SPACE FLOOR FLOOR_DIV FLOOR_MOD L2_POOL_2D LOG NEG ROUND SIN SQRT SQUARE EXP CUMSUM",
    "float32 int8": "ADD_N ARG_MAX ARG_MIN BATCH_TO_SPACE_ND ELU GATHER GATHER_ND HARD_SWISH L2_NORMALIZATION "
    "LOG_SOFTMAX MIRROR_PAD PRELU REDUCE_MAX REDUCE_MIN RESIZE_BILINEAR SPACE_TO_BATCH_ND SPACE_TO_DEPTH SVDF DIV",
    "float32 int8 int16": "ABS AVERAGE_POOL_2D BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D EXPAND_DIMS FULLY_CONNECTED "
    "LEAKY_RELU LOGISTIC MAX_POOL_2D MEAN RELU RELU6 RESIZE_NEAREST_NEIGHBOR RSQRT SELECT_V2 SOFTMAX SUB SUM TANH "
    "TRANSPOSE TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM",
    "float32 int8 int16 int32": "ADD MUL PAD PADV2 SLICE SPLIT SPLIT_V SQUARED_DIFFERENCE UNPACK",
    "float32 int8 int16 int32 int64": "MAXIMUM MINIMUM PACK",
    "float32 int8 int16 int32 bool": "STRIDED_SLICE",
    "float32 int8 int16 int32 int64 bool": "CONCATENATION",
    "float32 int8 int32": "FILL",
    "float32 int8 int32 int64": "GREATER GREATER_EQUAL LESS LESS_EQUAL ZEROS_LIKE",
    "float32 int8 int32 int64 bool": "EQUAL NOT_EQUAL",
    "float32 int8 int16 int32 uint32 bool": "CAST",
    "float32 int8 uint8 int16 int32": "QUANTIZE",
    "int8 int16": "DEQUANTIZE",
    "int32": "BROADCAST_ARGS",
    "bool": "LOGICAL_AND LOGICAL_NOT LOGICAL_OR",
}
_KERNELS = {name: types.split() for types, names in _TYPES.items() for name in names.split()}
"""The types that each operator takes for its data."""
_UNTYPED = ("CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "IF", "WHILE")
_DATA = {"SPLIT": 1, "SELECT_V2": 1, "FILL": 1, "TRANSPOSE_CONV": 2}
"""The input that holds the data, if it is not the first."""
_WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED")
_CONSTANT = {
    **dict.fromkeys(["PAD", "PADV2", "TRANSPOSE", "EXPAND_DIMS", "BROADCAST_TO", "MIRROR_PAD"], (1,)),
    **dict.fromkeys(["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"], (1,)),
    "FILL": (0,),
    "STRIDED_SLICE": (1, 2, 3),
}
_USUAL_AXES = 5
_MOST_AXES = {"RESHAPE": 6, "STRIDED_SLICE": 4}
_QUANTIZED = {
    "float32": ("int8", "int16"),
    "int8": ("int8", "uint8", "int16", "int32"),
    "uint8": ("int8",),
    "int16": ("int8", "int16", "int32"),
    "int32": ("int8", "int16"),
}
_CUSTOM = ("TFLite_Detection_PostProcess", "CIRCULAR_BUFFER", "ethos-u")
_SIGNAL_LIBRARY = "Signal"


def check_operators(graph: Graph) -> None:
    """Raise `Refusal` for the first operator of a file that TFLite Micro would not run."""
    for operator in (each for subgraph in graph.subgraphs for each in subgraph.operators):
        for tensor in filter(None, (*operator.inputs, *operator.outputs)):
            refuse_unless(tensor.info.is_static, "TFLite Micro plans its memory ahead, but a size depends on the data")
            refuse_unless(tensor.data is not None or 0 not in tensor.info.shape, "TFLite Micro has no empty tensors")
            most = _MOST_AXES.get(operator.name, _USUAL_AXES)
            refuse_unless(tensor.info.rank <= most, f"TFLite Micro's {operator.name} takes at most {most} axes")
        if operator.is_custom:
            _check_custom(operator)
        elif operator.name not in _UNTYPED:
            _check_builtin(operator)


def _type(tensor: Tensor | None) -> str:
    return tensor.type.lower() or str(tensor.info.data_type) if tensor else "nothing"


def _check_custom(operator: Operator) -> None:
    name = operator.name
    refuse_unless(name in _CUSTOM or name.startswith(_SIGNAL_LIBRARY), f"TFLite Micro has no custom operator {name}")
    if name == _CUSTOM[0]:
        refuse_unless(set(map(_type, operator.inputs)) == {"float32"}, f"TFLite Micro's {name} takes only float32")


def _check_builtin(operator: Operator) -> None:
    name, inputs = operator.name, operator.inputs
    refuse_unless(name in _KERNELS, f"TFLite Micro has no {name}")
    kernel, data, result = f"TFLite Micro's {name}", inputs[_DATA.get(name, 0)], _type(operator.outputs[0])
    given, types = _type(data), _KERNELS[name]
    refuse_unless(data and given in types, f"{kernel} takes {', '.join(types)}, not {given}")
    assert data
    for tensor in (inputs[index] for index in _CONSTANT.get(name, ())):
        is_constant = tensor and tensor.data is not None and tensor.data.size
        refuse_unless(is_constant, f"{kernel} takes only constant parameters, for one axis or more")
    stated = data.info.quantization
    if name in _WEIGHTED:
        weights = inputs[1]
        refuse_unless(_type(weights) == ("int8" if stated else "float32"), f"{kernel} does not take these weights")
        is_offset = weights and weights.info.quantization and any(weights.info.quantization.zero_points)
        refuse_unless(not is_offset, f"{kernel} takes weights without a zero point")
    elif name == "BATCH_MATMUL":
        refuse_unless(given == _type(inputs[1]) == result, f"{kernel} takes and gives one type")
    elif name in ("QUANTIZE", "DEQUANTIZE"):
        refuse_unless(name == "DEQUANTIZE" or result in _QUANTIZED[given], f"{kernel} gives no {result} for {given}")
        scales = stated or operator.outputs[0].info.quantization
        refuse_unless(scales and scales.axis is None, f"{kernel} takes one scale for the tensor")
    elif name in ("GATHER", "GATHER_ND"):
        refuse_unless(_type(inputs[1]) == "int32", f"{kernel} takes int32 indices, not {_type(inputs[1])}")
    elif name in ("ARG_MAX", "ARG_MIN"):
        refuse_unless(operator.outputs[0].info.data_type is DataType.INT32, f"{kernel} gives int32, not {result}")
    elif name == "SPACE_TO_BATCH_ND":
        pads = inputs[2].data if inputs[2] else None
        refuse_unless(pads is not None and not pads.any(), f"{kernel} leaves its padding unwritten")
    elif name == "CAST":
        refuse_unless(result in types, f"{kernel} gives {', '.join(types)}, not {result}")
