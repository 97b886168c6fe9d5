"""Quantizing weights alone."""

import numpy as np
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter

import netwright as nw
from netwright import layers as L


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def traced(build, *shape, data_type="float32"):
    return nw.trace(build, x=nw.TensorInfo(shape, data_type))


def packed(network):
    return [layer for layer in network.layers if layer.type_name == "DequantizePacked"]


def stored_bytes(network):
    return sum(layer.output.info.nbytes for layer in network.layers if layer.type_name == "Constant")


def error(found, wanted):
    return np.linalg.norm(np.float64(found) - wanted) / np.linalg.norm(wanted)


def decoded(weights, bits, **options):
    """What a matrix stands for once it is quantized."""
    network = nw.quantize_weights(
        traced(lambda x: L.fully_connected(x, weights), *[weights.shape[1]] * 2), bits, **options
    )
    assert packed(network)
    return nw.compile(network, ["CpuRef"])(np.eye(weights.shape[1])).T


def test_8_bits_are_the_nearest_steps_of_each_channel():
    weights = normal(20, 70) * np.logspace(-6, 6, 20, dtype=np.float32)[:, None]
    scales = np.abs(weights).max(1, keepdims=True) / 127
    np.testing.assert_allclose(decoded(weights, 8), np.rint(weights / scales) * scales, rtol=1e-6)


@pytest.mark.parametrize("magnitude", [1e-30, 1e-6, 1, 1e7])
def test_4_bits_lose_less_than_scaling_by_the_largest_value(magnitude):
    weights = normal(64, 96) * np.float32(magnitude)
    blocks = np.float64(weights).reshape(-1, 32)
    scales = np.take_along_axis(blocks, np.abs(blocks).argmax(1)[:, None], 1) / -8
    plain = np.rint(blocks / scales).clip(-8, 7) * scales
    assert error(decoded(weights, 4), blocks.reshape(64, 96)) < 0.97 * error(plain, blocks)


@pytest.mark.parametrize(
    ("bits", "block_size", "limit"), [(8, None, 0.01), (8, 16, 0.006), (4, 8, 0.07), (4, 256, 0.11)]
)
def test_zeros_and_short_blocks(bits, block_size, limit):
    weights = normal(30, 77)
    weights[3], weights[5, :32] = 0, 0
    found = decoded(weights, bits, block_size=block_size)
    assert not found[weights == 0].any() and error(found, weights) < limit


BUILDS = {
    "dense": (lambda x: L.fully_connected(x, normal(48, 64), normal(48)), (3, 64)),
    "matmul": (lambda x: x @ normal(64, 48), (2, 3, 64)),
    "transposed": (lambda x: x @ x.network.add_constant(normal(48, 64)).T, (3, 64)),
    "table": (lambda x: L.gather(x.network.add_constant(normal(48, 64)), L.cast(abs(x), "int32")), (5,)),
    "left": (lambda x: normal(48, 64) @ x, (64, 3)),
    "convolution": (lambda x: L.convolution2d(x, normal(8, 3, 3, 40)), (1, 5, 5, 40)),
    "channels first": (lambda x: L.convolution2d(x, normal(8, 40, 3, 3), layout="NCHW"), (1, 40, 5, 5)),
    "depthwise": (lambda x: L.depthwise_convolution2d(x, normal(1, 5, 5, 48)), (1, 6, 6, 48)),
}
MATRICES = "dense", "matmul", "transposed", "table"


@pytest.mark.parametrize(("bits", "limit"), [(8, 0.012), (4, 0.12)])
@pytest.mark.parametrize("kind", BUILDS)
def test_weights_shrink_and_stay_packed(kind, bits, limit, tmp_path):
    build, shape = BUILDS[kind]
    network, x = traced(build, *shape), normal(*shape)
    nw.save(nw.optimize(nw.quantize_weights(network, bits)), tmp_path / "small.nw")
    small = nw.load(tmp_path / "small.nw")
    assert stored_bytes(small) < stored_bytes(network) * (0.3 if bits == 8 or kind == "depthwise" else 0.17)
    assert 0 < error(nw.compile(small, ["CpuRef"])(x), nw.compile(network, ["CpuRef"])(x)) < limit


def run_file(path, x):
    if path.suffix == ".onnx":
        return onnxruntime.InferenceSession(path).run(None, {"x": x})[0]
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


@pytest.mark.parametrize("suffix", [".onnx", ".tflite"])
@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("kind", BUILDS)
def test_files_run_in_their_runtimes(kind, bits, suffix, tmp_path):
    build, shape = BUILDS[kind]
    network, x, path = traced(build, *shape), normal(*shape), tmp_path / f"small{suffix}"
    nw.save(small := nw.quantize_weights(network, bits), path)
    wanted = nw.compile(small, ["CpuRef"])(x)
    assert error(run_file(path, x), wanted) < 1e-5
    is_decoded = (suffix, bits) == (".tflite", 4) and kind != "depthwise"  # its float kernels take no blocks
    assert is_decoded or path.stat().st_size < 0.3 * stored_bytes(network) + 2000
    again = nw.optimize(nw.load(path))
    assert error(nw.compile(again, ["CpuRef"])(x), wanted) < 1e-5
    assert is_decoded or kind not in MATRICES or len(packed(again)) == 1


