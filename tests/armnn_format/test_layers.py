"""Each kind of layer against its arithmetic."""

import itertools
import math

import numpy as np
import pytest

from netwright.formats.armnn.reading.operators import converters
from netwright.formats.armnn.schema import LAYER_KINDS
from netwright.testing.cases.case import normal
from support.armnn_models import info, info_of, one_layer, tensor

X, Y, IMAGE = normal(2, 3, 4), normal(2, 3, 4, seed=1), normal(1, 4, 6, 4)
POSITIVE, NCHW = np.abs(X) + 0.5, IMAGE.transpose(0, 3, 1, 2).copy()
ROW = np.float32([3, 6, 9]).reshape(1, 1, 3, 1)
SQUARES = normal(2, 3, 3)


def ints(values):
    return np.array(values, np.int32)


def views(rows):
    return [{"data": row} for row in rows]


def origins(*rows):
    return {"numViews": len(rows), "numDimensions": len(rows[0]), "viewOrigins": views(rows)}


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def lrn(x, axes):
    padded = np.pad(x * x, [(1, 1) if axis in axes else (0, 0) for axis in range(4)])
    sums = np.lib.stride_tricks.sliding_window_view(padded, [3] * len(axes), axes).sum(tuple(range(-len(axes), 0)))
    return x * (2 + 0.5 * sums) ** -0.75


