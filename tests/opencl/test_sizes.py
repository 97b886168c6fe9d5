"""Sizes that only a run tells: those of inputs, those computed from them or from data, and those of variables."""

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.testing.cases.case import normal
from support.opencl import BACKENDS, Recording


def start(*shape):
    network = nw.INetwork()
    return network, network.add_input("x", nw.TensorInfo(shape))


def nearest(image, height, width, steps):
    """Each pixel of an NHWC result is the one at the floor of its position times the step."""
    rows, columns = ((np.arange(size) * step).astype(int) for size, step in zip((height, width), steps, strict=True))
    return image[:, rows][:, :, columns]


@pytest.mark.slow
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("sizes", [("batch", "length"), (None, None)])
def test_each_shape_of_an_input_runs_on_the_device(backend, sizes):
    (network, x), weights = start(*sizes, 4), normal(3, 4)
    network.add_output("y", L.reduce_sum(L.relu(L.fully_connected(x, weights)), 1))
    executor = Recording([backend])
    model = network.execute_strategy(executor)
    for shape in (2, 5, 4), (1, 1, 4), (2, 0, 4), (2, 5, 4):
        given = normal(*shape)
        expected = np.maximum(given @ weights.T, 0).sum(1)
        np.testing.assert_allclose(model.run({"x": given})["y"], expected, atol=1e-5, strict=True)
    assert set(model.placement.values()) == {backend} and executor.kernels


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [("height", "width"), (None, None)])
@pytest.mark.parametrize("is_computed", [False, True])
def test_a_resize_whose_size_is_rounded_from_floats(sizes, is_computed):
    network, x = start(1, *sizes, 2)
    scale = np.float32(1.3)
    size = L.cast(L.floor(L.cast(L.shape_of(x, start=1, end=3), "float32") * scale), "int64")
    target = {"size": size} if is_computed else {"scales": float(scale)}
    resized = L.resize(x, **target, coordinates="asymmetric", nearest_rounding="floor", name="resize")
    network.add_output("y", L.relu(resized, name="after"))
    model = network.execute_strategy(Recording(["GpuAcc", "CpuAcc", "CpuRef"]))
    placement = dict(model.placement)
    for (height, width), wanted in ((4, 7), (5, 9)), ((9, 3), (11, 3)):
        given = normal(1, height, width, 2)
        steps = (height / wanted[0], width / wanted[1]) if is_computed else (1 / scale, 1 / scale)
        expected = np.maximum(nearest(given, *wanted, steps), 0)
        np.testing.assert_array_equal(model.run({"x": given})["y"], expected, strict=True)
    assert model.placement == placement and placement["resize"] == placement["after"] == "GpuAcc"


@pytest.mark.slow
@pytest.mark.parametrize("length", [6, "length", None])
def test_layers_after_a_size_that_depends_on_data_go_to_cpuacc(length):
    network, x = start(length)
    found = L.unique(L.relu(x, name="before"), name="unique")[0]
    network.add_output("y", L.sqrt(found, name="after"))
    model = network.execute_strategy(Recording(["GpuAcc", "CpuAcc", "CpuRef"]))
    placement = {"before": "GpuAcc", "unique": "CpuRef", "after": "CpuAcc"}
    assert model.placement == placement and "depend on data" in model.refusals["after"]["GpuAcc"]
    for given in [4, -1, 9, 4, 0, 1], [4] * 6, *([[16, 1], []] if length != 6 else []):
        expected = np.sqrt(np.unique(np.maximum(np.float32(given), 0)))
        np.testing.assert_allclose(model.run({"x": np.float32(given)})["y"], expected, rtol=1e-6, strict=True)
    assert model.placement == placement


@pytest.mark.slow
@pytest.mark.parametrize("rows", [2, "rows"])
def test_a_variable_outlives_the_plan_of_a_shape(rows):
    network, x = start(rows, 3)
    total = L.read_state(network.add_constant(np.zeros(3, np.float32)), "total")
    updated = L.add(total, L.reduce_sum(x, 0), name="update")
    L.write_state(total, updated)
    network.add_output("y", updated)
    model = network.execute_strategy(Recording(["GpuAcc", "CpuAcc", "CpuRef"]))
    steps = [normal(count if rows == "rows" else rows, 3, seed=seed) for seed, count in enumerate((2, 5, 2))]
    for _ in range(2):
        results = [model.run({"x": step})["y"] for step in steps]
        np.testing.assert_allclose(results, np.cumsum([step.sum(0) for step in steps], 0), atol=1e-5)
        np.testing.assert_array_equal(model.state["total"], results[-1])
        model.reset_state()
    assert model.placement["update"] == "GpuAcc"


@pytest.mark.slow
@pytest.mark.parametrize("new", [2, "new"])
def test_layers_that_read_a_growing_variable_go_to_cpuacc(new):
    network, x = start(new, 3)
    past = L.read_state(network.add_constant(np.zeros((0, 3), np.float32)), "cache", growing={0: "past"})
    present = L.concat([past, L.relu(x, name="before")], axis=0)
    L.write_state(past, present)
    network.add_output("y", L.reduce_sum(present, 1, name="after"))
    executor = Recording(["GpuAcc", "CpuAcc", "CpuRef"])
    model = network.execute_strategy(executor)
    placement, cache = dict(model.placement), np.zeros((0, 3), np.float32)
    for seed, count in enumerate((2, 1, 1, 2)):
        given = normal(count if new == "new" else new, 3, seed=seed)
        cache = np.concatenate([cache, np.maximum(given, 0)])
        np.testing.assert_allclose(model.run({"x": given})["y"], cache.sum(1), atol=1e-6, strict=True)
    np.testing.assert_array_equal(model.state["cache"], cache)
    assert model.placement == placement and (placement["before"], placement["after"]) == ("GpuAcc", "CpuAcc")
    assert len(executor.kernels) == (2 if new == "new" else 1), "one for each shape of the input, not of the variable"
