"""An error or Ctrl-C in `run` leaves the model usable, and its state as it was."""

import itertools
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import threadpoolctl

import netwright as nw
from netwright.backends.cpu.runtime import jit, thread_pool
from support.counting import BACKENDS, Counter
from support.interrupting import Strike, press_ctrl_c

# Python cannot raise from a finalizer, so it drops a Ctrl-C that lands in one.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
PLANNING_STRIKES = 20


@pytest.fixture(params=BACKENDS)
def counter(request):
    with threadpoolctl.threadpool_limits(3, "blas"):
        yield Counter(request.param)


def assert_nothing_is_held(counter, blas, place):
    locks = [
        jit.locked,
        counter.model._lock,
        counter.model._state._lock,
        *(each.lock for each in thread_pool._teams.values()),
    ]
    assert not any(lock.locked() for lock in locks), place
    assert [library.get_num_threads() for library in blas.lib_controllers] == blas.original, place


def interrupt_at(steps, counter, prepare=lambda: None):
    """Yields each strike. The error stays alive meanwhile, with its frames, as it does at Python's prompt."""
    blas = threadpoolctl.ThreadpoolController().select(user_api="blas")
    blas.original = [library.get_num_threads() for library in blas.lib_controllers]
    for step in steps:
        prepare()
        strike, inputs = Strike(step, press_ctrl_c), counter.inputs()
        try:
            strike.during(counter.model.run, inputs)
        except KeyboardInterrupt:
            assert_nothing_is_held(counter, blas, strike.place)
            yield strike, inputs
        else:
            counter.runs += 1
            if not strike.place:
                return


@pytest.mark.slow
def test_ctrl_c_at_every_step_of_a_run(counter):
    counter.check()
    strikes = 0
    for strike, inputs in interrupt_at(itertools.count(1), counter):
        strikes += 1
        counter.check(strided=True, note=strike.place)
        assert (inputs["x"] == counter.inputs()["x"]).all(), "a later run wrote to a borrowed array"
    assert strikes > 50


def test_the_counter_keeps_two_threads_busy_on_cpuacc():
    counter = Counter("CpuAcc")
    counter.check()
    (context,) = counter.model._latest[1]._idle
    bound = [workload for ready in context._ready[0].values() for _, workload in ready.stage._linked]
    assert any(getattr(workload, "_is_shared", False) for workload in bound)


@pytest.mark.slow
@pytest.mark.parametrize("part", ["plan", "context"])
def test_ctrl_c_while_planning(counter, part):
    """Planning has too many steps to try them all, so those of making a run context get a share of their own."""
    counter.check()
    model, total = counter.model, Strike(0, None)

    def forget():
        if part == "plan":
            model._plans.clear()
            model._latest = None
        else:
            model._latest[1]._idle.clear()

    forget()
    total.during(model.run, counter.inputs())
    counter.runs += 1
    strikes = 0
    for strike, _ in interrupt_at(range(1, total.steps, total.steps // PLANNING_STRIKES), counter, forget):
        strikes += 1
        counter.check(note=strike.place)
    assert strikes > PLANNING_STRIKES // 2


def test_errors_leave_the_state_as_it_was(counter):
    good = counter.inputs()
    counter.check()
    for inputs, out in [
        (good | {"index": np.int32([10**6])}, None),
        (good | {"x": good["x"][:, 1:]}, None),
        (good, {"y": np.zeros(3, np.float32)}),
    ]:
        with pytest.raises(nw.NetwrightError):
            counter.model.run(inputs, out)
        counter.check()


def test_a_debug_callback_that_fails_at_any_tensor_leaves_the_state(counter):
    names = []
    counter.model.run(counter.inputs(), debug=lambda name, _: names.append(name))
    counter.runs += 1
    assert "constant" in names, "it is reported after the last workload"
    for failing in names:
        with pytest.raises(ZeroDivisionError):
            counter.model.run(counter.inputs(), debug=lambda name, _, bad=failing: 1 / (name != bad))
        counter.check(note=failing)


@pytest.mark.slow
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_real_sigint(backend):
    Counter(backend)  # skips if there is no device
    command, folder = [sys.executable, "-m", "support.counting", backend], Path(__file__).parents[1]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as child:
        for _ in range(10):
            assert child.stdout.readline() == "running\n"
            child.send_signal(signal.SIGINT)
        assert child.stdout.read() == "whole\n"
    assert child.returncode == 0
