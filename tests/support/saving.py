"""Each kind of save, and a program that kills and starves them: `python -m support.saving FOLDER`."""

import gc
import io
import itertools
import os
import resource
import signal
import sys
from pathlib import Path
from unittest import mock

import netwright as nw
from netwright import layers as L
from netwright.backends.cpu.runtime.cache import DiskCache
from netwright.cli.tensor_files import write_outputs
from netwright.formats.onnx.writing import files
from support.interrupting import Strike
from support.networks import normal, start

MODELS = ["m.nw", "m.onnx", "external.onnx", "m.tflite", "m.armnn"]
KINDS = [*MODELS, "growing.onnx", "shrinking.onnx", "y.npy", "y.npz", "y.csv", "kernel"]
_WRITING = {"open", "write", "flush", "fsync", "chmod", "replace", "unlink", "mkdir", "tofile", "serialize_file"}


def weights(version):
    return normal(30 + version, 40, seed=version)


def save_network(network, path, version):
    is_external = {"external": True, "growing": version > 0, "shrinking": version == 0}.get(path.stem)
    with mock.patch.object(files, "LARGEST_INSIDE", 0 if is_external else files.LARGEST_INSIDE):
        nw.save(network, path)


def saver(path, version):
    """The function that writes this version of the file, with everything else done beforehand."""
    if path.name == "kernel":
        return lambda: DiskCache(path.parent).get(str(version), weights(version).tobytes)
    if path.stem == "y":
        return lambda: write_outputs(path, {"y": weights(version)})
    network, x = start(2, 40)
    network.add_output("y", L.fully_connected(x, weights(version)))
    network.metadata.update({"tflite.file.labels.txt": b"cat\ndog\n"} if path.suffix == ".tflite" else {})
    return lambda: save_network(network, path, version)


def contents(folder):
    return {each.name: each.read_bytes() for each in folder.iterdir()}


def restore(folder, saved):
    for each in folder.iterdir():
        each.unlink()
    for name, content in saved.items():
        (folder / name).write_bytes(content)
        (folder / name).chmod(0o600)


def old_and_new(path):
    """The folder's contents before and after the save of version 1 over version 0, and that save."""
    saver(path, 0)()
    old, save = contents(path.parent), saver(path, 1)
    save()
    return old, contents(path.parent), save


def writes(function):
    owner = getattr(function, "__self__", None)
    return getattr(function, "__name__", None) in _WRITING and not isinstance(owner, str | bytes | io.BytesIO)


def has_written(_, event, function):
    return event == "c_return" and writes(function)


def status_of_child(work):
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    status = 1
    try:
        work()
        status = 0
    except nw.FileError:
        status = 2
    finally:
        os._exit(status)


def kill_at_each_step(path, old, new, save):
    outcomes = set()
    for step in itertools.count(1):
        restore(path.parent, old)
        strike = Strike(step, lambda: signal.raise_signal(signal.SIGKILL), has_written)
        status = status_of_child(lambda strike=strike: strike.during(save))
        if status == 0:
            break
        assert status == -signal.SIGKILL, status
        found = contents(path.parent).items()
        assert old.items() <= found or new.items() <= found, f"step {step} leaves neither version"
        assert all(content in (old.get(name), new.get(name)) for name, content in found if name in old | new)
        outcomes.add(new.items() <= found)
    assert outcomes == {False, True}


def fill_the_disk(path, old, new, save):
    """Past the limit a write fails, or, if the signal is not ignored, the process dies in the middle of it."""
    size = max(len(content) for name, content in new.items() if content != old.get(name))
    for room, handler in [*((each, signal.SIG_IGN) for each in (0, size // 2, size - 1)), (size // 2, signal.SIG_DFL)]:

        def starved(room=room, handler=handler):
            signal.signal(signal.SIGXFSZ, handler)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
            save()

        restore(path.parent, old)
        status = status_of_child(starved)
        if handler == signal.SIG_DFL:
            assert status == -signal.SIGXFSZ and old.items() <= contents(path.parent).items(), (room, status)
        else:
            # The kernel cache does without the disk.
            assert status == (0 if path.name == "kernel" else 2) and contents(path.parent) == old, (room, status)


if __name__ == "__main__":
    gc.disable()  # each child would collect the same garbage again
    for kind in KINDS:
        target = Path(sys.argv[1], kind, kind)
        target.parent.mkdir()
        versions = old_and_new(target)
        kill_at_each_step(target, *versions)
        fill_the_disk(target, *versions)
        print(kind, flush=True)
