"""Quantized, hybrid and sparse operators against LiteRT's reference kernels."""

import numpy as np
import pytest
from ai_edge_litert.schema_py_generated import SparseIndexVector

from support.tflite_models import Graph, assert_matches_litert, ints, random, table

STRIDES = {"stride_h": 1, "stride_w": 2}
SCALES = [0.002, 0.001, 0.003, 0.004]
TYPES = [(np.uint8, 0.05, 120), (np.int8, 0.05, -7), (np.int16, 0.0002, 0)]


@pytest.mark.parametrize(("dtype", "scale", "zero"), TYPES)
@pytest.mark.parametrize(
    ("name", "shape", "axis", "options"),
    [
        ("CONV_2D", (4, 3, 3, 2), 0, {"Conv2D": STRIDES | {"fused_activation_function": 3}}),
        ("DEPTHWISE_CONV_2D", (1, 3, 3, 4), 3, {"DepthwiseConv2D": STRIDES | {"depth_multiplier": 2}}),
        ("FULLY_CONNECTED", (4, 10), 0, {"FullyConnected": {"fused_activation_function": 1}}),
    ],
)
def test_quantized_weights(tmp_path, dtype, scale, zero, name, shape, axis, options):
    graph, is_old = Graph(), dtype is np.uint8
    scales = np.array(SCALES[:1] if is_old else SCALES)
    x = graph.input(random(1, 5, 5, 2, dtype=dtype), (scale, zero))
    weights = graph.constant(random(*shape, dtype=dtype if is_old else np.int8), (scales, 130 * is_old, axis))
    bias = graph.constant(ints(900, -70, 3, 500).astype("i8" if dtype is np.int16 else "i4"), (scales * scale, 0))
    y = graph.op(name, [x, weights, bias], graph.tensor(dtype=dtype, q=(scale * 1.3, zero)), **options)
    assert_matches_litert(tmp_path, graph.returning(y), steps=1)


@pytest.mark.parametrize(("dtype", "scale", "zero"), TYPES[:2])
@pytest.mark.parametrize(
    ("name", "operands", "options"),
    [
        ("RESHAPE", [ints(-1)], {}),
        ("TRANSPOSE", [ints(0, 2, 1, 3)], {}),
        ("MAXIMUM", None, {}),
        ("ADD", None, {"Add": {"fused_activation_function": 2}}),
        ("MUL", None, {"Mul": {}}),
        ("RELU", [], {}),
        ("HARD_SWISH", [], {}),
        ("QUANTIZE", [], {}),
        ("MEAN", [ints(1, 2)], {"Reducer": {}}),
        ("RESIZE_NEAREST_NEIGHBOR", [ints(3, 7)], {"ResizeNearestNeighbor": {}}),
        ("RESIZE_BILINEAR", [ints(3, 7)], {"ResizeBilinear": {}}),
        ("AVERAGE_POOL_2D", [], {"Pool2D": STRIDES | {"filter_height": 2, "filter_width": 2}}),
    ],
)
def test_an_output_of_another_scale(tmp_path, dtype, scale, zero, name, operands, options):
    graph = Graph()
    x = graph.input(random(1, 4, 5, 2, dtype=dtype), (scale, zero))
    y = graph.tensor(dtype=dtype, q=(scale * 1.5, zero + 3))
    graph.op(name, [x, *([x] if operands is None else operands)], y, **options)
    real = graph.op("DEQUANTIZE", [y], graph.tensor())
    assert_matches_litert(tmp_path, graph.returning(y, real), steps=1, tolerance=scale * 1.5)


@pytest.mark.parametrize(("dtype", "scale", "zero"), TYPES)
def test_moving_quantized_data(tmp_path, dtype, scale, zero):
    graph, q = Graph(), (scale, zero)
    x = graph.op("QUANTIZE", [graph.input(random(3, 4), (0.5, 1))], graph.tensor(dtype=dtype, q=q))
    pads = graph.constant(ints([1, 0], [0, 2]), (0.5, 3))
    outputs = [
        graph.op("PAD", [x, pads]),
        graph.op("PADV2", [x, pads, graph.constant(np.array([9], dtype), q)]),
        graph.op("CONCATENATION", [x, x], Concatenation={}),
        graph.op("PACK", [x, x], Pack={"values_count": 2}),
        graph.op("GATHER", [x, ints(2, 0)], Gather={}),
        graph.op("REDUCE_MAX", [x, ints(1)], Reducer={}),
    ]
    assert_matches_litert(tmp_path, graph.returning(*outputs))


