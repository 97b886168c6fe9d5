"""How the suite runs: its workers, its quick subset, and the caches that one run shares."""

import gc
import os
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import netwright as nw
from netwright.strategies.execution.cores import usable_cores
from support import pocl

_WHOLE_SUITE = Path(__file__).resolve().parents[:2]
_MOST_WORKERS = 8  # each collects every test

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """Tests that are named on the command line run in this process, where they start sooner and can be debugged."""
    named = any((config.invocation_params.dir / each).resolve() not in _WHOLE_SUITE for each in config.args)
    return 0 if named or usable_cores() == 1 else min(usable_cores(), _MOST_WORKERS)


def folder_in_memory():
    """Every save and every kernel of PoCL's waits for the disk, so files go here if it has room and may hold code."""
    folder = "/dev/shm"
    if os.access(folder, os.W_OK) and shutil.disk_usage(folder).free > 4 << 30:
        return None if os.statvfs(folder).f_flag & os.ST_NOEXEC else folder
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    """Sets the environment that the workers, and the processes that tests start, inherit."""
    if hasattr(config, "workerinput"):
        return
    if memory := folder_in_memory():
        os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", memory)
    caches = tempfile.TemporaryDirectory(prefix="netwright-caches-", dir=memory, ignore_cleanup_errors=True)
    config.add_cleanup(caches.cleanup)
    os.environ["NETWRIGHT_CACHE_DIR"] = caches.name
    os.environ.setdefault("POCL_CACHE_DIR", f"{caches.name}/pocl")
    os.environ.setdefault("POCL_WORK_GROUP_METHOD", "loops")  # vectorizing them takes longer than these tests run
    os.environ["PYOPENCL_NO_CACHE"] = "1"  # PoCL's serves instead
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of those processes compiles the package again
    if config.getoption("numprocesses", None):
        # Two threads still show a race, and those of OpenBLAS sleep at once instead of spinning.
        os.environ.update(OPENBLAS_NUM_THREADS="2", OPENBLAS_THREAD_TIMEOUT="4", POCL_MAX_PTHREAD_COUNT="2")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Turns `slow_except_every` into `slow`, before `-m` chooses."""
    seen = Counter()
    for item in items:
        if marker := item.get_closest_marker("slow_except_every"):
            if seen[item.function] % marker.args[0]:
                item.add_marker("slow")
            seen[item.function] += 1


def pytest_collection():
    gc.set_threshold(20_000)  # Python's 700 spends a tenth of the time on collecting


def pytest_collection_finish():
    gc.freeze()  # the collected tests would slow every full pass of the garbage collector, and `gc.get_objects`


@pytest.fixture(scope="session")
def shared_folder(request, tmp_path_factory):
    """A folder that all the workers of this run see."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if hasattr(request.config, "workerinput") else own


@pytest.fixture(autouse=True, scope="session")
def short_opencl_header():
    with pytest.MonkeyPatch.context() as patch:
        pocl.declare_only_what_is_used(patch)
        yield


@pytest.fixture(autouse=True, scope="session")
def our_code_never_tests_a_slot():
    """`if slot:` raises only for boolean tensors, so a test on floats would let it through."""
    usual = nw.OutputSlot.__bool__

    def strict(slot):
        assert not sys._getframe(1).f_globals["__name__"].startswith("netwright."), "compare the slot with None"
        return usual(slot)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(nw.OutputSlot, "__bool__", strict)
        yield