def elementwise_cases():
    functions = {
        "Sigmoid": 1 / (1 + np.exp(-X)),
        "TanH": 0.5 * np.tanh(-0.25 * X),
        "Linear": 0.5 * X - 0.25,
        "ReLu": X.clip(0),
        "BoundedReLu": X.clip(-0.25, 0.5),
        "SoftReLu": np.log1p(np.exp(X)),
        "LeakyReLu": np.where(X > 0, X, X / 2),
        "Abs": abs(X),
        "Square": X * X,
        "Elu": np.where(X > 0, X, np.expm1(X) / 2),
        "HardSwish": X * (X + 3).clip(0, 6) / 6,
        "Gelu": X * (1 + np.float32(np.vectorize(math.erf)(X / math.sqrt(2)))) / 2,
    }
    for function, want in functions.items():
        yield "Activation", {"activationFunction": function, "a": 0.5, "b": -0.25}, [X], want
    yield "Activation", {"activationFunction": "Sqrt"}, [POSITIVE], np.sqrt(POSITIVE)
    unary = {"Abs": abs, "Rsqrt": lambda x: x**-0.5, "Sqrt": np.sqrt, "Exp": np.exp, "Neg": np.negative}
    for operation, function in (unary | {"Log": np.log, "Sin": np.sin, "Ceil": np.ceil}).items():
        yield "ElementwiseUnary", {"operation": operation}, [POSITIVE], function(POSITIVE)
    yield "ElementwiseUnary", {"operation": "LogicalNot"}, [X > 0], X <= 0
    yield "Abs", None, [X], abs(X)
    yield "Rsqrt", None, [POSITIVE], POSITIVE**-0.5
    yield "Floor", None, [X], np.floor(X)
    a, b = POSITIVE, Y[:1, :1]
    for operation, kind, want in [
        ("Add", "Addition", a + b),
        ("Sub", "Subtraction", a - b),
        ("Mul", "Multiplication", a * b),
        ("Div", "Division", a / b),
        ("Maximum", "Maximum", np.maximum(a, b)),
        ("Minimum", "Minimum", np.minimum(a, b)),
    ]:
        yield kind, None, [a, b], want
        yield "ElementwiseBinary", {"operation": operation}, [a, b[0, 0]], want
    for operation, want in {"SqDiff": (a - b) ** 2, "Power": a**b, "FloorDiv": a // b}.items():
        yield "ElementwiseBinary", {"operation": operation}, [a, b], want
    a, b = X.round(), Y.round()
    wants = {"Equal": a == b, "NotEqual": a != b, "Greater": a > b, "GreaterOrEqual": a >= b}
    for operation, want in (wants | {"Less": a < b, "LessOrEqual": a <= b}).items():
        yield "Comparison", {"operation": operation}, [a, b], want
    yield "Equal", None, [a, b], a == b
    yield "Greater", None, [a, b], a > b
    yield "LogicalBinary", {"operation": "LogicalAnd"}, [a > 0, b > 0], (a > 0) & (b > 0)
    yield "LogicalBinary", {"operation": "LogicalOr"}, [a > 0, b > 0], (a > 0) | (b > 0)
    yield "Prelu", None, [X, Y[:1, :1]], np.where(X > 0, X, X * Y[:1, :1])
    yield "Cast", None, [X * 9], (X * 9).astype(np.int32)
    yield "Dequantize", None, [X.astype(np.float16)], X.astype(np.float16).astype(np.float32)


def moving_cases():
    yield "Reshape", {"targetShape": [4, 0xFFFFFFFF]}, [X], X.reshape(4, 6)
    yield "Transpose", {"dimMappings": [1, 2, 0]}, [X], X.transpose(1, 2, 0)
    yield "Permute", {"dimMappings": [1, 2, 0]}, [X], X.transpose(2, 0, 1)
    yield "Concat", origins([0, 0, 0], [0, 3, 0]), [X, Y], np.concatenate([X, Y], 1)
    yield "Merger", origins([0, 0, 4], [0, 0, 0]), [X, Y], np.concatenate([Y, X], 2)
    tiles = origins([0, 0, 0], [0, 0, 4], [0, 3, 0], [0, 3, 4])
    yield "Concat", tiles, [X, Y, -X, -Y], np.block([[X, Y], [-X, -Y]])
    windows = {"origins": origins([0, 0, 0], [0, 1, 1]), "viewSizes": views([[2, 2, 4], [2, 2, 2]])}
    yield "Splitter", windows, [X], [X[:, :2], X[:, 1:, 1:3]]
    yield "Stack", {"axis": 1, "numInputs": 2, "inputShape": X.shape}, [X, Y], np.stack([X, Y], 1)
    pads = [(0, 0), (1, 2), (2, 0)]
    yield "Pad", {"padList": pads, "padValue": 1.5}, [X], np.pad(X, pads, constant_values=1.5)
    for mode in ("Reflect", "Symmetric"):
        yield "Pad", {"padList": pads, "paddingMode": mode}, [X], np.pad(X, pads, mode.lower())
    yield "Slice", {"begin": [1, 0, 1], "size": [1, 2, 3]}, [X], X[1:, :2, 1:]
    bounds = {"begin": [1, 2, -1], "end": [0, 9, 0], "stride": [1, 1, -2]}
    yield "StridedSlice", bounds | {"shrinkAxisMask": 1, "beginMask": 2, "endMask": 4}, [X], X[1, :, ::-2]
    yield "StridedSlice", {"begin": [7, 0, -9], "end": [9, 3, -9], "stride": [1, 1, -1]}, [X], X[1:, :, :1]
    yield "StridedSlice", {"begin": [2], "end": [3], "stride": [1], "shrinkAxisMask": 1}, [X[0, 0]], X[0, 0, 2:3]
    blocks = IMAGE.reshape(1, 2, 2, 3, 2, 4)
    deep = blocks.transpose(0, 1, 3, 2, 4, 5).reshape(1, 2, 3, 16)
    batched = blocks.transpose(2, 4, 0, 1, 3, 5).reshape(4, 2, 3, 4)
    yield "SpaceToDepth", {"blockSize": 2}, [IMAGE], deep
    yield "SpaceToDepth", {"blockSize": 2, "dataLayout": "NCHW"}, [NCHW], deep.transpose(0, 3, 1, 2)
    yield "DepthToSpace", {"blockSize": 2}, [deep], IMAGE
    yield "SpaceToBatchNd", {"blockShape": [2, 2], "padList": [0, 0, 0, 0]}, [IMAGE], batched
    yield "BatchToSpaceNd", {"blockShape": [2, 2], "crops": [1, 0, 0, 2]}, [batched], IMAGE[:, 1:, :4]
    yield "ChannelShuffle", {"axis": 2, "numGroups": 2}, [X], X[:, :, [0, 2, 1, 3]]
    yield "Gather", {}, [X, ints([1, 1, 0])], X[[1, 1, 0]]
    yield "Gather", {"axis": 2}, [X, ints([[3], [-1]])], X[:, :, [[3], [3]]]
    yield "GatherNd", None, [X, ints([[1, 2], [0, 1]])], X[[1, 0], [2, 1]]
    data, places, updates = np.float32([1, 2, 3]), ints([[2], [0]]), np.float32([5, -1])
    wants = {"Update": [-1, 2, 5], "Add": [0, 2, 8], "Sub": [2, 2, -2], "Max": [1, 2, 5], "Min": [-1, 2, 3]}
    for function, want in wants.items():
        yield "ScatterNd", {"m_Function": function}, [data, places, updates], np.float32(want)
    yield "ScatterNd", {"m_InputEnabled": False}, [ints([3]), places, updates], np.float32([-1, 0, 5])
    yield "ReverseV2", None, [X, ints([0, -1])], X[::-1, :, ::-1]
    yield "Tile", {"m_Multiples": [1, 2, 3]}, [X], np.tile(X, (1, 2, 3))
    yield "Fill", {"value": 2.5}, [ints([2, 3])], np.full((2, 3), 2.5, np.float32)
    yield "Shape", None, [X], ints(X.shape)
    yield "Rank", None, [X], ints([3])


def computing_cases():
    yield "Mean", {"axis": [0, 2], "keepDims": True}, [X], X.mean((0, 2), keepdims=True)
    yield "Mean", {"axis": []}, [X], X.mean().reshape(1)
    for operation in ("Sum", "Max", "Mean", "Min", "Prod"):
        yield "Reduce", {"axis": [1], "reduceOperation": operation}, [X], getattr(X, operation.lower())(1)
    yield "ArgMinMax", {}, [X], ints(X.argmin(0))
    yield "ArgMinMax", {"argMinMaxFunction": "Max", "axis": -1}, [X[0, 0]], X[0, 0].argmax().reshape(1)
    yield "Softmax", {"beta": 2.0}, [X], softmax(2 * X, -1)
    yield "Softmax", {"beta": 1.0, "axis": 1}, [X], softmax(X, 1)
    yield "Softmax", {}, [X], np.full_like(X, 0.25)
    yield "LogSoftmax", {}, [X], np.log(softmax(X, -1))
    centred = IMAGE - IMAGE.mean((1, 2), keepdims=True)
    want = 2 * centred / np.sqrt(IMAGE.var((1, 2), keepdims=True) + 0.5) + 1
    yield "InstanceNormalization", {"gamma": 2.0, "beta": 1.0, "eps": 0.5}, [IMAGE], want
    yield "L2Normalization", {}, [IMAGE], IMAGE / np.linalg.norm(IMAGE, axis=1, keepdims=True)
    yield "L2Normalization", {"dataLayout": "NHWC"}, [X], X / np.linalg.norm(X, axis=2, keepdims=True)
    yield "L2Normalization", {}, [X[0]], np.sign(X[0])
    local = {"alpha": 0.5, "beta": 0.75, "k": 2.0}
    yield "Normalization", local | {"normSize": 2, "dataLayout": "NHWC"}, [IMAGE], lrn(IMAGE, (3,))
    yield "Normalization", local | {"normSize": 3, "normChannelType": "Within"}, [NCHW], lrn(NCHW, (2, 3))
    yield "BatchMatMul", {"transposeY": True}, [X, Y], X @ Y.transpose(0, 2, 1)
    last = {"dataLayoutX": "NHWC", "dataLayoutY": "NHWC", "transposeX": True}
    yield "BatchMatMul", last, [IMAGE, -IMAGE], np.einsum("nkic,nkjc->nijc", IMAGE, -IMAGE)
    adjugate = np.linalg.inv(SQUARES) * np.linalg.det(SQUARES)[:, None, None]
    yield "BatchMatMul", {"adjointX": True}, [SQUARES, X], adjugate @ X


def image_cases():
    def row(*values):
        return np.float32(values).reshape(1, 1, -1, 1)

    window = {"poolWidth": 3, "poolHeight": 1, "strideX": 1, "strideY": 1, "padLeft": 1, "padRight": 1}
    yield "Pooling2d", window, [-ROW], row(-3, -3, -6)
    yield "Pooling2d", window | {"poolType": "Average"}, [ROW], row(3, 6, 5)
    yield "Pooling2d", window | {"poolType": "Average", "paddingMethod": "Exclude"}, [ROW], row(4.5, 6, 7.5)
    yield "Pooling2d", window | {"poolType": "L2"}, [ROW], np.sqrt(row(15, 42, 39))
    yield "Pooling2d", window | {"poolWidth": 1}, [ROW], row(0, 3, 6, 9)
    ceiling = {"poolWidth": 2, "poolHeight": 1, "strideX": 2, "strideY": 1, "outputShapeRounding": "Ceiling"}
    yield "Pooling2d", ceiling | {"poolType": "Average"}, [ROW], row(4.5, 9)
    yield "Pooling2d", {"poolWidth": 2, "poolHeight": 3}, [IMAGE], IMAGE[:, :3, :2].max((1, 2), keepdims=True)
    volume = {"poolDepth": 2, "poolHeight": 3, "poolWidth": 1, "strideZ": 2, "strideY": 3, "strideX": 1}
    want = IMAGE.reshape(1, 2, 2, 2, 3, 4, 1).max((2, 4))
    yield "Pooling3d", volume | {"dataLayout": "NDHWC"}, [IMAGE[..., None]], want
    size, ramp = {"targetHeight": 1, "targetWidth": 5}, row(0, 10, 20)
    for flags, bilinear, nearest in [
        ({}, row(0, 6, 12, 18, 20), row(0, 0, 10, 10, 20)),
        ({"alignCorners": True}, row(0, 5, 10, 15, 20), row(0, 10, 10, 20, 20)),
        ({"halfPixelCenters": True}, row(0, 4, 10, 16, 20), row(0, 0, 10, 20, 20)),
    ]:
        yield "Resize", size | flags, [ramp], nearest
        yield "Resize", size | flags | {"method": "Bilinear"}, [ramp], bilinear
        yield "ResizeBilinear", size | flags, [ramp], bilinear


CASES = list(itertools.chain(elementwise_cases(), moving_cases(), computing_cases(), image_cases()))


def test_every_kind_of_layer_has_a_converter():
    assert set(LAYER_KINDS) - set(converters) == {"Input", "Output", "Constant"}


@pytest.mark.slow_except_every(3)
@pytest.mark.parametrize(("kind", "descriptor", "inputs", "want"), CASES, ids=[case[0] for case in CASES])
def test_a_layer_computes_its_definition(tmp_path, kind, descriptor, inputs, want):
    wants = want if isinstance(want, list) else [want]
    graph = one_layer(kind, map(info_of, inputs), list(map(info_of, wants)), descriptor)
    for got, expected in zip(graph.run(tmp_path, *inputs), wants, strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-5, strict=True)


def is_real(case):
    _, descriptor, inputs, want = case
    return inputs[0].dtype == getattr(want, "dtype", None) == np.float32 and "padValue" not in (descriptor or {})


REAL_CASES = list(filter(is_real, CASES))


@pytest.mark.slow_except_every(5)
@pytest.mark.parametrize(("kind", "descriptor", "inputs", "want"), REAL_CASES, ids=[case[0] for case in REAL_CASES])
def test_a_quantized_layer_follows_the_real_one(tmp_path, kind, descriptor, inputs, want):
    scale = 2.0 ** math.ceil(math.log2(max(abs(each).max() for each in [*inputs, want]) / 100))
    codes = [np.uint8(np.rint(x / scale) + 128) if x.dtype == np.float32 else x for x in inputs]
    reals = [(x - np.float32(128)) * scale if x.dtype == np.uint8 else x for x in codes]
    (real,) = one_layer(kind, map(info_of, reals), [info_of(want)], descriptor).run(tmp_path, *reals)
    infos = [info_of(x, scale, 128) if x.dtype == np.uint8 else info_of(x) for x in codes]
    (got,) = one_layer(kind, infos, [info(want.shape, "uint8", scale, 128)], descriptor).run(tmp_path, *codes)
    defined = np.isfinite(real)
    np.testing.assert_allclose(got[defined], (real[defined] / scale + 128).clip(0, 255), atol=0.501)


def test_batch_normalization_finds_its_tensors_by_name(tmp_path):
    mean, variance, beta, gamma = POSITIVE[0, 0], POSITIVE[0, 1], X[1, 0], X[1, 1]
    held = {"mean": tensor(mean), "variance": tensor(variance), "beta": tensor(beta), "gamma": tensor(gamma)}
    graph = one_layer("BatchNormalization", [info_of(IMAGE)], [info_of(IMAGE)], {"eps": 0.25}, **held)
    want = gamma * (IMAGE - mean) / np.sqrt(variance + 0.25) + beta
    np.testing.assert_allclose(graph.run(tmp_path, IMAGE)[0], want, atol=1e-5)


def test_detection_decodes_boxes_and_suppresses_overlaps(tmp_path):
    anchors = np.float32([[1, 1, 2, 2], [1, 1, 2, 2], [9, 9, 2, 4]])
    encodings = np.float32([[[0, 0, 0, 0], [0.1, 0, 0, 0], [1, 2, 3 * math.log(2), 0]]])
    scores = np.float32([[[1, 0.9, 0.1], [1, 0.8, 0.1], [1, 0.2, 0.7]]])
    descriptor = {"maxDetections": 2, "maxClassesPerDetection": 1, "numClasses": 2, "nmsIouThreshold": 0.5}
    descriptor |= {"scaleY": 1.0, "scaleX": 8.0, "scaleH": 3.0, "scaleW": 5.0}
    outputs = [info((1, 2, 4)), info((1, 2)), info((1, 2)), info((1,))]
    inputs = [info_of(encodings), info_of(scores)]
    graph = one_layer("DetectionPostProcess", inputs, outputs, descriptor, anchors=tensor(anchors))
    wants = [[[0, 0, 2, 2], [9, 8, 13, 12]]], [[0, 1]], [[0.9, 0.7]], [2]
    for got, want in zip(graph.run(tmp_path, encodings, scores), wants, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)
