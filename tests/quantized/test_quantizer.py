"""`nw.quantize`: its results in the runtimes that they are for, and what it does with each kind of network."""

import numpy as np
import onnxruntime
import pytest

import netwright as nw
from netwright import layers as L
from netwright.strategies.quantization.statistics import TensorStatistics
from support.litert_process import run_file
from support.networks import normal

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
IMAGE = nw.TensorInfo((1, 8, 8, 4))
IMAGES, NEW_IMAGE = normal(24, 1, 8, 8, 4, seed=1), normal(1, 8, 8, 4, seed=2)


def conv(x, channels, size=1, seed=0, **options):
    depth = x.shape[-1]
    weights = normal(channels, size, size, depth, seed=seed) / (size * depth**0.5)
    return L.convolution2d(x, weights, normal(channels, seed=seed + 1) / 4, padding="same", **options)


def residual(x):
    y = L.relu(conv(x, 8, 3))
    y = L.relu(y + conv(L.relu(conv(y, 8, 3, seed=2)), 8, seed=4))
    return L.fully_connected(y.mean(axis=(1, 2)), normal(5, 8, seed=6) / 3, name="scores")


def excited(x):
    wide = L.hard_swish(conv(x, 16))
    wide = L.swish(L.depthwise_convolution2d(wide, normal(1, 3, 3, 16, seed=2) / 3, padding="same"))
    return x + conv(wide * L.sigmoid(conv(wide.mean(axis=(1, 2), keepdims=True), 16, seed=3)), 4, seed=5)


def branches(x):
    left, right = L.max_pooling2d(L.relu(conv(x, 6, 3)), 2), L.average_pooling2d(conv(x, 2, seed=2), 2)
    return L.tanh(conv(L.concat([left, right], -1), 4, seed=4) / 2)


def upsampled(x):
    small = L.bounded_relu(conv(x, 8, 3, strides=2), 0, 6)
    return L.transpose_convolution2d(small, normal(3, 2, 2, 8, seed=2) / 3, strides=2)


def attended(x):
    rows = x.reshape(1, 16, 16)
    keys = L.fully_connected(rows, normal(16, 16) / 8)
    return L.softmax(keys @ rows.mT / 2) @ L.fully_connected(rows, normal(16, 16, seed=1) / 4)


def products(x):
    rows = x.reshape(1, 16, 16) / 3
    return L.softmax(L.relu(rows @ normal(16, 16) + 1) @ rows.mT / 4)


def gates(x):
    wide = L.batch_normalization(L.swish(conv(x, 8)), normal(8), np.full(8, 2.0), normal(8, seed=1), np.full(8, -1.0))
    return L.hard_sigmoid(wide * 3) * L.hard_sigmoid(wide / 9, 0.2, 0.4)


MODELS = [residual, excited, branches, upsampled, products, gates]


def run(network, x):
    return nw.compile(network, ["CpuRef"])(x)


