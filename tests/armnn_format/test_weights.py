"""Weights in each of the format's generations, and quantized arithmetic."""

import numpy as np
import pytest

from netwright.testing.cases.case import integers, normal
from support.armnn_models import Graph, info, info_of, one_layer, tensor

IMAGE, BIAS = normal(1, 5, 6, 2), normal(6)
WINDOW = {"strideX": 2, "strideY": 1, "padLeft": 1, "padBottom": 1, "biasEnabled": True, "dataLayout": "NHWC"}
UNIT = {"strideX": 1, "strideY": 1, "dataLayout": "NHWC"}


def patches(image):
    """[N, H, W, C, 3, 2], as `WINDOW` sees them."""
    padded = np.pad(image, [(0, 0), (0, 1), (1, 0), (0, 0)])
    return np.lib.stride_tricks.sliding_window_view(padded, (3, 2), (1, 2))[:, :, ::2]


def weighted(kind, descriptor, input, output, weights, bias, versions=(1, 0, 0), embedded=True):
    graph = Graph(versions)
    x = graph.input(input)
    if embedded:
        graph.output(graph.add(kind, [x], [output], descriptor, weights=weights, biases=bias))
    else:
        graph.output(graph.add(kind, [x, graph.constant(weights), graph.constant(bias)], [output], descriptor))
    return graph


def check(tmp_path, kind, descriptor, x, weights, want, **options):
    graph = weighted(kind, descriptor, info_of(x), info_of(want), tensor(weights), tensor(BIAS), **options)
    np.testing.assert_allclose(graph.run(tmp_path, x)[0], want, atol=1e-5, strict=True)


@pytest.mark.parametrize(("versions", "embedded"), [(None, True), ((1, 1, 1), True), ((1, 1, 1), False)])
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_convolution(tmp_path, versions, embedded, layout):
    weights = normal(6, 3, 2, 2)
    arrays = IMAGE, weights, np.einsum("nhwcyx,oyxc->nhwo", patches(IMAGE), weights) + BIAS
    arrays = [each.transpose(0, 3, 1, 2) if layout == "NCHW" else each for each in arrays]
    check(tmp_path, "Convolution2d", WINDOW | {"dataLayout": layout}, *arrays, versions=versions, embedded=embedded)


@pytest.mark.parametrize("embedded", [True, False])
@pytest.mark.parametrize("scheme", [0, 1])
def test_depthwise_weights_follow_the_layout_scheme(tmp_path, scheme, embedded):
    old = normal(3, 2, 3, 2)
    want = np.einsum("nhwcyx,mcyx->nhwcm", patches(IMAGE), old).reshape(1, 4, 3, 6) + BIAS
    weights = old.transpose(2, 3, 1, 0).reshape(1, 3, 2, 6) if scheme else old
    options = {"versions": (1, scheme, int(not embedded)), "embedded": embedded}
    check(tmp_path, "DepthwiseConvolution2d", WINDOW, IMAGE, weights, want, **options)


@pytest.mark.parametrize("embedded", [True, False])
@pytest.mark.parametrize("transposed", [True, False])
def test_fully_connected_flattens_its_input(tmp_path, transposed, embedded):
    weights, descriptor = normal(60, 6), {"biasEnabled": True, "transposeWeightsMatrix": transposed}
    want = IMAGE.reshape(1, 60) @ weights + BIAS
    check(tmp_path, "FullyConnected", descriptor, IMAGE, weights.T if transposed else weights, want, embedded=embedded)


def test_weights_may_be_computed(tmp_path):
    x, weights = normal(2, 3), normal(3, 4)
    graph = one_layer("FullyConnected", [info_of(x), info_of(weights)], [info((2, 4))], {"constantWeights": False})
    np.testing.assert_allclose(graph.run(tmp_path, x, weights)[0], x @ weights, atol=1e-5)


