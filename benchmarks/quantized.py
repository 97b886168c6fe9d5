"""The time of each model in int8, divided by its time in float32. The two take turns on CpuAcc.

A model is quantized on seeded random samples, which gives the layers that real ones would but not their accuracy.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from measuring import finish

import netwright as nw
from netwright.backends.cpu import host_target
from netwright.cli.arguments import dimension_sizes
from netwright.strategies.profiling.timing import durations
from netwright.strategies.sample_inputs import sample_inputs, sample_shapes

SAMPLES = 8


def seeded_samples(infos, dims):
    """`dims` are NAME=SIZE, and may name the sizes of other models."""
    own = {dim for info in infos.values() for dim in info.shape}
    shapes = sample_shapes(infos, {name: size for name, size in dimension_sizes(dims).items() if name in own}, {})
    return [sample_inputs(infos, shapes, seed=seed) for seed in range(SAMPLES)]


def turn(model, inputs):
    """The least seconds of a few runs, since disturbances only ever add time."""
    return min(durations(lambda: model.run(inputs), None, budget=0.05))


def misses_of(path, quantized_path, options):
    network = nw.load(path)
    samples = seeded_samples(network.input_infos, options.dim)
    quantized = nw.load(quantized_path) if quantized_path else nw.quantize(network, samples, target=options.target)
    models = [nw.compile(each, threads=options.threads) for each in (quantized, network)]
    int8, float32 = np.min([[turn(model, samples[0]) for model in models] for _ in range(options.rounds)], axis=0)
    print(f"{path.name}: {int8 / float32:.2f} ({int8 * 1e3:.3f} ms of {float32 * 1e3:.3f} ms)", flush=True)
    if int8 / float32 > options.at_most:
        yield f"{path.name} takes {int8 / float32:.2f} of its time in float32"
    if models[0].refusals:
        yield f"CpuAcc refuses {len(models[0].refusals)} layer(s) of {path.name} in int8"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="float32 models")
    parser.add_argument("--quantized", nargs="+", type=Path, help="the same models in int8, in place of quantizing")
    parser.add_argument("--target", help="as for nw.quantize")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=15, help="the turns that each model gets")
    parser.add_argument("--dim", action="append", default=[], metavar="NAME=SIZE", help="a symbolic size")
    parser.add_argument("--at-most", type=float, default=0.8, help="the target for each ratio")
    options = parser.parse_args()
    quantized = options.quantized or [None] * len(options.models)
    if min(options.threads, options.rounds) < 1 or len(quantized) != len(options.models):
        parser.error("--quantized takes a file for each model, and --threads and --rounds are at least 1")
    print(f"{host_target().cpu}, {options.threads} thread(s)")
    try:
        finish([miss for pair in zip(options.models, quantized, strict=True) for miss in misses_of(*pair, options)])
    except nw.NetwrightError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
