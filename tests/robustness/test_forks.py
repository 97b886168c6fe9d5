"""A child works whatever the other threads were doing when it was forked, and so does its parent."""

import gc
import os
import signal
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import networkx
import numpy as np
import pytest
import threadpoolctl

import netwright as nw
from netwright import layers as L
from netwright.backends.cpu.runtime import jit
from support.counting import Counter
from support.interrupting import Strike
from support.networks import start

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]


def passes_in_a_child(function):
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(30)
            function()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def passes_while_paused_in(name, work, check):
    """Forks while another thread, doing `work`, stands at the start of the first function called `name`."""

    def is_there(frame, event, function):
        return name in (frame.f_code.co_qualname, f"{type(frame.f_locals.get('self')).__name__}.{frame.f_code.co_name}")

    paused, forked = threading.Event(), threading.Event()
    strike = Strike(1, lambda: (paused.set(), forked.wait(60)), is_there)
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(strike.during, work)
        result.add_done_callback(lambda _: paused.set())
        paused.wait(60)
        passed = passes_in_a_child(check)
        assert strike.place and not result.done(), "the fork was not in the middle of the work"
        forked.set()
        result.result()
    return passed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "name"),
    [
        ("CpuAcc", "Stage.bind"),
        ("CpuAcc", "CompiledKernel.__init__"),
        ("CpuAcc", "Packed.__init__"),
        ("CpuAcc", "Team.wake"),
        ("CpuAcc", "Variable.keep"),
        ("CpuRef", "Variable.keep"),
    ],
)
def test_a_child_runs_a_model_that_another_thread_was_planning_or_running(backend, name):
    counter = Counter(backend)
    jit._cached.cache_clear()
    gc.collect()
    # The child sees the state from before the unfinished run.
    assert passes_while_paused_in(name, counter.check, lambda: (counter.check(), counter.check()))
    counter.check()


def test_a_child_gets_back_the_settings_that_another_thread_had_changed():
    def settings():
        return [each["num_threads"] for each in threadpoolctl.threadpool_info()]

    def check():
        assert settings() == usual

    network, x = start(2)
    network.add_output("y", L.relu(x))
    model = nw.compile(network, ["CpuRef"], threads=1)
    with threadpoolctl.threadpool_limits(2, "blas"):
        usual = settings()
        assert passes_while_paused_in("BoundStage.execute", lambda: model.run({"x": [1, 2]}), check)


def test_a_child_uses_a_cached_property_that_another_thread_was_computing():
    def nodes():
        return networkx.MultiDiGraph().nodes

    assert passes_while_paused_in("NodeView.__init__", nodes, nodes)


def test_a_child_that_is_forked_by_a_callback_finishes_the_run():
    counter, children = Counter("CpuRef"), []
    counter.check()
    try:
        counter.model.run(counter.inputs(), debug=lambda *_: children or children.append(os.fork()))
        counter.runs += 1
        counter.check()
        if children == [0]:
            os._exit(0)
    finally:
        if children == [0]:
            os._exit(1)
    assert os.waitpid(children[0], 0)[1] == 0


@pytest.mark.slow
def test_forks_during_threaded_products():
    """In a process of its own, because a fault would hang the parent."""
    script = f"import runpy; runpy.run_path({__file__!r})['fork_during_products']()"
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[1], check=True, timeout=120)


def fork_during_products():
    network, x = start(400, 400)
    network.add_output("y", x @ x)
    model, done = nw.compile(network, ["CpuRef"], threads=2), threading.Event()

    def check():
        assert (model.run({"x": np.ones((400, 400), np.float32)})["y"] == 400).all()

    def serve():
        while not done.is_set():
            check()

    with threadpoolctl.threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as pool:
        server = pool.submit(serve)
        passed = [passes_in_a_child(check) for _ in range(8)]
        done.set()
        server.result()
    assert all(passed)


DURING_AN_IMPORT = """
import os, signal, sys, threading, time
import netwright as nw

threading.Thread(target=lambda: nw.compile).start()
while "netwright.layers" not in sys.modules:
    time.sleep(0.001)
if not (child := os.fork()):
    signal.alarm(60)
    os._exit(not callable(nw.compile))
sys.exit(os.waitpid(child, 0)[1] != 0)
"""


@pytest.mark.slow
def test_a_fork_during_a_lazy_import():
    subprocess.run([sys.executable, "-c", DURING_AN_IMPORT], check=True, timeout=120)


def test_a_fork_does_not_wait_for_a_program_that_lives_in_an_import(tmp_path, monkeypatch):
    (tmp_path / "serves_for_ever.py").write_text("def serve(): pass\nserve()")
    monkeypatch.syspath_prepend(tmp_path)
    assert passes_while_paused_in("serve", lambda: __import__("serves_for_ever"), lambda: None)
