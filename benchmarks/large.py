"""A 3 GB network: the time to load it, and the private memory that optimizing and saving it take. Linux only.

    python benchmarks/large.py [--gigabytes 3] [--shapes many huge twins rewritten] [--folder FOLDER]

Each step runs in a fresh process. The folder needs room for three times the weights, and must be on a disk.
"""

import argparse
import math
import multiprocessing
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from measuring import finish

import netwright as nw
from netwright import layers as L

MOST_SECONDS, MOST_MEGABYTES = 1.0, 500
WIDTH = 2048


def normalized(x):
    mean, variance, beta, gamma = np.random.default_rng(0).uniform(0.5, 1.5, (4, x.info.shape[-1]))
    return L.batch_normalization(x, mean, variance, beta, gamma)


def many(x, weights):
    """Hundreds of matrices, half of them transposed views. Rules rewrite one in eight, and only biases of the rest."""
    for index, matrix in enumerate(weights.reshape(-1, WIDTH, WIDTH)):
        x = L.fully_connected(x, matrix.T if index % 2 else matrix)
        x = L.relu(L.relu(x + 0.5 if index % 8 else normalized(x)))
    return x


def huge(x, weights):
    """One transposed view, with rules firing around it."""
    return L.relu(L.relu(L.fully_connected(x * 1, weights.reshape(WIDTH, -1).T) + 0.5))


def twins(x, weights):
    """Two matrices that differ in their last element alone, so that looking for duplicates has to read them whole."""
    first, second = (half.reshape(-1, WIDTH) for half in weights.reshape(2, -1))
    return L.relu(L.relu(L.fully_connected(x, first) + L.fully_connected(x, second)))


def rewritten(x, weights):
    """Every matrix is rewritten three times."""
    for matrix in weights.reshape(-1, WIDTH, WIDTH):
        x = L.relu(normalized(L.fully_connected(x, L.transpose(x.network.add_constant(matrix), (1, 0)))) * 0.3)
    return x


SHAPES = {each.__name__: each for each in (many, huge, twins, rewritten)}


def write_weights(path, gigabytes, has_equal_halves):
    matrices = 2 * math.ceil(gigabytes * 1e9 / (8 * WIDTH * WIDTH))
    matrix = np.random.default_rng(0).standard_normal(WIDTH * WIDTH, np.float32) / 50
    with path.open("wb") as file:
        for index in range(matrices):
            matrix[0] = (index % (matrices // 2) if has_equal_halves else index) / matrices
            matrix[-1] = index == matrices - 1
            matrix.tofile(file)


def megabytes(field, process="self"):
    return int(re.search(rf"{field}:\s*(\d+) kB", Path(f"/proc/{process}/status").read_text())[1]) * 1024 / 1e6


def build_and_save(shape, raw, path):
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo((1, WIDTH)))
    network.add_output("y", SHAPES[shape](x, np.memmap(raw, np.float32, "r")))
    start = time.perf_counter()
    nw.save(network, path)
    return {"save": time.perf_counter() - start}


def load_optimize_and_save(path, target):
    resident, start, busy = megabytes("RssFile"), time.perf_counter(), time.process_time()
    network = nw.load(path)
    figures = {"load": time.perf_counter() - start, "busy": time.process_time() - busy}
    figures["read"] = megabytes("RssFile") - resident
    start, report = time.perf_counter(), nw.Report()
    optimized = nw.optimize(network, report=report)
    nw.save(optimized, target)
    made = constants(optimized).items() - constants(network).items()
    return figures | {
        "again": time.perf_counter() - start,
        "rewrites": len(report.rewrites),
        "made": sum(size for _, size in made) / 1e6,
    }


def constants(network):
    tensors = (slot.const_tensor for layer in network.layers for slot in layer.outputs)
    return {id(tensor): tensor.info.nbytes for tensor in tensors if tensor}


def in_fresh_process(function, *arguments):
    """Its figures and its peak of private memory, which is sampled from outside since Linux does not record it."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        future, peak = pool.submit(function, *arguments), 0.0
        (process,) = multiprocessing.active_children()
        while not future.done():
            peak = max(peak, megabytes("RssAnon", process.pid))
            time.sleep(0.02)
        return future.result() | {"peak": peak}


def measure(shape, gigabytes, folder):
    raw, path, target = (folder / name for name in ("weights.bin", "large.nw", "optimized.nw"))
    write_weights(raw, gigabytes, has_equal_halves=shape == "twins")
    first = in_fresh_process(build_and_save, shape, raw, path)
    raw.unlink()
    second, size = in_fresh_process(load_optimize_and_save, path, target), path.stat().st_size / 1e6
    beyond = second["peak"] - second["made"]
    print(
        f"{shape}: {size:,.0f} MB saved in {first['save']:.1f} s with a peak of {first['peak']:.0f} MB; "
        f"loaded in {second['load']:.2f} s ({second['busy']:.2f} s of CPU), mapping in {second['read']:.0f} MB; "
        f"{second['rewrites']} rewrites and a save in {second['again']:.1f} s with a peak of {second['peak']:,.0f} MB, "
        f"{beyond:.0f} MB beyond {second['made']:,.0f} MB of new weights",
        flush=True,
    )
    targets = {
        f"loading takes under {MOST_SECONDS} s": second["load"] < MOST_SECONDS,
        "loading leaves the weights unread": second["read"] < 50,
        "rules fire": second["rewrites"] > 0,
        f"private memory stays under {MOST_MEGABYTES} MB": max(first["peak"], beyond) < MOST_MEGABYTES,
    }
    return [f"{shape}: {target}" for target, is_met in targets.items() if not is_met]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--gigabytes", type=float, default=3.0)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--folder", type=Path, help="for the temporary files")
    options, misses = parser.parse_args(), []
    for name in options.shapes:
        with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
            misses += measure(name, options.gigabytes, Path(scratch))
    finish(misses)