def test_tied_weights_are_packed_once():
    def build(x):
        rows = x.network.add_constant(normal(40, 64))[x]
        return rows @ normal(40, 64).T.copy() + L.fully_connected(rows, normal(40, 64))

    small = nw.quantize_weights(traced(build, 3, data_type="int64"))
    assert len({layer.source().constant.ctypes.data for layer in packed(small)}) == 1
    assert len(packed(nw.optimize(small))) == 1


def test_bodies_and_their_arguments():
    def build(x):
        outer = x.network.add_constant(normal(32, 64))
        infos = {"x": x.info, "w": outer.info}
        own, given = nw.trace(lambda x, w: x @ normal(64, 32), **infos), nw.trace(lambda x, w: x @ w.T, **infos)
        return L.if_else(x[0, 0] > 0, own, given, [x, outer])

    network = traced(build, 2, 64)
    small = nw.quantize_weights(network)
    (branching,) = (layer for layer in small.layers if layer.bodies)
    assert len(packed(small)) == len(packed(branching.bodies["then_branch"])) == 1
    for x in (normal(2, 64), -normal(2, 64)):
        assert 0 < error(nw.compile(small, ["CpuRef"])(x), nw.compile(network, ["CpuRef"])(x)) < 0.012


def test_16_bit_networks_keep_their_type():
    weights, x = normal(48, 64).astype(np.float16), normal(3, 64).astype(np.float16)
    small = nw.quantize_weights(traced(lambda x: L.fully_connected(x, weights), 3, 64, data_type="float16"))
    found = nw.compile(small, ["CpuRef"])(x)
    assert packed(small) and found.dtype == np.float16 and error(found, np.float64(x) @ weights.T) < 0.012


def test_what_is_left_in_float():
    def build(x):
        also_added = x.network.add_constant(normal(64, 64))
        x = L.fully_connected(x, normal(64, 64) * 2, name="kept") @ also_added + also_added
        x = L.fully_connected(x, x.network.add_constant(normal(64, 64) * 3, name="named"))
        return L.fully_connected(L.fully_connected(x, normal(8, 64)), normal(200, 8))

    network = traced(build, 64, 64)
    assert len(packed(nw.quantize_weights(network))) == 2
    assert not packed(nw.quantize_weights(network, keep_float=["kept", "named"]))


@pytest.mark.parametrize("bad", [np.nan, -np.inf])
def test_weights_that_are_not_finite(bad):
    weights = normal(48, 64)
    weights[47, 63] = bad
    network = traced(lambda x: L.fully_connected(x, x.network.add_constant(weights, name="w")), 1, 64)
    with pytest.raises(nw.NetwrightError, match=r"'w' have NaN or infinite.*keep_float=\['w'\]"):
        nw.quantize_weights(network)
    assert not packed(nw.quantize_weights(network, keep_float="w"))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"bits": 3}, "8 or 4"), ({"block_size": 0}, "multiple of 8"), ({"keep_float": ["nowhere"]}, "nowhere")],
)
def test_bad_arguments(options, message):
    with pytest.raises(nw.NetwrightError, match=message):
        nw.quantize_weights(traced(L.relu, 2), **options)


def test_weights_between_quantized_activations_still_fuse():
    def build(x):
        weights = L.dequantize(x.network.add_constant(nw.ConstTensor.quantized(normal(48, 64), "int8", axis=0)))
        x = L.dequantize(L.quantize(x, nw.Quantization(0.05, 0), "int8"))
        return L.quantize(L.relu(x @ weights.T), nw.Quantization(0.2, 0), "int8")

    optimized = nw.optimize(traced(build, 3, 64))
    (product,) = (layer for layer in optimized.layers if layer.type_name == "FullyConnected")
    assert product.source(1).info.data_type is nw.DataType.INT8 and not packed(optimized)


@pytest.mark.parametrize(("kind", "axis", "point"), [(np.int8, 1, 0), (np.uint8, 1, 128), (np.uint8, None, 7)])
def test_optimize_packs_the_weights_of_a_float_product(kind, axis, point):
    integers, x = np.random.default_rng(0).integers(0, 256, (64, 48)).astype(kind), normal(3, 64)
    scales = np.float32(0.5) if axis is None else np.linspace(0.1, 2, 48, dtype=np.float32)
    weights = nw.ConstTensor(integers, nw.Quantization(scales, point, axis))
    optimized = nw.optimize(traced(lambda x: x @ L.dequantize(x.network.add_constant(weights)), 3, 64))
    wanted = x @ ((np.float64(integers) - point) * scales)
    assert packed(optimized) and error(nw.compile(optimized, ["CpuRef"])(x), wanted) < 1e-5
