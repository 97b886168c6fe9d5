"""Integer products are right in ONNX Runtime at its default settings, where int8 weights would saturate on x86."""

import numpy as np
import onnx
import pytest

import netwright as nw
from netwright import layers as L
from netwright.strategies.rules import fold_constants
from support.networks import start
from support.onnx_runtime import on_reference, saved, session

Q = nw.Quantization
RESULT = nw.Requantization(Q(8.0, 0))
SIZE = 16


def weights(*shape, scales=0.25):
    return nw.ConstTensor(np.full(shape, 127, np.int8), Q(scales, 0, axis=None if np.isscalar(scales) else 0))


def again(x):
    """The same values as the result of another quantized layer."""
    return L.quantize(L.dequantize(x), x.info.quantization, x.info.data_type)


PRODUCTS = {
    "convolution": lambda x: L.convolution2d(x, weights(4, 1, 1, SIZE), requantize=RESULT),
    "per_channel": lambda x: L.convolution2d(x, weights(4, 1, 1, SIZE, scales=[0.25] * 4), requantize=RESULT),
    "fully_connected": lambda x: L.fully_connected(x, weights(4, SIZE), requantize=RESULT),
    "with_bias": lambda x: L.fully_connected(
        x, weights(4, SIZE), nw.ConstTensor(np.zeros(4, np.int32), Q(0.25 / 255, 0)), requantize=RESULT
    ),
    "explicit": lambda x: L.quantize(
        L.dequantize(x) @ L.dequantize(x.network.add_constant(weights(SIZE, 4))), Q(8.0, 0), x.info.data_type
    ),
}


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize(("data_type", "top", "zero"), [("int8", 127, -128), ("uint8", 255, 0)])
@pytest.mark.parametrize("name", PRODUCTS)
def test_the_largest_products_do_not_saturate(name, data_type, top, zero, opset, tmp_path):
    network, x = start(1, 2, 2, SIZE, data_type=data_type, quantization=Q(1 / 255, zero))
    network.add_output("y", PRODUCTS[name](again(x)))
    network.metadata["onnx.opset_import"] = {"": opset}
    saved(network, path := tmp_path / "m.onnx")
    feeds = {"x": np.full((1, 2, 2, SIZE), top, data_type)}
    for (y,) in (session(path).run(None, feeds), on_reference(nw.optimize(nw.load(path)), feeds)):
        np.testing.assert_allclose(y, np.full((1, 2, 2, 4), SIZE * 127 * 0.25 / 8), atol=0.5)


@pytest.mark.parametrize("is_constant", [True, False])
@pytest.mark.parametrize("left", [np.uint8(255), np.int8(127), np.int8(-128)])
def test_plain_integer_products(left, is_constant, tmp_path):
    network, x = start(3, SIZE, data_type=left.dtype.name)
    right = np.full((SIZE, 5), -127, np.int8)
    feeds = {"x": np.full((3, SIZE), left)} | ({} if is_constant else {"w": right})
    w = network.add_constant(right) if is_constant else network.add_input("w", nw.TensorInfo(right.shape, "int8"))
    network.add_output("y", L.integer_matmul(x, w))
    saved(network, path := tmp_path / "m.onnx")
    np.testing.assert_array_equal(session(path).run(None, feeds)[0], np.full((3, 5), int(left) * -127 * SIZE))


@pytest.mark.parametrize(
    ("largest", "options", "stored"), [(127, {}, "uint8"), (127, {"signed_weights": True}, "int8"), (64, {}, "int8")]
)
def test_weights_stay_signed_on_request_or_if_they_are_small(largest, options, stored, tmp_path):
    network, x = start(1, SIZE, data_type="int8", quantization=Q(0.1, 0))
    w = network.add_constant(nw.ConstTensor(np.full((4, SIZE), largest, np.int8), Q(0.1, 0)), "w")
    network.add_output("y", L.fully_connected(x, w, requantize=RESULT))
    saved(network, path := tmp_path / "m.onnx", **options)
    (found,) = (each for each in onnx.load(path).graph.initializer if len(each.dims) == 2)
    assert onnx.numpy_helper.to_array(found).dtype == stored


@pytest.mark.parametrize(("first", "second"), [(1.0, 1 / 32), (1 / 32, 1.0)])
def test_two_quantizations_in_a_row_stay_two(first, second, tmp_path):
    network, x = start(64)
    values = expected = np.linspace(-3, 3, 64, dtype=np.float32)
    for scale in (first, second):
        x = L.dequantize(L.quantize(x, Q(scale, 0), "int8", rounding="half_even"))
        expected = np.round(expected / scale) * scale
    network.add_output("y", x)
    saved(network, path := tmp_path / "m.onnx")
    for (y,) in (session(path).run(None, {"x": values}), on_reference(nw.load(path), {"x": values})):
        np.testing.assert_array_equal(y, expected)


def test_an_integer_reciprocal_is_rounded_before_it_multiplies(tmp_path):
    network, x = start(3, data_type="int64")
    network.add_output("y", L.divide(1, x) * (x + 10))
    saved(network, path := tmp_path / "m.onnx")
    assert session(path).run(None, {"x": np.array([1, 2, -1])})[0].tolist() == [11, 0, -9]


@pytest.mark.parametrize(
    ("kernel", "bias"),
    [
        (np.float32([1, 0.001]), 0),
        (nw.ConstTensor(np.int8([50, 50]), Q(2.0**-30, 0)), 3),
    ],
)
def test_a_float_layer_between_quantized_tensors_keeps_its_parameters(kernel, bias, tmp_path):
    network, x = start(1, 2, 1, 1, data_type="uint8", quantization=Q(1.0, 0))
    stored = network.add_constant(kernel)
    real = L.dequantize(stored) if stored.info.quantization else stored
    sums = L.convolution2d(L.dequantize(x), L.reshape(real, (1, 2, 1, 1)), np.float32([bias]), layout="NCHW")
    network.add_output("y", L.quantize(sums, Q(0.05, 0), "uint8"))
    saved(nw.optimize(network, [fold_constants]), path := tmp_path / "m.onnx")
    (y,) = session(path).run(None, {"x": np.uint8([0, 200]).reshape(1, 2, 1, 1)})
    assert y.item() == round((bias or 0.2) / 0.05)