@pytest.mark.parametrize("layout", ["NDHWC", "NCDHW"])
def test_convolution3d(tmp_path, layout):
    x, weights = normal(1, 4, 3, 5, 2), normal(2, 3, 1, 2, 6)
    seen = np.lib.stride_tricks.sliding_window_view(x, (2, 3, 1), (1, 2, 3))[:, ::2]
    want = np.einsum("ndhwczyx,zyxco->ndhwo", seen, weights) + BIAS
    x, want = (np.moveaxis(each, -1, 1) if layout == "NCDHW" else each for each in (x, want))
    descriptor = UNIT | {"strideZ": 2, "biasEnabled": True, "dataLayout": layout}
    check(tmp_path, "Convolution3d", descriptor, x, weights, want, versions=(1, 1, 1), embedded=False)


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_transpose_convolution(tmp_path, layout):
    weights, full = normal(6, 3, 2, 2), np.zeros((1, 7, 12, 6), np.float32)
    for y, x in np.ndindex(3, 2):
        full[:, y : y + 5, x::2] += IMAGE @ weights[:, y, x].T
    arrays = IMAGE, weights, full[:, :-1, 1:] + BIAS
    arrays = [each.transpose(0, 3, 1, 2) if layout == "NCHW" else each for each in arrays]
    check(tmp_path, "TransposeConvolution2d", WINDOW | {"dataLayout": layout}, *arrays)


def stored(real, scale, offset, dtype):
    whole = np.sign(real) * np.floor(abs(real) / scale + 0.5)
    return (whole + offset).clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


@pytest.mark.parametrize("bias_scale", [0.125, 0.5])
def test_a_bias_keeps_its_real_value_whatever_its_scale(tmp_path, bias_scale):
    x, weights = integers(2, 3, low=0, dtype=np.uint8), integers(3, 6, low=0, dtype=np.uint8)
    bias = integers(6)
    tensors = tensor(weights, 0.25, 4), tensor(bias, bias_scale)
    output = info((2, 6), "uint8", 0.25, 128)
    graph = weighted("FullyConnected", {"biasEnabled": True}, info_of(x, 0.5, 3), output, *tensors)
    real = (x - 3.0) * 0.5 @ ((weights - 4.0) * 0.25) + bias * bias_scale
    np.testing.assert_array_equal(graph.run(tmp_path, x)[0], stored(real, 0.25, 128, np.uint8))


@pytest.mark.parametrize(("scheme", "axis"), [(0, 0), (1, 3)])
def test_depthwise_scales_belong_to_output_channels(tmp_path, scheme, axis):
    x, old, bias = integers(1, 5, 6, 2, dtype=np.int8), integers(3, 2, 3, 2, dtype=np.int8), integers(6)
    scales = 2.0 ** -np.arange(6)
    weights = old.transpose(2, 3, 1, 0).reshape(1, 3, 2, 6) if scheme else old
    tensors = (
        tensor(weights, 0.0, 7, dataType="QSymmS8", quantizationScales=scales, quantizationDim=axis),
        tensor(bias, quantizationScales=scales / 2, quantizationDim=axis and 3),
    )
    output = info((1, 4, 3, 6), "int8", 0.5, -3)
    graph = weighted("DepthwiseConvolution2d", WINDOW, info_of(x, 0.5, 1), output, *tensors, versions=(1, scheme, 0))
    sums = np.einsum("nhwcyx,mcyx->nhwcm", patches(x - 1.0), old).reshape(1, 4, 3, 6) + bias
    np.testing.assert_array_equal(graph.run(tmp_path, x)[0], stored(sums * scales / 2, 0.5, -3, np.int8))


def test_quantize_rounds_ties_away_from_zero(tmp_path):
    graph = one_layer("Quantize", [info((4,))], [info((4,), "int8", 1.0, 1)])
    assert graph.run(tmp_path, np.float32([0.5, 2.5, -2.5, 999]))[0].tolist() == [2, 4, -2, 127]


def test_pad_takes_the_stored_value(tmp_path):
    infos = [[info((size,), "uint8", 0.1, 100)] for size in (1, 3)]
    graph = one_layer("Pad", *infos, {"padList": [1, 1], "padValue": 7.0})
    assert graph.run(tmp_path, np.uint8([50]))[0].tolist() == [7, 50, 7]


def test_concat_brings_its_inputs_to_one_scale(tmp_path):
    inputs = [info((1,), "uint8", 1.0, 0), info((1,), "uint8", 0.5, 10)]
    descriptor = {"numViews": 2, "numDimensions": 1, "viewOrigins": [{"data": [0]}, {"data": [1]}]}
    graph = one_layer("Concat", inputs, [info((2,), "uint8", 0.25, 1)], descriptor)
    assert graph.run(tmp_path, np.uint8([3]), np.uint8([14]))[0].tolist() == [13, 9]


def test_cast_ignores_scales(tmp_path):
    graph = one_layer("Cast", [info((2,), "uint8", 0.5, 3)], [info((2,), "int8", 4.0, 1)])
    assert graph.run(tmp_path, np.uint8([5, 90]))[0].tolist() == [5, 90]
