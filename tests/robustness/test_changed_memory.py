"""Nothing that happens to a file or to the caller's arrays changes a network unnoticed."""

import mmap
import os
import shutil
import tracemalloc

import numpy as np
import onnx
import pytest

import netwright as nw
from netwright import layers as L
from netwright.core.types import storage
from support.networks import normal, start

KINDS = ["m.nw", "m.tflite", "m.onnx", "external.onnx", "m.armnn"]
MAPPED = ["m.nw", "m.tflite", "external.onnx"]
X = normal(1, 64)


def saved(folder, name, weights):
    folder.mkdir()
    network, x = start(1, 64)
    network.add_output("y", L.fully_connected(x, weights))
    nw.save(network, folder / name)
    if name == "external.onnx":
        onnx.save(onnx.load(folder / name), folder / name, save_as_external_data=True, location="weights")
    return folder / name


def copy_over(source, target, copy=shutil.copyfile):
    for each in source.parent.iterdir():
        copy(each, target.parent / each.name)


@pytest.fixture
def every_file_is_very_large(monkeypatch):
    monkeypatch.setattr(storage, "LARGEST_READ_WHOLE", 1000)


@pytest.mark.parametrize("rows", [300, 2])
@pytest.mark.parametrize("name", KINDS)
def test_a_file_of_ordinary_size_can_be_written_over(name, rows, tmp_path):
    weights = normal(300, 64)
    network = nw.load(path := saved(tmp_path / "live", name, weights))
    model = nw.compile(network, ["CpuRef"])
    copy_over(saved(tmp_path / "new", name, normal(rows, 64, seed=5)), path)
    nw.save(network, tmp_path / "again.nw")
    for each in (model, nw.compile(nw.load(tmp_path / "again.nw"), ["CpuRef"])):
        np.testing.assert_allclose(each.run({"x": X})["y"], X @ weights.T, atol=1e-4)


@pytest.mark.parametrize("rows", [300, 20])
@pytest.mark.parametrize("name", MAPPED)
@pytest.mark.parametrize("backend", ["CpuRef", "CpuAcc"])
def test_a_change_to_a_mapped_file_is_noticed(backend, name, rows, tmp_path, every_file_is_very_large):
    network = nw.load(path := saved(tmp_path / "live", name, normal(300, 64)))
    model = nw.compile(network, [backend])
    model.run({"x": X})
    copy_over(saved(tmp_path / "new", name, normal(rows, 64, seed=5)), path)
    saves = [lambda suffix=suffix: nw.save(network, tmp_path / f"out.{suffix}") for suffix in ("nw", "onnx", "tflite")]
    for use in (lambda: model.run({"x": X}), lambda: nw.compile(network), *saves):
        with pytest.raises(nw.FileError, match=r"live.*written to since it was loaded.*load it again"):
            use()
    assert not list(tmp_path.glob("out.*"))


def test_a_copy_that_keeps_the_time_and_the_size_is_noticed(tmp_path, every_file_is_very_large):
    path, other = (saved(tmp_path / str(seed), "m.tflite", normal(300, 64, seed=seed)) for seed in (1, 2))
    for each in (path, other):
        os.utime(each, (0, 0))
    model = nw.compile(nw.load(path), ["CpuRef"])
    shutil.copy2(other, path)
    with pytest.raises(nw.FileError, match="written to"):
        model.run({"x": X})


@pytest.mark.parametrize("name", MAPPED)
def test_a_mapped_file_can_be_renamed_over_and_deleted(name, tmp_path, every_file_is_very_large):
    weights = normal(300, 64)
    model = nw.compile(nw.load(path := saved(tmp_path / "live", name, weights)), ["CpuRef"])
    copy_over(saved(tmp_path / "new", name, -weights), path, os.replace)
    shutil.rmtree(path.parent)
    np.testing.assert_allclose(model.run({"x": X})["y"], X @ weights.T, atol=1e-4)


def test_the_callers_own_mapping_is_copied_or_watched(tmp_path, monkeypatch):
    np.save(path := tmp_path / "w.npy", weights := normal(300, 64))
    copied = nw.ConstTensor(np.load(path, mmap_mode="r"))
    monkeypatch.setattr(storage, "LARGEST_READ_WHOLE", 1000)
    watched = nw.ConstTensor(np.load(path, mmap_mode="r")[10:].T)
    np.save(path, weights[:3])
    np.testing.assert_array_equal(copied.array, weights)
    with pytest.raises(nw.FileError, match=r"w\.npy"):
        _ = watched.array


def locked(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "memory", [lambda: np.zeros(256, np.uint8), lambda: bytearray(256), lambda: mmap.mmap(-1, 256)]
)
@pytest.mark.parametrize(
    "view",
    [
        lambda values: locked(values[:]),
        lambda values: locked(values[:])[::2].T,
        lambda values: np.broadcast_to(values, (3, 64)),
        lambda values: np.frombuffer(memoryview(values).toreadonly(), "f"),
        lambda values: np.lib.stride_tricks.sliding_window_view(values, 3),
        lambda values: values.reshape(8, 8).diagonal(),
        lambda values: locked(values[5, ...]),
    ],
)
def test_a_read_only_view_of_writeable_memory_is_copied(memory, view):
    values = np.frombuffer(memory(), "f")
    values[:] = np.arange(64)
    tensor, expected = nw.ConstTensor(view(values)), view(values).copy()
    values[:] = -1
    np.testing.assert_array_equal(tensor.array, expected, strict=True)


def test_memory_that_is_read_only_throughout_is_shared():
    for array in (locked(np.arange(64.0))[::2], np.frombuffer(bytes(256), "f").reshape(8, 8).T):
        assert np.shares_memory(nw.ConstTensor(array).array, array)


def test_the_copy_of_a_broadcast_array_holds_no_repeats():
    tracemalloc.start()
    tensor = nw.ConstTensor(np.broadcast_to(np.arange(4.0), (2**24, 4)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20
    assert tensor.array[-1].tolist() == [0, 1, 2, 3]
