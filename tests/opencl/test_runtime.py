"""Devices, programs, waits and edges."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.testing.cases.case import normal
from support.opencl import BACKENDS, Recording

device_module = pytest.importorskip("netwright.backends.opencl.device")


def three_steps(shape=(2, 8)):
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo(shape))
    second = L.transpose(L.relu(x, name="first"), (1, 0), name="second")
    network.add_output("y", L.absolute(second, name="third"))
    network.add_output("z", -second)
    return network


class Steering(Recording):
    def __init__(self, homes, **options):
        super().__init__(["GpuAcc", "GpuFsa", "CpuAcc", "CpuRef"], **options)
        self.homes = homes

    def refusal(self, factory, layer):
        return None if factory.backend_id == self.homes.get(layer.name, "GpuAcc") else "steered away"


def assert_right(model, x):
    results = model.run({"x": x})
    np.testing.assert_array_equal(results["y"], np.maximum(x, 0).T)
    np.testing.assert_array_equal(results["z"], -np.maximum(x, 0).T)


def count_calls(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(args) or original(*args))
    return calls


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("import_memory", [None, False])
def test_a_run_waits_once(backend, import_memory, monkeypatch):
    model = three_steps().execute_strategy(Recording([backend], import_memory=import_memory))
    waits = count_calls(monkeypatch, device_module.Device, "wait")
    assert_right(model, normal(2, 8))
    assert len(waits) == 1


@pytest.mark.parametrize(
    ("homes", "crossings"),
    [
        ({"second": "CpuRef"}, [("GpuAcc", "CpuRef", "copied"), ("CpuRef", "GpuAcc", "copied")]),
        ({"second": "GpuFsa"}, [("GpuAcc", "GpuFsa", "direct"), ("GpuFsa", "GpuAcc", "direct")]),
        (
            {"first": "CpuAcc", "second": "CpuRef"},
            [("CpuAcc", "CpuRef", "direct"), ("CpuRef", "GpuAcc", "copied")],
        ),
    ],
)
def test_each_edge_is_reported(homes, crossings):
    model = three_steps().execute_strategy(Steering(homes, import_memory=False))
    assert_right(model, normal(2, 8))
    entering, leaving = (None, homes.get("first", "GpuAcc"), "copied"), ("GpuAcc", None, "copied")
    assert [(e.source, e.target, e.strategy) for e in model.edges] == [entering, *crossings, leaving, leaving]
    assert [edge.tensor for edge in model.edges] == ["x", "first", "second", "y", "z"]


def test_kernels_are_built_in_one_program_and_only_once(monkeypatch):
    builds = count_calls(monkeypatch, device_module.Programs, "_built")
    for homes in ({"second": "CpuRef"}, {"second": "CpuRef", "third": "GpuFsa"}):
        assert_right(three_steps((3, 37)).execute_strategy(Steering(homes)), normal(3, 37))
    assert len(builds) == 1


def test_the_device_is_chosen_by_number_or_name():
    first = Recording(["GpuAcc"]).create_factory("GpuAcc", nw.BackendOptions())
    for choice in (0, "0", first.device[1:-1].upper()):
        executor = Recording(["GpuAcc"], device=choice)
        assert_right(three_steps().execute_strategy(executor), normal(2, 8))
        assert executor.factories[0].device == first.devices[0]
    for choice in (len(first.devices), "no such thing"):
        with pytest.raises(nw.NotFoundError, match=r"there is no device .*\n  - 0: "):
            nw.compile(three_steps(), ["GpuAcc", "CpuRef"], device=choice)


@pytest.mark.parametrize("backend", BACKENDS)
def test_threads_share_a_model_with_named_sizes(backend):
    model = three_steps(("n", 8)).execute_strategy(Recording([backend]))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda seed: assert_right(model, normal(seed % 3, 8, seed=seed)), range(60)))


def test_debugging_sees_the_tensors_on_the_device():
    seen, x = {}, normal(2, 8)
    three_steps().execute_strategy(Recording(["GpuAcc"])).run({"x": x}, debug=seen.__setitem__)
    np.testing.assert_array_equal(seen["x"], x)
    np.testing.assert_array_equal(seen["second"], np.maximum(x, 0).T)


@pytest.mark.slow
def test_gpufsa_makes_one_kernel_of_a_chain_with_branches():
    network = nw.INetwork()
    x, b = network.add_input("x", nw.TensorInfo((5, 7))), network.add_input("b", nw.TensorInfo((7,)))
    value, expected = x, normal(5, 7).astype(np.float64)
    for _ in range(10):
        value, expected = L.sigmoid(value) * value + b, expected / (1 + np.exp(-expected)) + normal(7)
    network.add_output("y", value)
    for backend, kernels in (("GpuAcc", 30), ("GpuFsa", 1)):
        executor = Recording([backend])
        result = network.execute_strategy(executor).run({"x": normal(5, 7), "b": normal(7)})["y"]
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-5)
        assert len(executor.kernels) == kernels


def test_quantized_layers_fall_back_with_the_reason():
    network = nw.INetwork()
    info = nw.TensorInfo((2, 3), "int8", nw.Quantization(0.5))
    network.add_output("y", L.transpose(network.add_input("x", info), (1, 0), name="turn"))
    model = network.execute_strategy(Recording(["GpuAcc", "CpuRef"]))
    assert model.placement == {"turn": "CpuRef"} and "quantized" in model.refusals["turn"]["GpuAcc"]
