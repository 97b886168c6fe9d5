"""Resident memory and threads over 10,000 runs and 200 compile-and-drop cycles, on each backend. It needs Linux.

python benchmarks/leaks.py [--backends CpuAcc GpuAcc] [--loads runs same] [--runs 10000] [--cycles 200]
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
from measuring import finish
from startup import in_fresh_process

import netwright as nw
from netwright import layers as L

MOST_GROWTH = 1.05
WARM_UP = 0.2  # of the count, and in addition to it


def network_of(rows, width):
    """A fully connected layer of `width` x 1024 weights, a softmax and a state."""
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo((rows, 1024)))
    scores = L.softmax(L.fully_connected(x, np.full((width, 1024), 0.01, np.float32)))
    last = L.read_state(network.add_constant(np.zeros((rows, width), np.float32)), "last")
    L.write_state(last, scores)
    network.add_output("scores", scores)
    network.add_output("last", last)
    return network, {"x": np.ones((rows, 1024), np.float32)}


def running(backends):
    network, inputs = network_of(8, 32)
    model = nw.compile(network, backends, threads=2)
    return lambda _: model.run(inputs)


def cycling(sizes):
    def load(backends):
        def cycle(index):
            network, inputs = network_of(*sizes(index))
            nw.compile(network, backends, threads=2).run(inputs)
            network.release_weights()

        return cycle

    return load


LOADS = {
    "runs": running,
    "same": cycling(lambda _: (1, 1024)),
    "differing": cycling(lambda index: (1, 1024 - index % 1024)),
}


def usage():
    """Resident MiB, and threads, those of native libraries included."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmRSS"].split()[0]) / 1024, int(status["Threads"])


def measure(backend, load, count):
    """The peaks of the warm-up and of what follows. Nothing here calls the garbage collector."""
    step, early = LOADS[load]([backend, "CpuRef"]), int(count * WARM_UP)
    samples = np.zeros((early + count, 2))
    for index in range(early + count):
        step(index)
        samples[index] = usage()
    return samples[:early].max(axis=0), samples[early:].max(axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--backends", nargs="+", default=["CpuRef", "CpuAcc", "GpuAcc", "GpuFsa"])
    parser.add_argument("--loads", nargs="+", choices=LOADS, default=list(LOADS))
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--cycles", type=int, default=200)
    arguments, misses = parser.parse_args(), []
    for backend in arguments.backends:
        for load in arguments.loads:
            count = arguments.runs if load == "runs" else arguments.cycles
            with tempfile.TemporaryDirectory() as cache:
                os.environ["NETWRIGHT_CACHE_DIR"] = cache
                (before, threads), (after, threads_after) = in_fresh_process(measure, backend, load, count)
            line = f"{backend} {load:9} x {count}: {before:.1f} to {after:.1f} MiB ({after / before:.3f}), "
            line += f"{threads:.0f} to {threads_after:.0f} threads"
            print(line, flush=True)
            if after > MOST_GROWTH * before or threads_after > threads:
                misses.append(line)
    finish(misses)


if __name__ == "__main__":
    main()
