"""Measure what `verify=True` adds to optimizing, in plain runs of the network on CpuRef."""

import argparse
from pathlib import Path

from measuring import fastest, finish
from resnet import resnet50

import netwright as nw
from netwright.strategies.sample_inputs import sample_inputs, sample_shapes

MOST_RUNS = 10


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, nargs="?", help="by default, a ResNet-50 with seeded weights")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()

    network = nw.load(arguments.model) if arguments.model else resnet50()
    model, infos = nw.compile(network, ["CpuRef"], optimize=False), network.input_infos
    inputs = sample_inputs(infos, sample_shapes(infos, {}, {}), seed=0)
    model.run(inputs)  # the first run also plans
    run = fastest(arguments.repeats, model.run, inputs)
    report = nw.Report()
    plain = fastest(arguments.repeats, nw.optimize, network, report=report)
    verified = fastest(arguments.repeats, nw.optimize, network, verify=True, report=report)
    runs = (verified - plain) / run
    print(f"one run {run:.3f}s, optimizing {plain:.3f}s, with verify=True {verified:.3f}s")
    print(f"checking {len(report.rewrites)} rewrites costs {runs:.1f} runs")
    misses = [f"{len(report.unchecked)} rewrites were not checked"] if report.unchecked else []
    if runs > MOST_RUNS:
        misses.append(f"verifying costs {runs:.1f} runs, over {MOST_RUNS}")
    finish(misses)


if __name__ == "__main__":
    main()