@pytest.mark.parametrize(
    ("name", "shape", "q", "options"),
    [
        ("FULLY_CONNECTED", (4, 20), (0.01, 0), {"FullyConnected": {}}),
        ("FULLY_CONNECTED", (4, 20), (SCALES, 0), {"FullyConnected": {"asymmetric_quantize_inputs": True}}),
        ("CONV_2D", (4, 3, 3, 4), (0.01, 0), {"Conv2D": STRIDES}),
        ("CONV_2D", (4, 3, 3, 4), (SCALES, 0), {"Conv2D": STRIDES}),
        ("DEPTHWISE_CONV_2D", (1, 3, 3, 4), (SCALES, 0, 3), {"DepthwiseConv2D": STRIDES | {"depth_multiplier": 1}}),
        ("BATCH_MATMUL", (4, 3), (0.01, 0), {"BatchMatMul": {}}),
    ],
)
def test_hybrid(tmp_path, name, shape, q, options):
    graph, x = Graph(), random(3, 5, 5, 4)
    x[1] = 0
    # With two batch axes, LiteRT's BATCH_MATMUL mixes up the scales of the rows.
    x = x[:, 0] if name == "BATCH_MATMUL" else x
    inputs = [graph.input(x), graph.constant(random(*shape, dtype=np.int8), q)]
    y = graph.op(name, inputs if name == "BATCH_MATMUL" else [*inputs, random(4)], **options)
    assert_matches_litert(tmp_path, graph.returning(y), tolerance=1e-4)


@pytest.mark.parametrize("scales", [0.1, SCALES])
def test_quantized_embeddings(tmp_path, scales):
    graph = Graph()
    inputs = [graph.input(ints(3, 0, 3)), graph.constant(random(4, 6, dtype=np.int8), (scales, 0))]
    assert_matches_litert(tmp_path, graph.returning(graph.op("EMBEDDING_LOOKUP", inputs, graph.tensor())))


@pytest.mark.parametrize(("dtype", "q"), [(np.int8, (0.05, -7)), (np.float32, None)])
def test_transposed_convolution_with_integer_weights(tmp_path, dtype, q):
    graph = Graph()
    weights = graph.constant(random(4, 3, 3, 2, dtype=np.int8), (SCALES, 0))
    inputs = [ints(2, 3, 6, 4), weights, graph.input(random(2, 3, 3, 2, dtype=dtype), q)]
    y = graph.op("TRANSPOSE_CONV", inputs, graph.tensor(dtype=dtype, q=q), TransposeConv=STRIDES)
    assert_matches_litert(tmp_path, graph.returning(y), steps=1, tolerance=1e-4)


def test_four_bit_weights(tmp_path):
    graph = Graph()
    packed = graph.constant(random(8, dtype=np.uint8), (0.5, 0), shape=(3, 5), dtype="INT4")
    y = graph.op("ADD", [graph.input(random(3, 5)), graph.op("DEQUANTIZE", [packed], graph.tensor())])
    assert_matches_litert(tmp_path, graph.returning(y))


def test_block_sparse_weights(tmp_path):
    rows = table(
        "DimensionMetadata",
        format=1,
        array_segments_type=SparseIndexVector.Int32Vector,
        array_segments=table("Int32Vector", values=[0, 2, 3]),
        array_indices_type=SparseIndexVector.Uint8Vector,
        array_indices=table("Uint8Vector", values=[0, 2, 1]),
    )
    dense = table("DimensionMetadata", dense_size=2)
    levels = [dense, rows, dense, dense]
    sparsity = table("SparsityParameters", traversal_order=[0, 1, 2, 3], block_map=[0, 1], dim_metadata=levels)
    graph = Graph()
    weights = graph.op("DENSIFY", [graph.constant(random(12), shape=(4, 6), sparsity=sparsity)])
    assert_matches_litert(tmp_path, graph.returning(graph.op("ADD", [graph.input(random(4, 6)), weights])))
