import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.backends.reference import RefWorkloadFactory
from netwright.core import BackendId, IWorkload
from netwright.core.runtime.backend import _backends
from netwright.strategies import rules
from support.networks import normal

X = normal(2, 4, seed=1)
WEIGHTS = [normal(4, 4, seed=seed) for seed in range(3)]


def dense(weights=WEIGHTS, shape=("batch", 4)):
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo(shape))
    for index, each in enumerate(weights):
        x = L.relu(L.fully_connected(x, each, name=f"fc{index}"), name=f"relu{index}")
    network.add_output("y", x)
    return network


def single(build, info=None):
    network = nw.INetwork()
    network.add_output("y", build(network.add_input("x", info or nw.TensorInfo((4,)))))
    return network


def resnet(changed=None):
    """Every size is 8, so a shape does not give the layout away."""
    network = nw.INetwork()

    def conv(x, number):
        weights = normal(8, 8, 3, 3, seed=number) / 8 * (1.01 if number == changed else 1)
        x = L.convolution2d(x, weights, padding=1, layout="NCHW", name=f"conv{number}")
        mean, beta = normal(2, 8, seed=number)
        return L.batch_normalization(x, mean, 1 + mean**2, beta, 1 + beta**2 / 9, layout="NCHW", name=f"norm{number}")

    x = network.add_input("x", nw.TensorInfo((1, 8, 8, 8)))
    for block in range(3):
        inner = L.relu(conv(x, 2 * block), name=f"inner{block}")
        x = L.relu(L.add(conv(inner, 2 * block + 1), x, name=f"sum{block}"), name=f"block{block}")
    network.add_output("y", x)
    return network


def debugged(model, inputs):
    calls = []
    model.run(inputs, debug=lambda *call: calls.append(call))
    assert len(dict(calls)) == len(calls)
    return dict(calls)


def diverging(comparison):
    return [row.tensor for row in comparison.rows if row.diverges]


def test_debug_reports_what_runs_and_keep_brings_back_the_rest():
    tensors = debugged(nw.compile(dense()), {"x": X})
    assert list(tensors) == ["x", "relu0", "relu1", "relu2", "y"]
    np.testing.assert_allclose(tensors["relu0"], np.maximum(X @ WEIGHTS[0].T, 0), atol=1e-5)
    network = dense()
    model = nw.compile(network, keep=["fc0", "y"])
    np.testing.assert_allclose(debugged(model, {"x": X})["fc0"], X @ WEIGHTS[0].T, atol=1e-5)
    assert (model.output_names, list(network.output_infos)) == (["y", "fc0"], ["y"])
    with pytest.raises(nw.NotFoundError, match="no tensor 'fc9'"):
        nw.compile(network, keep=["fc9"])


def test_debug_restores_the_users_layout():
    inputs = {"x": normal(1, 8, 8, 8)}
    expected = debugged(nw.compile(resnet(), ["CpuRef"], optimize=False), inputs)
    found = debugged(nw.compile(resnet()), inputs)
    assert {"inner0", "block0", "inner2", "block2"} <= found.keys()
    for name, array in found.items():
        np.testing.assert_allclose(array, expected[name], atol=1e-4)


def test_a_callback_can_neither_spoil_a_run_nor_lose_its_exception():
    model = nw.compile(dense())
    spoiled = model.run({"x": X}, debug=lambda name, array: array.fill(7))
    with pytest.raises(ZeroDivisionError):
        model.run({"x": X}, debug=lambda name, array: 1 / 0)
    np.testing.assert_array_equal(spoiled["y"], model.run({"x": X})["y"])


def test_a_changed_weight_is_its_layers_own_error_and_inherited_after_it():
    changed = [WEIGHTS[0], WEIGHTS[1] + 0.25, WEIGHTS[2]]
    comparison = nw.compare(dense(), dense(changed), {"x": X})
    rows = {row.tensor: row for row in comparison.rows}
    assert diverging(comparison) == ["fc1"]
    assert rows["fc1"].own_error == pytest.approx(np.maximum(X @ WEIGHTS[0].T, 0).sum(1).max() / 4, rel=1e-4)
    assert rows["fc1"].inherited_error == rows["fc2"].own_error == 0 < rows["fc2"].inherited_error
    assert "First divergence: 'fc1'" in str(comparison)


def test_a_faulty_backend_is_found_wherever_it_errs(monkeypatch):
    class OffByAHalf(IWorkload):
        def __init__(self, inner, output):
            self.inner, self.output = inner, output

        def execute(self):
            self.inner.execute()
            self.output.write(self.output.read() + 0.5)

    class Faulty(RefWorkloadFactory):
        backend_id = BackendId("Faulty")

        def create_workload(self, data):
            workload = super().create_workload(data)
            is_wrong = isinstance(data.parameters, L.ActivationDescriptor)
            return OffByAHalf(workload, data.outputs[0]) if is_wrong else workload

    monkeypatch.setitem(_backends, Faulty.backend_id, Faulty)
    comparison = nw.compare(dense(), against=["Faulty"], optimize=False)
    assert diverging(comparison) == ["relu0", "relu1", "relu2"]
    assert (comparison.first_divergence.backend, comparison.first_divergence.own_error) == (
        "Faulty",
        pytest.approx(0.5),
    )


def test_a_wrong_rule_is_named_through_a_file(tmp_path):
    wrong = nw.Rule("relu_is_abs", lambda x: L.relu(x), lambda x: L.absolute(x))
    nw.save(nw.optimize(dense(), [wrong]), tmp_path / "wrong.nw")
    row = nw.compare(dense(), tmp_path / "wrong.nw", {"x": X}).first_divergence
    assert (row.tensor, row.rules, row.origins) == ("relu0", ("relu_is_abs",), ("relu0",))


