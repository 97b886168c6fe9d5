import numpy as np
import pytest

import netwright as nw
from netwright import layers as L

HALVES = nw.Quantization(0.5)


@pytest.mark.parametrize(
    ("data_type", "build", "message"),
    [
        ("int8", lambda x: L.quantize(x, HALVES), "floating-point or quantized"),
        ("float32", lambda x: L.quantize(x, 0.5), "must be a Quantization"),
        ("float32", lambda x: L.quantize(x, HALVES, "float16"), "only integer types"),
        ("float32", lambda x: L.quantize(x, nw.Quantization([1, 2], axis=1)), "size 3, but 2 scales"),
        ("int8", L.dequantize, "floating-point or quantized"),
        ("float16", lambda x: L.dequantize(x, "int8"), "must be floating-point"),
        ("float32", lambda x: L.reinterpret(x, HALVES), "must hold integers"),
        ("float32", lambda x: L.fake_quantize(x, 1, 1), "must be below"),
        ("float32", lambda x: L.fake_quantize(x, bits=1), "from 2 to 16"),
        ("int32", L.dynamic_quantize, "must be floating-point"),
        ("int32", lambda x: L.integer_matmul(x, x), "int8 or uint8"),
        ("int8", lambda x: L.integer_matmul(x, x), "as many columns"),
        ("int8", lambda x: L.integer_matmul(x, np.ones((3, 1), np.int8), np.uint8(1)), "have its type"),
        ("float32", lambda x: L.integer_convolution2d(x, x), "plain int8 or uint8"),
        ("int8", lambda x: L.integer_convolution2d(x, x, np.int8([1, 2])), "zero point of 'input'"),
        ("uint8", lambda x: L.dequantize_packed(x, "q4_0", 31), "multiple of 32"),
        ("uint8", lambda x: L.dequantize_packed(x, "q4_0", 32), "18 bytes for 32 values"),
    ],
)
def test_refusals(data_type, build, message):
    with pytest.raises(nw.NetwrightError, match=message):
        build(nw.INetwork().add_input("x", nw.TensorInfo((2, 3), data_type)))


def test_a_huge_multiplier_saturates():
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo((3,), "int16", nw.Quantization(1e6)))
    network.add_output("y", L.quantize(x, nw.Quantization(1e-6), rounding="fixed_point"))
    result = nw.compile(network, backends=["CpuRef"]).run({"x": np.array([-30000, 0, 1], np.int16)})
    assert result["y"].tolist() == [-32768, 0, 32767]


@pytest.mark.parametrize(
    ("integers", "scales", "options", "cause"),
    [
        ([[8, 0]], [1], {"bits": 4}, "int4 holds -8 to 7"),
        ([[1, 0]], [1], {"bits": 3}, "2, 4 or 8 bits"),
        ([[0.5, 0]], [1], {}, "must hold integers"),
        ([[1, 2, 3]], [[1, 2]], {}, "give `block_shape`"),
        ([[1, 2, 3]], [[1, 2]], {"block_shape": (1, 3)}, "one for each block"),
        ([[1, 2]], [[1, 2]], {"zero_points": [[1, 2, 3]]}, "one for each block"),
    ],
)
def test_packed_weights_that_do_not_fit(integers, scales, options, cause):
    network = nw.INetwork()
    with pytest.raises(nw.NetwrightError, match=cause):
        L.packed_weights(network, integers, scales, **options)
    assert not network.layers
