"""Check that building, validating, optimizing, saving and loading take time in proportion to the layers."""

import argparse
import tempfile
from pathlib import Path

from graphs import GRAPHS
from measuring import finish, timed

import netwright as nw

GROWTH = 10
MOST_TIME_GROWTH = 13


def step_seconds(build, size, path):
    seconds = {}
    seconds["build"], network = timed(build, size)
    seconds["validate"] = timed(nw.validate, network)[0]
    seconds["optimize"] = timed(nw.optimize, network)[0]
    seconds["save"] = timed(nw.save, network, path)[0]
    del network  # or the collector would walk two networks while loading
    seconds["load"] = timed(nw.load, path)[0]
    return seconds


def compare(build, size, repeats, path):
    """Each step's least seconds at both sizes. The sizes take turns, so that they meet the same disturbances."""
    step_seconds(build, 60, path)  # imports and caches would flatter the ratio
    runs = [[step_seconds(build, layers, path) for layers in (size, GROWTH * size)] for _ in range(repeats)]
    small, large = zip(*runs, strict=True)
    return {step: (min(run[step] for run in small), min(run[step] for run in large)) for step in small[0]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=list(GRAPHS))
    parser.add_argument("--layers", type=int, default=2000, help="the smaller size")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()

    misses = []
    print(f"{'graph':16}{'step':10}{arguments.layers:>10,}{GROWTH * arguments.layers:>10,}{'ratio':>8}")
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.graphs:
            times = compare(GRAPHS[name], arguments.layers, arguments.repeats, Path(folder, "network.nw"))
            for step, (small, large) in times.items():
                print(f"{name:16}{step:10}{small:9.3f}s{large:9.3f}s{large / small:8.1f}", flush=True)
                if large > MOST_TIME_GROWTH * small:
                    misses.append(f"{step} of {name} takes {large / small:.1f} times as long, over {MOST_TIME_GROWTH}")
    finish(misses)


if __name__ == "__main__":
    main()