def error(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def stored(x, info):
    return np.clip(np.round(x / info.quantization.scale) + info.quantization.zero_point, -128, 127).astype(np.int8)


def in_onnx_runtime(path, x):
    return onnxruntime.InferenceSession(path).run(None, {"x": x})[0]


def weighted(network):
    return [layer for layer in network.layers if layer.descriptor.weighted_sum]


@pytest.mark.slow_except_every(5)
@pytest.mark.parametrize("model", [*MODELS, attended])
def test_the_default_suits_onnx_runtime_and_litert(model, tmp_path):
    network = nw.trace(model, x=IMAGE)
    nw.save(network, tmp_path / "float.onnx")
    quantized, want = nw.quantize(network, IMAGES), in_onnx_runtime(tmp_path / "float.onnx", NEW_IMAGE)
    assert {layer.source().info.data_type for layer in weighted(quantized)} == {nw.DataType.INT8}
    assert (quantized.input_infos, quantized.output_infos) == (network.input_infos, network.output_infos)
    nw.save(quantized, tmp_path / "int8.onnx")
    with pytest.warns(nw.RoundingWarning, match="TFLite rounds"):
        nw.save(quantized, tmp_path / "int8.tflite")
    assert error(in_onnx_runtime(tmp_path / "int8.onnx", NEW_IMAGE), want) < 0.06
    assert error(run_file(tmp_path / "int8.tflite", [NEW_IMAGE])[0], want) < 0.06


@pytest.mark.slow_except_every(5)
@pytest.mark.parametrize("model", MODELS)
def test_the_integers_for_tflite_are_those_of_litert_s_reference_kernels(model, tmp_path):
    quantized = nw.quantize(nw.trace(model, x=IMAGE), IMAGES, target="tflite", integer_io=True)
    assert not any(slot.info.data_type.is_float for layer in quantized.layers for slot in layer.outputs)
    nw.save(quantized, tmp_path / "m.tflite")
    x = stored(NEW_IMAGE, quantized.input_infos["x"])
    want = run_file(tmp_path / "m.tflite", [x], "BUILTIN_REF")[0]
    np.testing.assert_array_equal(run(quantized, x), want)
    np.testing.assert_array_equal(nw.compile(quantized)(x), want)


def test_tflite_s_constraints_hold():
    def model(x):
        pooled = L.average_pooling2d(conv(x, 4), 2)
        return L.softmax(L.concat([pooled, L.max_pooling2d(conv(x, 4, seed=2) * 2, 2)], -1))

    quantized = nw.quantize(nw.trace(model, x=IMAGE), IMAGES, target="tflite", integer_io=True)
    assert quantized.outputs[0].source().info.quantization == nw.Quantization(1 / 256, -128)
    keepers = [layer for layer in quantized.layers if layer.type_name in ("Pooling2d", "Concat")]
    assert len(keepers) == 3
    for layer in keepers:
        assert {source.info.quantization for source in layer.sources} == {layer.output.info.quantization}
    for layer in weighted(quantized):
        input, weights, bias = (source.info.quantization for source in layer.sources)
        assert not any(weights.zero_points) and layer.source(1).const_tensor.array.min() >= -127
        np.testing.assert_allclose(bias.scales, input.scale * np.array(weights.scales), rtol=1e-6)


def test_the_float_network_is_left_as_it_was_and_the_result_is_repeatable(tmp_path):
    network = nw.trace(excited, x=IMAGE)
    nw.save(network, tmp_path / "before.nw")
    for name in "ab":
        nw.save(nw.quantize(network, iter(IMAGES)), tmp_path / f"{name}.nw")
    nw.save(network, tmp_path / "after.nw")
    assert (tmp_path / "before.nw").read_bytes() == (tmp_path / "after.nw").read_bytes()
    assert (tmp_path / "a.nw").read_bytes() == (tmp_path / "b.nw").read_bytes()


def test_a_dead_channel_keeps_its_bias():
    weights, bias = normal(3, 16), np.float32([0.5, 3, -2])
    weights[1], weights[2] = 1e-12, 0
    samples = normal(50, 1, 16, seed=1)
    quantized = nw.quantize(nw.trace(lambda x: L.fully_connected(x, weights, bias), x=nw.TensorInfo((1, 16))), samples)
    np.testing.assert_allclose(run(quantized, samples[0])[0, 1:], [3, -2], atol=0.1)


@pytest.mark.parametrize("activation", [L.relu, L.swish, L.hard_swish])
def test_a_quiet_channel_survives_beside_a_loud_one(activation):
    """With one scale for both, the quiet channels would have a few steps each."""
    sizes = np.float32([30] + [1] * 15)
    first, second = normal(16, 16) / 4 * sizes[:, None], normal(8, 16, seed=1) / sizes
    network = nw.trace(
        lambda x: L.fully_connected(activation(L.fully_connected(x, first)), second), x=nw.TensorInfo((32, 16))
    )
    x = normal(32, 16, seed=3)
    assert error(run(nw.quantize(network, normal(30, 32, 16, seed=2)), x), run(network, x)) < 0.05


def test_a_range_ends_where_the_next_activation_saturates():
    network = nw.trace(lambda x: L.sigmoid(L.fully_connected(x, normal(8, 16) * 20)), x=nw.TensorInfo((32, 16)))
    (dense,) = weighted(nw.quantize(network, normal(20, 32, 16, seed=1)))
    assert dense.output.info.quantization.scale * 255 < 20  # the values reach ±300, and sigmoid(10) is 0.99995


def test_one_wild_sample_does_not_set_the_scales():
    samples = normal(100, 32, 16, seed=1)
    samples[40] *= 100
    network = nw.trace(lambda x: L.tanh(x @ normal(16, 16) / 4), x=nw.TensorInfo((32, 16)))
    (dense,) = weighted(nw.quantize(network, samples))
    assert dense.source().info.quantization.scale * 255 < np.ptp(samples) / 4


def test_rounding_errors_cancel_on_correlated_inputs():
    mixing, weights = normal(4, 64), normal(32, 64, seed=1)
    samples = normal(40, 16, 4, seed=2) @ mixing
    (dense,) = weighted(nw.quantize(nw.trace(lambda x: x @ weights.T, x=nw.TensorInfo((16, 64))), samples))
    steps = np.abs(weights).max(1, keepdims=True) / 127
    ours, nearest = dense.source(1).const_tensor.dequantized(), np.round(weights / steps) * steps
    assert np.linalg.norm((ours - weights) @ mixing.T) < np.linalg.norm((nearest - weights) @ mixing.T) / 2


def test_the_bias_makes_up_for_a_shift_of_the_mean():
    """All inputs but one are too small for a step, so rounding loses their whole sum."""
    samples = np.full((20, 32, 64), 0.003, np.float32)
    samples[..., 0] = np.random.default_rng(0).uniform(0, 2, (20, 32))
    network = nw.trace(lambda x: L.fully_connected(x, np.ones((1, 64))), x=nw.TensorInfo((32, 64)))
    assert abs(np.mean(run(nw.quantize(network, samples), samples[0]) - samples[0].sum(1, keepdims=True))) < 0.01


def test_named_sizes_stay_and_samples_may_differ_in_shape():
    network = nw.trace(residual, x=nw.TensorInfo(("batch", "height", "width", 4)))
    quantized = nw.quantize(network, (normal(1 + n % 2, 5 + n % 4, 8, 4, seed=n) for n in range(16)))
    x = normal(3, 7, 9, 4, seed=20)
    assert quantized.input_infos == network.input_infos
    assert error(run(quantized, x), run(network, x)) < 0.06


def test_integers_masks_and_layers_with_no_integer_form_stay_as_they_are():
    table, first, second = normal(10, 16), normal(16, 16, seed=1) / 4, normal(4, 16, seed=2) / 4

    def model(ids, mask):
        hidden = L.fully_connected(L.gather(table, ids), first)
        hidden = L.softmax(np.where(mask, hidden, -np.inf)) + np.sin(hidden)
        return {"scores": L.fully_connected(hidden, second), "next": ids + 1}

    network = nw.trace(model, ids=nw.TensorInfo((6,), "int32"), mask=nw.TensorInfo((16,), "bool"))
    samples = [{"ids": (np.arange(6) * n) % 10, "mask": np.arange(16) < 4 + n} for n in range(12)]
    quantized = nw.quantize(network, samples)
    want, got = (nw.compile(each, ["CpuRef"]).run(samples[3]) for each in (network, quantized))
    assert all(layer.output.info.quantization for layer in weighted(quantized))
    assert error(got["scores"], want["scores"]) < 0.05
    assert got["next"].tolist() == [1, 4, 7, 10, 3, 6]


def test_state_and_bodies_go_on_working():
    weights, network = normal(8, 8) / 3, nw.INetwork()
    x, total = (
        network.add_input("x", nw.TensorInfo((1, 8))),
        L.read_state(network.add_constant(np.zeros((1, 8), "f")), "total"),
    )
    L.write_state(total, new := total / 2 + L.fully_connected(x, weights))
    network.add_output("y", L.if_else(x[0, 0] > 0, lambda v: v @ weights, lambda v: -v, [new])[0])
    samples = normal(40, 1, 8, seed=1)
    exact, rounded = (nw.compile(each, ["CpuRef"]) for each in (network, nw.quantize(network, samples)))
    assert error(np.array([rounded(x) for x in samples]), np.array([exact(x) for x in samples])) < 0.05


def test_a_subclass_chooses_precisions_and_ranges(tmp_path):
    class Mine(nw.Quantizer):
        def precision(self, layer):
            return "float32" if layer.name == "scores" else super().precision(layer)

        def choose_range(self, tensor, statistics):
            return (-4, 4) if tensor.name == "x" else super().choose_range(tensor, statistics)

    quantized = nw.trace(residual, x=IMAGE).execute_strategy(Mine(IMAGES))
    assert quantized.layer("scores").output.info.data_type is nw.DataType.FLOAT32
    assert weighted(quantized)[0].source().info.quantization.scale == pytest.approx(8 / 255)


@pytest.mark.slow
@pytest.mark.parametrize("model", [residual, excited, branches])
def test_16_bits_are_closer_in_litert(model, tmp_path):
    class Wide(nw.Quantizer):
        def precision(self, layer):
            return nw.DataType.INT16

    network = nw.trace(model, x=IMAGE)
    nw.save(network.execute_strategy(Wide(IMAGES, target="tflite")), tmp_path / "m.tflite")
    assert error(run_file(tmp_path / "m.tflite", [NEW_IMAGE], "BUILTIN_REF")[0], run(network, NEW_IMAGE)) < 0.01


def test_a_folder_of_arrays_calibrates_with_progress(tmp_path):
    (tmp_path / "more").mkdir()
    np.save(tmp_path / "a.npy", IMAGES[0])
    np.savez(tmp_path / "more" / "b.npz", x=IMAGES[1])
    network, steps = nw.trace(residual, x=IMAGE), []
    from_folder = nw.quantize(network, tmp_path, progress=lambda *step: steps.append(step))
    np.testing.assert_array_equal(run(from_folder, IMAGES[0]), run(nw.quantize(network, IMAGES[:2]), IMAGES[0]))
    assert ("reading", 2, None) in steps and ("calibrating", 2, 2) in steps


def test_a_generator_may_reuse_its_buffer():
    def refilled():
        buffer = np.empty_like(IMAGES[0])
        for buffer[...] in IMAGES:
            yield {"x": buffer}

    network = nw.trace(residual, x=IMAGE)
    want, got = (run(nw.quantize(network, each), NEW_IMAGE) for each in (IMAGES, refilled()))
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize(
    ("calibration", "options", "message"),
    [
        ([], {}, "the calibration data is empty"),
        (None, {}, "`quantize_weights` needs none"),
        ({"x": IMAGES[0]}, {}, "is one dict"),
        ([IMAGES[0], IMAGES[0] * np.nan], {}, "sample 1: the input 'x' has NaN"),
        ([IMAGES[0], IMAGES[0] * np.inf], {}, "sample 1: the input 'x' has infinite|NaN or infinity"),
        ([IMAGES[0, 0]], {}, r"sample 0: .*'x'.*8, 8, 4"),
        ([{"y": IMAGES[0]}], {}, "sample 0: .*'y'"),
        ("no such folder", {}, "no such folder is no folder"),
        (IMAGES, {"target": "tflit"}, "tflite"),
        (IMAGES, {"keep_float": ["score"]}, "scores"),
        (IMAGES, {"min_agreement": 98}, "give 0 to 1"),
        (IMAGES, {"max_drop": 0.1}, "go together"),
    ],
)
def test_bad_arguments_are_refused(calibration, options, message):
    with pytest.raises(nw.NetwrightError, match=message):
        nw.quantize(nw.trace(residual, x=IMAGE), calibration, **options)


def test_a_network_that_is_quantized_already_is_refused():
    with pytest.raises(nw.NetwrightError, match="no layer can be quantized"):
        nw.quantize(nw.quantize(nw.trace(residual, x=IMAGE), IMAGES), IMAGES)


def test_an_input_is_not_rounded_for_layers_that_gain_nothing():
    network = nw.trace(lambda x: {"sum": x @ normal(16, 4), "first": x[:, 0] * 2}, x=nw.TensorInfo((3, 16)))
    samples = normal(10, 3, 16)
    results = nw.compile(nw.quantize(network, samples), ["CpuRef"]).run({"x": samples[0]})
    np.testing.assert_array_equal(results["first"], samples[0, :, 0] * 2)


def test_a_correction_that_does_harm_is_undone(monkeypatch):
    network, sample = nw.trace(residual, x=IMAGE), IMAGES[0]
    monkeypatch.setattr(TensorStatistics, "means", property(lambda self: np.full(len(self.lows), 3.0)))
    assert error(run(nw.quantize(network, IMAGES), sample), run(network, sample)) < 0.06


def test_small_probabilities_at_a_float_output_are_not_rounded_to_zero():
    network = nw.trace(lambda x: L.softmax(x @ normal(16, 500) / 8), x=nw.TensorInfo((1, 16)))
    samples = normal(20, 1, 16)
    np.testing.assert_allclose(run(nw.quantize(network, samples), samples[0]), run(network, samples[0]), rtol=0.05)
