"""Compiled code on disk: it is reused, and is never stale, damaged or somebody else's."""

import errno
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import attrs
import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.backends.common.formulas import Link
from netwright.backends.cpu import KernelSpec, host_target
from netwright.backends.cpu.runtime import cache, fingerprint, jit, launch
from netwright.backends.cpu.runtime.program import Program
from netwright.core import layer_type


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path))
    return tmp_path / "kernels"


def test_an_entry_is_made_once_and_is_private(folder):
    assert [cache.cached("key", lambda made=made: made) for made in (b"first", b"second")] == [b"first"] * 2
    assert [each.stat().st_mode & 0o777 for each in (folder, *folder.iterdir())] == [0o700, 0o600]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path, other: path.write_bytes(b""),
        lambda path, other: path.write_bytes(path.read_bytes()[:-1]),
        lambda path, other: path.write_bytes(path.read_bytes()[:-1] + b"?"),
        lambda path, other: other.replace(path),
        lambda path, other: path.chmod(0o666),
    ],
)
def test_a_doubtful_entry_is_replaced(folder, spoil):
    cache.cached("key", lambda: b"old")
    (path,) = folder.iterdir()
    cache.cached("other", lambda: b"other")
    spoil(path, *set(folder.iterdir()) - {path})
    assert [cache.cached("key", lambda made=made: made) for made in (b"new", b"newer")] == [b"new"] * 2


@pytest.mark.parametrize("setting", ["", "file", "shared"])
def test_without_a_usable_folder_nothing_is_kept(tmp_path, monkeypatch, setting):
    monkeypatch.chdir(tmp_path)
    Path("file").touch()
    Path("shared/kernels").mkdir(parents=True)
    Path("shared/kernels").chmod(0o777)
    monkeypatch.setenv(cache.VARIABLE, setting and str(tmp_path / setting))
    assert [cache.cached("key", lambda made=made: made) for made in (b"1", b"2")] == [b"1", b"2"]
    assert len(list(tmp_path.rglob("*"))) == 3


def raise_for_no_such_user(uid):
    raise KeyError(uid)


@pytest.mark.skipif(os.name != "posix", reason="it removes the user from the password database")
def test_without_a_home_nothing_is_kept_anywhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pwd.getpwuid", raise_for_no_such_user)
    for name in ("HOME", "XDG_CACHE_HOME", cache.VARIABLE):
        monkeypatch.delenv(name, raising=False)
    cache._cache_at.cache_clear()
    assert [cache.cached("key", lambda made=made: made) for made in (b"1", b"2")] == [b"1", b"2"]
    assert not list(tmp_path.iterdir())


def test_a_read_only_folder_serves_what_it_has(folder, monkeypatch):
    def refuse(*args, **kwargs):
        raise OSError(errno.EROFS, "Read-only file system")

    cache.cached("old", lambda: b"kept")
    for name in ("os.open", "os.utime", "os.mkdir"):  # permissions would not stop root
        monkeypatch.setattr(name, refuse)
    assert cache.cached("old", lambda: b"again") == b"kept"
    assert [cache.cached("new", lambda made=made: made) for made in (b"1", b"2")] == [b"1", b"2"]


def test_the_folder_is_bounded_and_keeps_what_is_in_use(folder):
    small = cache.DiskCache(folder, most_bytes=10_000)
    for n in range(40):
        small.get(str(n), lambda: bytes(1000))
        for path in folder.iterdir():
            os.utime(path, (path.stat().st_mtime - 10,) * 2)
        assert small.get("0", lambda: b"evicted") == bytes(1000)
        assert sum(path.stat().st_size for path in folder.iterdir()) <= 10_000


def test_writers_may_overlap(folder):
    def fetch(n):
        return cache.DiskCache(folder, most_bytes=30_000).get(str(n % 5), lambda: bytes([n % 5]) * 10_000)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(fetch, range(200))) == [bytes([n % 5]) * 10_000 for n in range(200)]


def test_a_users_kernel_is_known_by_its_code(folder):
    def filling(value):
        @attrs.frozen
        class Fill(KernelSpec):
            cost = 0

            def emit(self, k):
                for _ in k.tasks(1):
                    k.buffer(0).store(k.vector(value), 1)

        output = np.zeros(1, np.float32)
        Program([launch.Launch(Fill(), [output], host_target())]).execute()
        return output.item()

    assert [filling(value) for value in (1.0, 2.0, 1.0)] == [1, 2, 1]


def test_each_target_has_its_own_entry(folder):
    for cache_bytes in (1, 2, 1):
        with jit.locked:
            jit.NativeCode("", lambda: "", attrs.evolve(host_target(), cache_bytes=cache_bytes))
    assert len(list(folder.iterdir())) == 2


def test_only_stock_classes_have_fingerprints(monkeypatch):
    @layer_type()
    class OwnDescriptor(L.ActivationDescriptor):
        pass

    class Namesake(Link):
        __module__, __qualname__ = Link.__module__, Link.__qualname__

    def of(kind, alpha):
        return fingerprint.fingerprint(Link(kind(function="leaky_relu", alpha=alpha), (0,)))

    monkeypatch.setattr(fingerprint, "_source_digest", lambda: "digest")
    assert len({None, *(of(L.ActivationDescriptor, alpha) for alpha in (0.1, 0.1, 0.1 + 1e-12))}) == 3
    assert of(OwnDescriptor, 0.1) is None
    assert fingerprint.fingerprint(Namesake(L.ActivationDescriptor(function="relu"), (0,))) is None


def test_without_source_files_nothing_has_a_fingerprint(tmp_path, monkeypatch):
    monkeypatch.setattr(nw.core, "IMPORT_TIME", float("inf"))
    assert fingerprint._source_digest.__wrapped__()
    monkeypatch.setattr(L, "__path__", [str(tmp_path)])
    assert fingerprint._source_digest.__wrapped__() is None


_SCRIPT = """
import sys
from pathlib import Path
from unittest import mock

import numpy as np
from llvmlite import ir

import netwright as nw
from netwright.backends.cpu.runtime import fingerprint

nw.core.IMPORT_TIME += fingerprint._CLOCK_SECONDS - 0.02  # in place of waiting
exec(sys.argv[1])
network = nw.INetwork()
network.add_output("y", nw.layers.relu(network.add_input("x", nw.TensorInfo((1,)))))
with mock.patch.object(ir, "Module", wraps=ir.Module) as emitted:
    print(nw.compile(network, ["CpuAcc"]).run({"x": np.float32([-3])})["y"].item(), emitted.called)
"""
_EDIT = """
with Path("netwright/backends/common/formulas.py").open("a") as file:
    file.write("\\n_ACTIVATIONS[F.RELU] = lambda x, *rest: -x")
"""


@pytest.mark.slow
def test_a_warm_start_emits_nothing_and_sees_edits_to_the_source(folder, tmp_path):
    def start(before=""):
        command = [sys.executable, "-c", _SCRIPT, before]
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()

    for module in (nw, nw.layers, nw.backends, nw.strategies, nw.formats):
        shutil.copytree(
            Path(module.__file__).parent, tmp_path.joinpath(*module.__name__.split(".")), dirs_exist_ok=True
        )
    assert [start(), start()] == [["0.0", "True"], ["0.0", "False"]]
    assert start(_EDIT) == ["0.0", "True"]  # the old code, which must not be stored under the new source's name
    assert start() == ["3.0", "True"]
