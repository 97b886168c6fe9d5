"""Runs and dropped models leave nothing behind. `benchmarks/leaks.py` measures resident memory at full counts."""

import functools
import gc
import itertools
import sys
import threading
import tracemalloc
import weakref

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.backends.cpu.runtime import jit
from netwright.strategies.rules import fuse_scale
from support.counting import BACKENDS, Counter, compiled_for
from support.networks import normal, start
from support.opencl import Recording


@pytest.fixture
def without_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def alive(*classes):
    return sum(issubclass(type(each), classes) for each in gc.get_objects())


def dense(weights):
    network, x = start(1, weights.shape[1])
    network.add_output("y", L.softmax(L.fully_connected(x, weights)))
    return network, {"x": np.ones((1, weights.shape[1]), np.float32)}


@pytest.mark.slow
@pytest.mark.parametrize("backend", BACKENDS)
def test_runs_keep_no_memory_and_start_no_threads(backend, without_collector):
    counter, sizes, runs = Counter(backend), [], 60
    inputs = counter.inputs()
    counter.check()
    threads = threading.active_count()
    tracemalloc.start()
    try:
        for _ in range(3):
            for _ in range(runs):
                counter.model.run(inputs)
            assert gc.collect() == 0 or not sizes, "runs make cycles"  # it empties Python's free lists too
            sys._clear_type_cache()  # it keeps the last few thousand names that were looked up
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    # Caches fill at first, while a leak of one pointer for each run would show in every round.
    assert min(np.diff(sizes)) < 8 * runs
    assert threading.active_count() <= threads


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_dropped_model_frees_its_buffers_at_once(backend, without_collector):
    counter = Counter(backend)
    counter.check()
    (context,) = counter.model._latest[1]._idle
    stages = [ready.stage for ready in context._ready[0].values()]
    workloads = [workload for stage in stages for _, workload in (*stage._linked, *stage._single)]
    handles = [each for each in context._tensors._held.values() if isinstance(each, nw.ITensorHandle)]
    held = [weakref.ref(each) for each in (counter.model, *workloads, *handles, *context._arenas)]
    del counter, context, stages, workloads, handles
    assert [each() for each in held if each()] == []


@pytest.mark.slow
@pytest.mark.parametrize("backend", BACKENDS)
def test_cycles_of_differing_networks_leave_no_objects_or_threads(backend):
    counts = []
    for size in range(20, 23):
        network, inputs = dense(normal(size, 16))
        compiled_for(backend, network).run(inputs)
        del network
        gc.collect()
        counts.append(
            (alive(nw.INetwork, nw.ConstTensor, nw.IWorkloadFactory, nw.ITensorHandle), threading.enumerate())
        )
    assert counts[0] == counts[-1]


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_weights_of_dropped_models_do_not_wait_for_python_to_collect(backend, without_collector, tmp_path):
    weights = normal(40, 30)
    weights.flags.writeable = False  # so that the network uses this very array
    held, (network, x) = weakref.ref(weights), start("batch", 30)
    body, inner = start("batch", 30)
    body.add_output("y", L.fully_connected(inner, weights))
    (chosen,) = L.if_else(L.reduce_sum(x) > 0, body, lambda x: x @ np.eye(30, 40), [x])
    network.add_output("y", L.relu(L.relu(L.fully_connected(x, weights, name="first"))) + chosen)
    expected, feeds = 2 * weights.sum(axis=1).clip(0), {"x": np.ones((1, 30))}
    expected += weights.sum(axis=1).clip(None, 0)
    nw.save(network, tmp_path / "model.nw")
    model = nw.compile(network, [backend, "CpuRef"], keep=["first"])
    network.release_weights()
    body.release_weights()
    del weights
    np.testing.assert_allclose(model.run(feeds)["y"][0], expected, atol=1e-4)
    del model
    assert held() is None


def test_released_weights_are_refused_and_a_copy_keeps_them():
    network = dense(normal(40, 30))[0]
    copy = network.copy()
    network.release_weights()
    assert str(network) == str(copy)
    with pytest.raises(nw.NetwrightError, match="were released"):
        nw.compile(network)
    np.testing.assert_array_equal(copy.layers[1].output.constant, normal(40, 30))


def test_weights_that_rules_rewrite_again_do_not_pile_up(without_collector):
    made = []

    class Watching(nw.Optimizer):
        def apply(self, patch, rule, at):
            applied = super().apply(patch, rule, at)
            made.extend(weakref.ref(slot.const_tensor) for each in applied.added if (slot := each.output).const_tensor)
            return applied

    network, x = start(1, 30)
    network.add_output("y", functools.reduce(L.multiply, [2, 3, 5], L.fully_connected(x, normal(40, 30))))
    optimized = network.execute_strategy(Watching([fuse_scale]))
    assert len(made) == 3 and [each() for each in made if each()] == [optimized.layers[1].output.const_tensor]


def test_the_garbage_collector_is_left_alone(tmp_path, monkeypatch):
    for name in "collect", "set_threshold", "disable", "freeze":
        monkeypatch.setattr(gc, name, lambda *_: pytest.fail("it is the program's to control"))
    network, inputs = dense(normal(40, 30))
    nw.save(nw.optimize(network), tmp_path / "model.nw")
    assert nw.compile(nw.load(tmp_path / "model.nw"), ["CpuRef"]).run(inputs)["y"].sum() == pytest.approx(1)


def test_machine_code_lives_as_long_as_a_model_or_the_short_list_of_recent_kernels_holds_it():
    def kernels():
        jit._cached.cache_clear()
        gc.collect()
        return alive(jit.CompiledKernel)

    before, (network, inputs) = kernels(), dense(normal(37, 19))
    first = nw.compile(network, ["CpuAcc"])
    used = kernels()
    second = nw.compile(network, ["CpuAcc"])
    assert kernels() == used > before
    np.testing.assert_array_equal(first.run(inputs)["y"], second.run(inputs)["y"])
    del first, second
    assert kernels() == before


@pytest.mark.parametrize("backend", ["GpuAcc", "GpuFsa"])
def test_a_run_context_that_fails_halfway_leaves_no_launches(backend):
    launches, turns = [], itertools.count()

    class Failing(Recording):
        def create_workload(self, factory, layer, data):
            if next(turns) == 1:
                raise MemoryError
            workload = factory.create_workload(data)
            launches.extend(map(weakref.ref, workload.launches))
            return workload

    network, x = start("rows", 16)
    network.add_output("y", L.softmax(L.fully_connected(x, normal(8, 16))))
    model = network.execute_strategy(Failing([backend]))
    with pytest.raises(MemoryError):
        model.run({"x": normal(2, 16)})
    gc.collect()
    assert launches and not any(each() for each in launches)
    np.testing.assert_allclose(model.run({"x": normal(2, 16)})["y"].sum(axis=1), 1, rtol=1e-5)


def test_an_opencl_program_lives_as_long_as_a_model_or_the_short_list_of_recent_ones_holds_it():
    executor = Recording(["GpuAcc"])
    network, x = start(1, 1237)
    network.add_output("y", L.relu(x))
    network.execute_strategy(executor)
    programs, name = executor.workloads[0].device.programs, executor.workloads[0].launches[0].source.name
    programs._latest.clear()
    gc.collect()
    assert name in programs._programs
    del executor
    gc.collect()
    assert name not in programs._programs
