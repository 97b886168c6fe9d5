"""Quantizers give a nearly dead channel a bias near 2**31. Its layer stays one of integers, and no sum wraps around."""

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from support.litert_process import run_file
from support.networks import start

pytestmark = pytest.mark.filterwarnings("ignore:.*rounds 1 quantized layer")
STEP, CHANNELS = 0.05, 16


def with_a_dead_channel(bias, scales, *, depthwise=False, data_type="int8"):
    """The optimized network, images that reach the ends of the first channel's sum, and the results in real numbers."""
    rng, high = np.random.default_rng(0), np.iinfo(data_type).max
    weights = rng.integers(-127, 128, (CHANNELS, 3, 3, CHANNELS), np.int8)
    images = np.stack([np.sign(weights[0], dtype=data_type) * each for each in (high, -high, 0, 1)])
    dense = weights * np.eye(CHANNELS, dtype=np.int8)[:, None, None] if depthwise else weights
    steps = np.int32([bias, *rng.integers(-999, 999, CHANNELS - 1)])
    scales = np.float32([scales[0], *scales[1:] * (CHANNELS - 1)])
    axis = (3 if depthwise else 0) if len(scales) > 1 else None
    network, x = start(*images.shape, data_type=data_type, quantization=nw.Quantization(STEP))
    stored = [
        nw.ConstTensor(dense.sum(0, np.int8, keepdims=True) if depthwise else dense, nw.Quantization(scales, 0, axis)),
        nw.ConstTensor(steps, nw.Quantization(scales * np.float32(STEP), 0, None if axis is None else 0)),
    ]
    convolve = L.depthwise_convolution2d if depthwise else L.convolution2d
    result = convolve(L.dequantize(x), *(L.dequantize(network.add_constant(each)) for each in stored))
    network.add_output("y", L.quantize(result, nw.Quantization(STEP), data_type))
    real = (np.einsum("nhwi,ohwi->no", images, dense, dtype=np.int64) + steps) * scales.astype(float)
    return nw.optimize(network), images, real.clip(-high - 1, high).reshape(-1, 1, 1, CHANNELS)


@pytest.mark.parametrize("depthwise", [False, True])
@pytest.mark.parametrize(
    ("bias", "scales"),
    [
        (2147268988, [1e-9, 1e-3]),
        (2**31 - 1, [4e-8, 1e-3]),
        (-(2**31), [4e-8, 1e-3]),
        (-(2**31), [1e-3, 1e-3]),
        (2**31 - 1, [4e-8]),
        (2**31 - 1, [1e-3]),
    ],
)
def test_a_bias_that_fills_32_bits_stays_in_an_integer_convolution(bias, scales, depthwise, tmp_path):
    network, images, real = with_a_dead_channel(bias, scales, depthwise=depthwise)
    nw.save(network, tmp_path / "m.tflite")
    for each in (network, nw.load(tmp_path / "m.tflite")):
        assert not any(layer.output.info.data_type.is_float for layer in each.layers if layer.computes)
    for result in (
        *(nw.compile(network, [backend]).run({"x": images})["y"] for backend in ("CpuRef", "CpuAcc")),
        *(run_file(tmp_path / "m.tflite", [images], kernels)[0] for kernels in ("AUTO", "BUILTIN_REF")),
    ):
        np.testing.assert_allclose(result, real, atol=0.75)


def test_weights_that_would_lose_too_much_by_halving_stay_in_floats():
    network, images, real = with_a_dead_channel(2**31 - 1, [1e-5, 1e-5], data_type="int16")
    assert network.outputs[0].source().layer.source().info.data_type == "float32"
    np.testing.assert_allclose(nw.compile(network).run({"x": images})["y"], real, atol=0.75)
