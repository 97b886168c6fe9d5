"""Comparing a float network with a quantized version of it."""

from unittest import mock

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from support.commands import report, succeed
from support.networks import normal
from support.pictures import colors

INPUTS = {"x": normal(64, 16, seed=9)}
WEIGHTS = [np.rint(normal(16, 16, seed=seed) * 32).astype(np.int8) for seed in range(3)]
WEIGHT_SCALE, STEP = 1 / 128, 0.04


def floats(activation=L.relu):
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo((64, 16)))
    for index, weights in enumerate(WEIGHTS):
        x = L.fully_connected(x, weights * np.float32(WEIGHT_SCALE), name=f"fc{index}")
        x = activation(x, name=f"act{index}") if index == 0 else x
    network.add_output("y", x)
    return network


def integers(scales=(STEP / 2, STEP, STEP), gains=(1, 1, 1), channel_scales=None):
    """The Relu is gone, since the first result's range starts at 0."""
    network = nw.INetwork()
    x = L.quantize(network.add_input("x", nw.TensorInfo((64, 16))), nw.Quantization(STEP, 0), "int8")
    weights = list(WEIGHTS)
    if channel_scales is not None:
        weights[:2] = np.rint([weights[0] * channel_scales[:, None], weights[1] / channel_scales]).clip(-127, 127)
    for index, (scale, gain) in enumerate(zip(scales, gains, strict=True)):
        quantization = nw.Quantization(WEIGHT_SCALE * gain, 0)
        stored = network.add_constant(nw.ConstTensor(weights[index].astype(np.int8), quantization))
        result = nw.Requantization(nw.Quantization(scale, 0 if index else -128), "int8")
        x = L.fully_connected(x, stored, requantize=result, name=f"fc{index}")
        if index == 0 and channel_scales is not None:
            x.layer.metadata["quantization.channel_scales"] = {"axis": 1, "scales": channel_scales.tolist()}
    network.add_output("y", L.dequantize(x))
    return network


def symptoms(second, **options):
    return {row.tensor: row.symptom for row in nw.compare(floats(), second, INPUTS, **options).rows if row.diverges}


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def test_a_sound_quantization_is_shown_in_steps_and_does_not_diverge():
    comparison = nw.compare(floats(), integers(), INPUTS)
    assert comparison.first_divergence is None
    losses = {row.tensor: row.quantization for row in comparison.rows}
    assert losses["x"].own_steps == pytest.approx(12**-0.5, abs=0.02)
    assert (losses["fc0"].clipped, losses["fc0"].step) == (0, pytest.approx(STEP / 2))
    want, got = (nw.compile(each, ["CpuRef"]).run(INPUTS)["y"] for each in (floats(), integers()))
    assert losses["y"].total_steps == pytest.approx(rms(got - want) / STEP, rel=1e-3)
    assert losses["y"].total == pytest.approx(rms(got - want) / rms(want), rel=1e-3)
    assert str(comparison).split()[:6] == ["own", "steps", "total", "steps", "scale", "clipped"]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"gains": (1, 1.25, 1)}, "has an own error of 25%"),
        ({"scales": (STEP / 2, STEP / 5, STEP)}, "is clipped in"),
        ({"scales": (STEP / 2, STEP * 15, STEP)}, "has too coarse a scale"),
    ],
)
def test_only_the_layer_at_fault_diverges(fault, cause):
    found = symptoms(integers(**fault))
    assert list(found) == ["fc1"]
    assert cause in found["fc1"]
    assert symptoms(integers(**fault), tolerance=0.3) == {}


def test_small_errors_that_add_up_show_at_the_output():
    found = symptoms(integers(gains=(1.12, 1.12, 1.12)))
    assert list(found) == ["y"]
    assert "is an output with a total error of 4" in found["y"]  # 1.12 ** 3 is 1.40


def test_clipping_counts_unless_the_activation_saturates_there():
    row = nw.compare(floats(L.tanh), integers(), INPUTS).first_divergence
    assert (row.tensor, row.quantization.clipped) == ("fc0", pytest.approx(0.5, abs=0.05))


def test_equalized_channels_are_compared_as_scaled():
    equalized = integers(channel_scales=np.resize([0.8, 1.3], 16))
    assert symptoms(equalized) == {}
    equalized.tensor("fc0").layer.metadata.clear()
    assert "fc0" in symptoms(equalized)


@pytest.mark.filterwarnings("ignore::netwright.RoundingWarning")
@pytest.mark.parametrize("suffix", [".nw", ".onnx"])
def test_an_equalized_network_is_compared_layer_by_layer_after_saving(suffix, tmp_path):
    nw.save(integers(channel_scales=np.resize([0.8, 1.3], 16)), path := tmp_path / f"int8{suffix}")
    comparison = nw.compare(floats(), path, INPUTS)
    assert comparison.first_divergence is None
    assert {"x", "fc0", "fc1", "fc2"} <= {row.tensor for row in comparison.rows if row.quantization.step}


def test_the_picture_and_the_command_show_steps(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nw.draw(floats(), "a.svg", color_by=nw.compare(floats(), integers(gains=(1, 1.25, 1)), INPUTS))
    assert [colors("a.svg")[name] for name in ("fc1", "fc2")] == ["diverges", "quantized: 1% to 3%"]
    nw.save(floats(), "float.nw")
    nw.save(integers(), "int8.nw")
    assert "Largest own errors of quantization:" in succeed("compare", "float.nw", "int8.nw")
    first, *_ = report("compare", "float.nw", "int8.nw")["comparison"]["rows"]
    assert first["quantization"]["step"] == pytest.approx(STEP)


@pytest.mark.slow
def test_onnx_runtimes_quantization_does_not_diverge(tmp_path):
    from onnxruntime.quantization import quantize_static

    nw.save(floats(), tmp_path / "float.onnx")
    reader = mock.Mock(spec=["get_next"], get_next=mock.Mock(side_effect=[INPUTS, None]))
    quantize_static(tmp_path / "float.onnx", tmp_path / "int8.onnx", reader)
    comparison = nw.compare(tmp_path / "float.onnx", tmp_path / "int8.onnx", INPUTS)
    assert comparison.first_divergence is None
    assert len(comparison.rows) >= 4
    assert all(0.1 < row.quantization.own_steps < 1 for row in comparison.rows)