def test_every_fused_convolution_on_cpuacc_is_paired_and_none_diverges():
    comparison = nw.compare(resnet())
    assert diverging(comparison) == []
    for number in range(6):
        (row,) = (row for row in comparison.rows if f"conv{number}" in row.origins)
        assert row.backend == "CpuAcc"
        assert sum(name.startswith("conv") for name in row.origins) == 1
    assert "conv0" in comparison.unpaired


def test_a_fault_inside_a_fused_group_is_that_groups():
    comparison = nw.compare(resnet(), resnet(changed=3), against=["CpuAcc", "CpuRef"], optimize=True)
    assert diverging(comparison) == ["block1"]
    assert "conv3" in comparison.first_divergence.origins


@pytest.mark.slow
@pytest.mark.parametrize("backends", [["CpuRef"], ["CpuAcc", "CpuRef"]])
@pytest.mark.parametrize("changed", [None, 3])
def test_tensors_are_paired_through_a_change_of_layout(backends, changed):
    comparison = nw.compare(resnet(), nw.optimize(resnet(changed), rules.to_layout("NHWC")), against=backends)
    is_fused = "CpuAcc" in backends
    stems = ["inner", "block"] if is_fused else ["conv", "norm"]
    assert {f"{stem}{number}" for stem in stems for number in range(3)} <= {row.tensor for row in comparison.rows}
    convolutions = [[name for name in row.origins if "conv" in name] for row in comparison.rows if row.diverges]
    assert convolutions == ([["conv3"]] if changed else [])


def test_names_that_moved_to_another_layout_raise_no_alarm(tmp_path):
    nw.save(nw.optimize(nw.optimize(resnet(), rules.to_layout("NHWC")), rules.to_float16()), tmp_path / "moved.nw")
    assert diverging(nw.compare(resnet(), tmp_path / "moved.nw")) == []


def test_debug_gives_no_transposed_tensor_a_users_name():
    network = single(lambda x: L.relu(L.exp(L.transpose(x, (1, 0)), name="grow") + 1), nw.TensorInfo((3, 3)))
    network.add_output("back", L.transpose(L.sqrt(network.tensor("y"), name="root"), (1, 0)))
    network.remove_layer(network.outputs["y"])
    inputs = {"x": normal(3, 3)}
    expected = debugged(nw.compile(network, ["CpuRef"], optimize=False), inputs)
    for name, array in debugged(nw.compile(network), inputs).items():
        np.testing.assert_allclose(array, expected[name], rtol=1e-5, err_msg=name)


def test_float16_rounding_is_no_divergence():
    comparison = nw.compare(resnet(), nw.optimize(resnet(), rules.to_float16()))
    assert diverging(comparison) == []
    assert len(comparison.rows) > 6


def test_nan_agrees_only_with_nan():
    inputs = {"x": np.array([-1, 0, 4, np.inf], np.float32)}
    assert nw.compare(single(L.sqrt), single(L.sqrt), inputs).rows[0].own_error == 0
    row = nw.compare(single(L.sqrt), single(lambda x: L.sqrt(L.absolute(x))), inputs).first_divergence
    assert row.own_error == np.inf
    assert "instead of nan" in row.symptom


def test_another_shape_diverges():
    row = nw.compare(single(lambda x: L.reshape(x, (2, 2))), single(lambda x: L.reshape(x, (4, 1)))).first_divergence
    assert "shape [4, 1] instead of [2, 2]" in row.symptom


def test_quantized_tensors_are_compared_as_real_numbers():
    def quantized(scale, zero_point):
        return single(lambda x: L.quantize(x, nw.Quantization(scale, zero_point), "int8"))

    inputs = {"x": np.array([-1, 0.3, 0.55, 2], np.float32)}
    assert diverging(nw.compare(quantized(0.1, 0), quantized(0.05, 9), inputs)) == []
    assert diverging(nw.compare(single(lambda x: x + 0), quantized(0.1, 3), inputs)) == []
    clipped = nw.compare(quantized(0.1, 0), quantized(0.01, 0), inputs)
    assert clipped.first_divergence.own_error == pytest.approx(2 - 1.27)


def test_swapped_outputs_diverge():
    def both(names):
        network = nw.INetwork()
        x = network.add_input("x", nw.TensorInfo((4,)))
        for name, result in zip(names, [L.exp(x), L.relu(x)], strict=True):
            network.add_output(name, result)
        return network

    assert sorted(diverging(nw.compare(both("ab"), both("ba")))) == ["a", "b"]


def test_seeded_inputs_are_large_enough_for_the_windows():
    info = nw.TensorInfo(("batch", "height", "width", 2))
    network = single(lambda x: L.convolution2d(x, normal(3, 9, 9, 2), name="conv"), info)
    assert [(row.tensor, row.diverges) for row in nw.compare(network).rows] == [("conv", False)]


def test_quantized_integers_equal_the_same_plain_ones(tmp_path):
    scale = nw.Quantization(0.1, -20)

    def flatten(x):
        return L.relu(L.flatten(x, name="flat"), name="last")

    network = nw.trace(flatten, x=nw.TensorInfo((2, 3, 4), "int8", scale))
    nw.save(network, tmp_path / "model.onnx")
    plain = nw.trace(lambda x: L.reinterpret(flatten(L.reinterpret(x, scale))), x=nw.TensorInfo((2, 3, 4), "int8"))
    for other in (tmp_path / "model.onnx", plain):
        assert nw.compare(network, other).first_divergence is None
