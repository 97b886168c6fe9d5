"""Each builtin operator against LiteRT's reference kernels."""

import struct

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from flatbuffers import flexbuffers

from support.tflite_models import Graph, assert_matches_litert, ints, random, run_litert, run_netwright, write

F, INT, LONG, BOOL = np.float32, np.int32, np.int64, np.bool_
X, IMAGE, VOLUME = random(2, 3, 4), random(2, 6, 7, 4), random(1, 4, 5, 6, 2)
POSITIVE, WHOLE, Y = np.abs(X) + F(0.1), (X * 9).astype(INT), random(3, 4)
STRIDES = {"stride_h": 2, "stride_w": 1}
BOXES = np.cumsum(np.abs(random(12, 2, 2)), 1).reshape(12, 4)


class Fed:
    """An operand that is an input of the model. The first always is."""

    def __init__(self, array):
        self.array = array


def case(name, *inputs, out=None, **options):
    return pytest.param(name, inputs, out, options, id=name)


def sliced(begin, end, strides, **masks):
    return case("STRIDED_SLICE", X, begin, end, strides, StridedSlice=masks)


UNARY = "ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC NEG RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 ROUND SIGN SIN SQUARE"
BINARY = "ADD SUB MUL DIV FLOOR_DIV FLOOR_MOD MAXIMUM MINIMUM SQUARED_DIFFERENCE PRELU"
CASES = [
    *(case(name, X * 4) for name in UNARY.split()),
    *(case(name, X * 4) for name in ("TANH", "LOG_SOFTMAX", "L2_NORMALIZATION", "ZEROS_LIKE", "MATRIX_DIAG")),
    *(case(name, POSITIVE) for name in ("LOG", "SQRT", "RSQRT")),
    *(case(name, X, Y) for name in BINARY.split()),
    *(case(name, WHOLE, ints(3, -2, 5, -7)) for name in ("DIV", "FLOOR_DIV", "FLOOR_MOD", "BITWISE_XOR")),
    *(case(f"STABLEHLO_{name}", X, X[::-1]) for name in ("ADD", "MULTIPLY", "MAXIMUM", "MINIMUM")),
    *(
        case(n, WHOLE, WHOLE[0], out=[BOOL])
        for n in ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]
    ),
    *(case(name, X > 0, Y > 0) for name in ("LOGICAL_AND", "LOGICAL_OR")),
    *(case("ADD", X * 4, Y, Add={"fused_activation_function": function}) for function in (1, 2, 3)),
    case("ADD", WHOLE, WHOLE, Add={"fused_activation_function": 3}),
    case("LOGICAL_NOT", X > 0),
    case("RIGHT_SHIFT", WHOLE, ints(0, 1, 2, 3)),
    case("POW", POSITIVE, Y),
    case("ATAN2", X, X[::-1]),
    case("ADD_N", X, X * 2, X * X),
    case("LEAKY_RELU", X, LeakyRelu={"alpha": 0.3}),
    *(case("GELU", X, Gelu={"approximate": flag}) for flag in (False, True)),
    case("SELECT", np.array([True, False]), X, -X, out=[F]),
    case("SELECT_V2", Y > 0, X, F(2), out=[F]),
    case("BUCKETIZE", X, out=[INT], Bucketize={"boundaries": [-1.0, float(X.flat[0].clip(-1, 1)), 1.0]}),
    case("CAST", X * 9, out=[INT]),
    case("BITCAST", X, out=[np.uint8]),
    case("DEQUANTIZE", X.astype(np.float16), out=[F]),
    case("FAKE_QUANT", X, FakeQuant={"min": -1.0, "max": 1.5, "num_bits": 6}),
    case("SOFTMAX", X, Softmax={"beta": 0.7}),
    case("CONV_2D", IMAGE, random(6, 3, 2, 4), random(6), Conv2D=STRIDES),
    case("CONV_2D", IMAGE, random(6, 3, 2, 2), random(6), Conv2D=STRIDES | {"padding": 1, "dilation_w_factor": 2}),
    case("DEPTHWISE_CONV_2D", IMAGE, random(1, 3, 2, 8), random(8), DepthwiseConv2D=STRIDES | {"depth_multiplier": 2}),
    case("CONV_3D", VOLUME, random(2, 3, 2, 2, 3), random(3), Conv3D=STRIDES | {"stride_d": 3}),
    *(
        case("TRANSPOSE_CONV", Fed(shape), random(3, 3, 2, 4), IMAGE, random(3), out=[F], TransposeConv=STRIDES | pad)
        for shape, pad in [(ints(2, 11, 7, 3), {}), (ints(2, 12, 7, 3), {}), (ints(2, 14, 8, 3), {"padding": 1})]
    ),
    case(
        "CONV_3D_TRANSPOSE",
        Fed(ints(1, 4, 10, 6, 3)),
        random(2, 3, 2, 3, 2),
        VOLUME,
        out=[F],
        Conv3D=STRIDES | {"stride_d": 1},
    ),
    *(
        case(f"{name}_POOL_2D", IMAGE, Pool2D=STRIDES | {"filter_height": 3, "filter_width": 2})
        for name in ("MAX", "AVERAGE", "L2")
    ),
    *(
        case(name, IMAGE, ints(9, 4), **{table: flags})
        for name, table in [("RESIZE_BILINEAR", "ResizeBilinear"), ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor")]
        for flags in ({}, {"align_corners": True}, {"half_pixel_centers": True})
    ),
    case("RESIZE_BILINEAR", IMAGE, Fed(ints(9, 4)), ResizeBilinear={}),
    case("FULLY_CONNECTED", X, random(5, 6), random(5), FullyConnected={}),
    case("FULLY_CONNECTED", X, random(5, 4), None, FullyConnected={"keep_num_dims": True}),
    case("BATCH_MATMUL", X, random(5, 3), BatchMatMul={"adj_x": True, "adj_y": True}),
    case("RESHAPE", X, ints(-1, 6)),
    case("RESHAPE", X, Fed(ints(-1, 6))),
    case("RESHAPE", X, Reshape={"new_shape": [4, -1]}),
    case("RESHAPE", random(1, 1), Reshape={"new_shape": [0]}),
    *(case("SQUEEZE", random(1, 3, 1), Squeeze={"squeeze_dims": axes}) for axes in ([], [-1, 2])),
    case("EXPAND_DIMS", X, ints(-2)),
    case("TRANSPOSE", X, ints(-1, 0, 1)),
    case("CONCATENATION", X, random(2, 3, 1), Concatenation={"axis": -1}),
    case("PACK", X, -X, Pack={"axis": -2, "values_count": 2}),
    case("UNPACK", X, out=[F] * 3, Unpack={"axis": 1, "num": 3}),
    case("SPLIT_V", X, ints(1, -1), INT(-1), out=[F] * 2, SplitV={"num_splits": 2}),
    case("PAD", Y, ints([1, 0], [2, 3])),
    case("PAD", Y, Fed(ints([1, 0], [2, 3]))),
    *(case("PADV2", Y, ints([1, 0], [2, 3]), value) for value in (F(3), Fed(F([3])))),
    *(case("MIRROR_PAD", Y, ints([1, 0], [2, 3]), MirrorPad={"mode": mode}) for mode in (0, 1)),
    case("TILE", Y, ints(2, 3)),
    case("BROADCAST_TO", Y, ints(2, 3, 4), version=2),
    case("BROADCAST_ARGS", ints(5, 1, 3), ints(4, 1)),
    case("SPACE_TO_DEPTH", random(1, 4, 6, 2), SpaceToDepth={"block_size": 2}),
    case("DEPTH_TO_SPACE", random(1, 2, 3, 8), DepthToSpace={"block_size": 2}),
    case("SPACE_TO_BATCH_ND", IMAGE, ints(2, 3), ints([0, 2], [1, 1])),
    case("BATCH_TO_SPACE_ND", random(4, 3, 2), ints(2), ints([1, 0])),
    *(
        case(name, X, ints(0, -1, 2), Reducer={"keep_dims": name == "SUM"})
        for name in ("SUM", "MEAN", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN")
    ),
    case("SUM", X, ints(), Reducer={}),
    *(case(name, X > 0, INT(1), Reducer={}) for name in ("REDUCE_ANY", "REDUCE_ALL")),
    case("SEGMENT_SUM", Y, ints(0, 0, 1)),
    *(case(f"UNSORTED_SEGMENT_{name}", Y, ints(1, 0, 1), INT(2)) for name in ("SUM", "PROD", "MAX", "MIN")),
    case("CUMSUM", X, INT(1), Cumsum={"exclusive": True, "reverse": True}),
    case("ARG_MAX", X, ints(1), out=[INT], ArgMax={"output_type": 2}),
    case("ARG_MIN", X, ints(-1), out=[LONG], ArgMin={"output_type": 4}),
    *(case("TOPK_V2", X, k, out=[F, INT]) for k in (INT(2), Fed(INT(3)))),
    case("UNIQUE", WHOLE.ravel(), out=[INT, INT], Unique={}),
    case("WHERE", X > 0, out=[LONG]),
    case("SHAPE", X, out=[INT], Shape={"out_type": 2}),
    case("RANK", X, out=[INT]),
    case("FILL", ints(2, 3), F(1.5), out=[F]),
    case("RANGE", INT(9), INT(1), INT(-3)),
    case("ONE_HOT", ints(0, 2, -1), INT(3), F(5), F(1), out=[F], OneHot={"axis": 0}),
    case("GATHER", X, ints([3, 0], [1, 1]), Gather={"axis": -1, "batch_dims": -1}),
    case("GATHER_ND", X, ints([1, 2], [0, 1])),
    case("EMBEDDING_LOOKUP", ints(2, 0), Y, out=[F]),
    *(case("SLICE", X, begin, ints(1, -1, 2)) for begin in (ints(1, 1, 0), Fed(ints(1, 1, 0)))),
    sliced(ints(1, -1, 0), ints(2, 0, 9), ints(1, -1, 2), begin_mask=1, end_mask=2),
    sliced(ints(-1, 1), ints(0, 3), ints(1, 1), shrink_axis_mask=1),
    sliced(ints(0, 0, 1), ints(0, 0, 3), ints(1, 1, 1), ellipsis_mask=1, new_axis_mask=2),
    sliced(Fed(ints(1, 0, 1)), ints(2, 0, 3), ints(1, 1, 1), new_axis_mask=2, shrink_axis_mask=1),
    sliced(ints(1, 1, 1), ints(1, 2, 2), ints(1, 1, 1), offset=True),
    case("REVERSE_V2", X, ints(1)),
    case("REVERSE_SEQUENCE", X, ints(2, 4), ReverseSequence={"seq_dim": 2}),
    case("SCATTER_ND", ints([1], [4], [1]), Y, ints(5, 4), out=[F]),
    case("SPARSE_TO_DENSE", ints([0, 1], [2, 2]), ints(3, 4), F(7), F(1), out=[F], SparseToDense={}),
    case("DYNAMIC_UPDATE_SLICE", X, random(1, 2, 2), Fed(ints(1, -4, 3))),
    *(case("MATRIX_SET_DIAG", matrices, random(2, 3)) for matrices in (X, random(2, 4, 3))),
    case(
        "STABLEHLO_PAD",
        Y,
        F(7),
        StablehloPad={"edge_padding_low": [1, -1], "edge_padding_high": [0, 2], "interior_padding": [2, 1]},
    ),
    case("HASHTABLE_LOOKUP", ints(7, 3, -2), ints(-2, 5, 7), Y, out=[F, np.uint8]),
    case("DILATE", Y, ints(2, 3), F(7)),
    case("NON_MAX_SUPPRESSION_V4", BOXES, random(12), INT(3), F(0.2), F(-9), out=[INT, INT]),
    case("NON_MAX_SUPPRESSION_V5", BOXES, np.abs(random(12)), INT(3), F(0.4), F(0), F(0.5), out=[INT, F, INT]),
]


@pytest.mark.slow_except_every(5)
@pytest.mark.parametrize(("name", "operands", "out", "options"), CASES)
def test_operator(tmp_path, name, operands, out, options):
    graph = Graph()
    first = operands[0] if isinstance(operands[0], Fed) else Fed(operands[0])
    inputs = [graph.input(each.array) if isinstance(each, Fed) else each for each in (first, *operands[1:])]
    outputs = [graph.tensor(dtype=dtype) for dtype in out or [operands[0].dtype]]
    assert_matches_litert(tmp_path, graph.returning(*graph.op(name, inputs, outputs, **options)))


def test_split_takes_its_axis_first(tmp_path):
    graph = Graph()
    parts = graph.op("SPLIT", [INT(-1), graph.input(X)], [graph.tensor(), graph.tensor()], Split={"num_splits": 2})
    assert_matches_litert(tmp_path, graph.returning(*parts))


def test_spectrum(tmp_path):
    graph = Graph()
    spectrum = graph.op("RFFT2D", [graph.input(random(3, 2, 6)), ints(2, 8)], graph.tensor(dtype="COMPLEX64"))
    spectrum = graph.op("SQUEEZE", [graph.op("RESHAPE", [spectrum, ints(6, 5, 1)])], Squeeze={"squeeze_dims": [-1]})
    parts = [graph.op(name, [spectrum], graph.tensor()) for name in ("REAL", "IMAG", "COMPLEX_ABS")]
    assert_matches_litert(tmp_path, graph.returning(*parts))


@pytest.mark.parametrize("regular", [False, True])
def test_detection_post_process(tmp_path, regular):
    graph = Graph()
    options = {"max_detections": 3, "max_classes_per_detection": 1, "num_classes": 2, "use_regular_nms": regular}
    options |= {"nms_score_threshold": 0.1, "nms_iou_threshold": 0.4}
    options |= {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0}
    inputs = [graph.input(random(1, 12, 4)), graph.input(np.abs(random(1, 12, 3))), BOXES]
    outputs = [graph.tensor() for _ in range(4)]
    graph.op("TFLite_Detection_PostProcess", inputs, outputs, custom=flexbuffers.Dumps(options))
    assert_matches_litert(tmp_path, graph.returning(*outputs))


def test_local_response_normalization_has_a_centred_window(tmp_path):
    """LiteRT's reference kernel drops the window's last channel; TensorFlow's definition does not."""
    graph, options = Graph(), {"radius": 1, "bias": 2.0, "alpha": 0.3, "beta": 0.6}
    y = graph.op("LOCAL_RESPONSE_NORMALIZATION", [graph.input(IMAGE)], LocalResponseNormalization=options)
    sums = np.stack([np.square(IMAGE[..., max(c - 1, 0) : c + 2]).sum(-1) for c in range(4)], -1)
    path = write(tmp_path, graph.returning(y))
    np.testing.assert_allclose(run_netwright(path, [IMAGE])[0][0], IMAGE / (2 + 0.3 * sums) ** 0.6, rtol=1e-5)


def test_a_fused_tanh_is_the_operator_followed_by_tanh(tmp_path):
    fused, apart = Graph(), Graph()
    fused.returning(fused.op("ADD", [fused.input(X), Y], Add={"fused_activation_function": 4}))
    apart.returning(apart.op("TANH", [apart.op("ADD", [apart.input(X), Y], Add={})]))
    expected = run_litert(write(tmp_path, apart), [X])
    np.testing.assert_allclose(run_netwright(write(tmp_path, fused), [X]), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "inputs", "dtype"),
    [
        ("RANDOM_UNIFORM", [ints(2, 20000)], F),
        ("RANDOM_STANDARD_NORMAL", [ints(2, 20000)], F),
        ("MULTINOMIAL", [F([[0, 1, -np.inf, 2], [3, 0, 1, 1]]), INT(20000)], INT),
    ],
)
def test_random_operators_draw_anew_from_the_distribution_of_litert(name, inputs, dtype, tmp_path):
    graph = Graph()
    drawn = graph.op(name, [graph.input(inputs[0]), *inputs[1:]], graph.tensor((), dtype), Random={"seed": 1})
    path = write(tmp_path, graph.returning(drawn))
    (first,), (second,) = run_netwright(path, graph.feeds, graph.feeds, optimize=True)
    ((expected,),) = run_litert(path, graph.feeds)
    assert (first.shape, first.dtype) == (expected.shape, expected.dtype)
    assert not np.array_equal(first, second)
    for bound in (-1, 0.2, 0.7, 1.5, 2.5):
        np.testing.assert_allclose((first < bound).mean(1), (expected < bound).mean(1), atol=0.02)


@pytest.mark.parametrize(
    ("padding", "kernel", "strides", "size"),
    [
        (1, (2, 2), (2, 2), (10, 8)),
        (1, (3, 4), (2, 3), (10, 12)),
        (1, (3, 3), (2, 2), (9, 7)),
        (2, (3, 2), (2, 1), (11, 5)),
    ],
)
def test_mediapipe_transposed_convolution(padding, kernel, strides, size, tmp_path):
    graph, image = Graph(), random(1, 5, 4, 3)
    operands, options = (
        [graph.input(image), random(2, *kernel, 3), random(2)],
        struct.pack("<3i", padding, *strides[::-1]),
    )
    graph.returning(graph.op("Convolution2DTransposeBias", operands, graph.tensor((1, *size, 2)), custom=options))
    interpreter = Interpreter(str(path := write(tmp_path, graph)))  # only its default delegate has the operator
    interpreter.allocate_tensors()
    interpreter.set_tensor(operands[0], image)
    interpreter.invoke()
    expected = interpreter.get_tensor(graph.table.outputs[0])
    np.testing.assert_allclose(run_netwright(path, [image])[0][0], expected, atol=1e-5, strict=True)
