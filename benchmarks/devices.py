"""GpuAcc and GpuFsa beside CpuRef and CpuAcc: times and their ratios, kernels launched, and the time to start.

Each backend has CpuRef as its fallback. By default, a ResNet-50 with seeded weights.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
from measuring import finish
from peers import agree, seeded_inputs, turn, write_resnet50

import netwright as nw
from netwright.cli.printing import section
from netwright.core.runtime.backend import registered_backends

BACKENDS = ["CpuRef", "CpuAcc", "GpuAcc", "GpuFsa"]
# Ours, pyopencl's, and those of PoCL and of NVIDIA's driver.
CACHE_VARIABLES = ["NETWRIGHT_CACHE_DIR", "XDG_CACHE_HOME", "POCL_CACHE_DIR", "CUDA_CACHE_PATH"]


def compiled(network, backend, options):
    return nw.compile(network, [backend, "CpuRef"], options.threads, device=options.device)


def seconds_to_start(path, backend, options):
    """Up to the first result, since a driver may put off compiling until a kernel is launched."""
    network = nw.load(path)
    inputs = seeded_inputs(network.input_infos, options.dim)
    start = time.perf_counter()
    compiled(network, backend, options).run(inputs)
    return time.perf_counter() - start


def starts_of(path, backend, options):
    """Two new processes, one after the other, with caches that are empty at first."""
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, dict.fromkeys(CACHE_VARIABLES, folder)):
        for _ in range(2):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                yield pool.submit(seconds_to_start, path, backend, options).result()


def kernels_launched(model, inputs):
    from netwright.backends.opencl.commands import Launch

    with mock.patch.object(Launch, "enqueue", autospec=True, side_effect=Launch.enqueue) as enqueue:
        model.run(inputs)
    return enqueue.call_count


def misses_of(path, options):
    network = nw.load(path)
    inputs = seeded_inputs(network.input_infos, options.dim)
    models = {backend: compiled(network, backend, options) for backend in BACKENDS}
    results = {backend: model.run(inputs).values() for backend, model in models.items()}
    if wrong := [backend for backend in BACKENDS if not all(map(agree, results[backend], results["CpuRef"]))]:
        yield f"{path.name} gives other results on {' and '.join(wrong)} than on CpuRef, so it was not timed"
        return
    runs = [lambda model=model: model.run(inputs) for model in models.values()]
    turns = dict(zip(BACKENDS, np.transpose([list(map(turn, runs)) for _ in range(options.rounds)]), strict=True))

    def ratio(backend, other):
        return np.median(turns[backend] / turns[other])

    baselines = BACKENDS[:-1]
    rows = [["backend", "ms", *(f"/ {each}" for each in baselines), "layers", "kernels", "cold start", "cached start"]]
    for backend, model in models.items():
        starts = ["-"] * 2 if options.no_start else [f"{s:.2f} s" for s in starts_of(path, backend, options)]
        ratios = [f"{ratio(backend, other):.2f}" for other in baselines]
        layers = f"{list(model.placement.values()).count(backend)} of {len(model.placement)}"
        kernels = kernels_launched(model, inputs) or "-"
        rows.append([backend, f"{np.median(turns[backend]) * 1e3:.3f}", *ratios, layers, kernels, *starts])
    section(path.name, rows)
    for backend, other in ("GpuAcc", "CpuRef"), ("GpuFsa", "CpuRef"), ("GpuFsa", "GpuAcc"):
        if ratio(backend, other) > options.at_most:
            yield f"{path.name} takes {ratio(backend, other):.2f} of {other}'s time on {backend}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="model files")
    parser.add_argument("--device", help="a number from `netwright backends`, or a part of a name")
    parser.add_argument("--threads", type=int, help="for CpuRef and CpuAcc; every core by default, as drivers use")
    parser.add_argument("--rounds", type=int, default=9, help="the turns that each backend gets")
    parser.add_argument("--dim", action="append", default=[], metavar="NAME=SIZE", help="a symbolic size")
    parser.add_argument("--no-start", action="store_true", help="leave out the cold and cached starts, which are slow")
    parser.add_argument("--at-most", type=float, default=1.0, help="the target for Gpu* / CpuRef and GpuFsa / GpuAcc")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds is at least 1")
    try:
        settings = nw.BackendOptions(threads=nw.Executor(threads=options.threads).threads, device=options.device)
        devices = [(backend, registered_backends()[backend](settings).device) for backend in BACKENDS]
        section(f"Devices, with {settings.threads} thread(s) on the host", devices)
        with tempfile.TemporaryDirectory() as folder:
            paths = options.models or [write_resnet50(Path(folder) / "resnet50.onnx")]
            finish([miss for path in paths for miss in misses_of(path, options)])
    except nw.NetwrightError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
