"""The accuracy budget of `nw.quantize`, and the report that ranks the layers."""

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from support.litert_process import run_file
from support.networks import normal
from support.pictures import boxes

SAMPLES, NEW = normal(40, 32, 16, seed=1), normal(32, 16, seed=2)
MATRICES = [np.linalg.qr(normal(16, 16, seed=seed))[0] for seed in range(3, 7)]


def fragile():
    """Four rotations. The second adds a large number that the third takes away, so its result has few steps left."""

    def model(x):
        x = L.fully_connected(x, MATRICES[0], name="first")
        x = L.fully_connected(np.abs(x), MATRICES[1], np.full(16, 200.0), name="offset")
        x = L.fully_connected(np.sin(x) * 3, MATRICES[2], name="third")
        return L.fully_connected(np.abs(x), MATRICES[3], name="last")

    return nw.trace(model, x=nw.TensorInfo((32, 16)))


def exact(x):
    return np.abs(np.sin(np.abs(x @ MATRICES[0].T) @ MATRICES[1].T + 200) * 3 @ MATRICES[2].T) @ MATRICES[3].T


def precisions(network):
    return {each.name: str(each.output.info.data_type) for each in network.layers if each.descriptor.weighted_sum}


def agreement(model):
    batches = normal(20, 32, 16, seed=9)
    return np.mean([model(x).argmax(1) == exact(x).argmax(1) for x in batches])


def test_the_report_and_its_picture_blame_the_fragile_layer(tmp_path):
    quantizer = nw.Quantizer(SAMPLES)
    quantized = fragile().execute_strategy(quantizer)
    report, model = quantizer.report(), nw.compile(quantized, ["CpuRef"])
    assert report.rows[0].name == "offset" and report.rows[0].error > 4 * report.errors["last"]
    errors = np.array([model(x) - exact(x) for x in SAMPLES])
    assert report.output_error == pytest.approx(np.linalg.norm(errors) / np.linalg.norm(exact(SAMPLES)), rel=1e-3)
    assert "offset" in repr(report).splitlines()[4]
    nw.draw(quantized, tmp_path / "errors.svg", color_by=report)
    assert f"error {report.rows[0].error:.3g}" in boxes(tmp_path / "errors.svg")["offset"][0]


def test_only_the_fragile_layer_stays_in_float():
    quantized = nw.quantize(fragile(), SAMPLES, min_agreement=0.9)
    assert precisions(quantized) == {"first": "int8", "offset": "float32", "third": "int8", "last": "int8"}
    assert agreement(nw.compile(quantized, ["CpuRef"])) >= 0.9


def test_it_gets_16_bits_where_the_target_has_them(tmp_path):
    quantized = nw.quantize(fragile(), SAMPLES, min_agreement=0.9, target="tflite")
    assert precisions(quantized) == {"first": "int8", "offset": "int16", "third": "int8", "last": "int8"}
    nw.save(quantized, tmp_path / "m.tflite")
    assert agreement(lambda x: run_file(tmp_path / "m.tflite", [x])[0]) >= 0.9


def test_a_budget_that_is_met_widens_nothing():
    assert set(precisions(nw.quantize(fragile(), SAMPLES, min_agreement=0.3)).values()) == {"int8"}


def test_a_metric_of_the_user_s_own():
    def score(model):
        return -np.abs(model(NEW) - exact(NEW)).mean()

    quantized = nw.quantize(fragile(), SAMPLES, metric=score, max_drop=0.08)
    assert precisions(quantized)["offset"] == "float32" and precisions(quantized)["last"] == "int8"
    assert score(nw.compile(quantized)) >= -0.08


def test_the_samples_that_judge_are_not_fitted_to():
    """Every fourth sample is far outside the range of the others, so only a judge of unseen data finds fault."""
    samples = SAMPLES.copy()
    samples[3::4] *= 30
    network = nw.trace(lambda x: L.fully_connected(x, MATRICES[0]), x=nw.TensorInfo((32, 16)))
    with pytest.raises(nw.NetwrightError, match=r"cannot be met.*an agreement of .*80.0% is asked for"):
        nw.quantize(network, samples, min_agreement=0.8)


def test_a_budget_that_cannot_be_met_says_so():
    with pytest.raises(nw.NetwrightError, match=r"cannot be met.*a metric of"):
        nw.quantize(fragile(), SAMPLES, metric=lambda model: -np.abs(model(NEW) - exact(NEW)).max(), max_drop=0)


def test_agreement_needs_classes():
    network = nw.trace(lambda x: L.fully_connected(x, MATRICES[0]).sum(), x=nw.TensorInfo((32, 16)))
    with pytest.raises(nw.NetwrightError, match="give `metric` and `max_drop`"):
        nw.quantize(network, SAMPLES, min_agreement=0.9)


def test_a_ruined_result_is_never_silent():
    network = nw.trace(lambda x: np.sin(L.fully_connected(x, MATRICES[0] * 300)), x=nw.TensorInfo((32, 16)))
    with pytest.warns(UserWarning, match="in int8 the outputs are off by"):
        nw.quantize(network, SAMPLES)
