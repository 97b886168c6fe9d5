"""The native team, and the threads of NumPy's BLAS."""

import gc
import multiprocessing
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import attrs
import numpy as np
import pytest
import threadpoolctl

import netwright as nw
from netwright import layers as L
from netwright.backends.cpu import KernelSpec, host_target
from netwright.backends.cpu.runtime import launch
from netwright.backends.cpu.runtime.program import Program
from netwright.strategies import Executor
from netwright.strategies.execution.cores import usable_cores
from support.cpu import network_of, values

forks = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def classifier(x):
    x = L.relu(L.convolution2d(x, values(40, 3, 3, 3), padding=1, layout="NCHW"))
    x = L.depthwise_convolution2d(x, values(1, 3, 3, 40), padding=1, layout="NCHW")
    x = L.max_pooling2d(x, 2, layout="NCHW")
    return L.fully_connected(L.global_average_pooling2d(x * x, layout="NCHW"), values(70, 40))


@pytest.fixture(autouse=True)
def eager_threads(monkeypatch):
    monkeypatch.setattr("netwright.backends.cpu.runtime.program.LEAST_COST_PER_THREAD", 1)


def compiled_classifier(threads):
    network, feeds = network_of(classifier, [values(3, 3, 13, 11)])
    return nw.compile(network, backends=["CpuAcc"], threads=threads), feeds


def workers():
    return [thread for thread in threading.enumerate() if thread.name == "netwright"]


def passes_in_a_fork(function):
    child = multiprocessing.get_context("fork").Process(target=function, daemon=True)
    child.start()
    child.join(30)
    child.kill()
    return child.exitcode == 0


@attrs.frozen
class Increment(KernelSpec):
    count: int = attrs.field(eq=False)
    cost = 10**6

    @property
    def sizes(self):
        return (self.count,)

    def emit(self, k):
        for task in k.tasks(k.size(0)):
            (k.buffer(0) + task).store((k.buffer(1) + (k.size(0) - 1 - task)).load(1) + 1, 1)


@pytest.mark.parametrize("threads", [2, 3, 8])
def test_results_do_not_depend_on_the_thread_count(threads):
    (alone, feeds), (together, _) = compiled_classifier(1), compiled_classifier(threads)
    for _ in range(5):
        np.testing.assert_array_equal(together.run(feeds)["y0"], alone.run(feeds)["y0"])


@pytest.mark.parametrize(("threads", "tasks"), [(2, 2), (2, 1001), (3, 7), (8, 5), (8, 300)])
def test_every_task_of_a_step_ends_before_the_next_step(threads, tasks):
    a, b = np.zeros((2, tasks), np.float32)
    steps = [launch.Launch(Increment(tasks), buffers, host_target()) for buffers in ([b, a], [a, b])]
    program = Program(steps * 50, threads)
    for _ in range(10):
        program.execute()
    assert a.tolist() == [1000] * tasks


@pytest.mark.skipif(not hasattr(time, "pthread_getcpuclockid"), reason="it reads the clocks of other threads")
def test_idle_workers_sleep_and_wake_again():
    def cpu_time():
        return sum(time.clock_gettime_ns(time.pthread_getcpuclockid(thread.ident)) for thread in workers())

    model, feeds = compiled_classifier(3)
    readings = []
    for _ in range(2):
        model.run(feeds)
        for _ in range(100):
            before = cpu_time()
            time.sleep(0.1)
            if cpu_time() == before:
                readings.append(before)
                break
    assert len(readings) == 2
    assert readings[1] > readings[0]


@attrs.frozen
class Poll(KernelSpec):
    """Sets buffer 0, and copies buffer 1 to buffer 2."""

    cost = 0

    def emit(self, k):
        for _ in k.tasks(1):
            k.buffer(0).store(k.vector(1.0), 1)
            k.buffer(2).store(k.buffer(1).load(1), 1)


def test_python_runs_during_a_native_call():
    started, answer, heard = np.zeros((3, 1), np.float32)
    a, b = np.zeros((2, 100_000), np.float32)
    poll = launch.Launch(Poll(), [started, answer, heard], host_target())
    delay = launch.Launch(Increment(len(a)), [a, b], host_target())
    program = Program([poll, *[delay] * 1000, poll])
    for _ in range(20):  # on a busy machine, this thread may not be scheduled in time
        started[0] = answer[0] = 0
        runner = threading.Thread(target=program.execute)
        runner.start()
        while not started[0]:
            time.sleep(0.001)
        answer[0] = 1
        runner.join()
        if heard[0]:
            break
    assert heard[0] == 1


@forks
def test_a_forked_child_runs_on_threads_of_its_own():
    model, feeds = compiled_classifier(2)
    expected = model.run(feeds)["y0"]

    def child():
        np.testing.assert_array_equal(model.run(feeds)["y0"], expected)
        assert len(workers()) == 1

    assert passes_in_a_fork(child)


def test_python_threads_share_a_model():
    model, _ = compiled_classifier(2)
    feeds = [{"x0": values(3, 3, 13, 11, seed=seed)} for seed in range(100)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(model.run, feeds))
    np.testing.assert_array_equal([each["y0"] for each in results], [model.run(each)["y0"] for each in feeds])


@forks
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no affinity")
def test_the_default_is_a_thread_for_each_allowed_core():
    def child():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        model, feeds = compiled_classifier(None)
        model.run(feeds)
        assert not workers()

    assert Executor().threads == usable_cores()
    assert passes_in_a_fork(child)


@pytest.mark.slow
def test_models_come_and_go_without_adding_threads():
    network, feeds = network_of(L.relu, [values(50_000)])
    counts = set()
    for _ in range(200):
        nw.compile(network, backends=["CpuAcc"], threads=2, optimize=False).run(feeds)
        counts.add(threading.active_count())
    gc.collect()
    assert workers()
    assert counts == {threading.active_count()}


def blas_threads():
    return {each["num_threads"] for each in threadpoolctl.ThreadpoolController().select(user_api="blas").info()}


@pytest.fixture
def four_blas_threads():
    with threadpoolctl.threadpool_limits(4, "blas"):
        if blas_threads() != {4}:
            pytest.skip("this BLAS has no setting for its threads")
        yield


def during_a_run(function, backend, threads):
    network, feeds = network_of(L.relu, [values(3)])
    seen = []
    nw.compile(network, [backend], threads).run(feeds, debug=lambda name, _: seen or seen.append(function()))
    return seen[0]


@pytest.mark.parametrize(("backend", "threads", "expected"), [("CpuRef", 2, 2), ("CpuRef", 8, 4), ("CpuAcc", 1, 4)])
def test_a_fallback_lowers_the_threads_of_blas_while_it_runs(four_blas_threads, backend, threads, expected):
    assert expected in during_a_run(blas_threads, backend, threads)
    assert blas_threads() == {4}


def test_blas_stays_limited_until_the_last_of_two_runs_ends(four_blas_threads):
    first_began, second_began = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(during_a_run, lambda: (first_began.set(), second_began.wait(30)), "CpuRef", 1)
        first_began.wait(30)
        during_second = during_a_run(lambda: (second_began.set(), first.result(), blas_threads())[-1], "CpuRef", 2)
    assert 2 in during_second
    assert blas_threads() == {4}
