"""Implements `profile` and `bench`, which time models."""

import time
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import netwright as nw
from netwright.cli import options
from netwright.cli.frame import command
from netwright.cli.models import advising_on_chosen, compiled_for, inputs_to_time, load_model, preparation
from netwright.cli.reports.models import types_of
from netwright.cli.reports.runs import Benchmark, Placement, Profiling, Spread, devices_of
from netwright.core.progress import doing
from netwright.strategies.profiling.profiler import without_provenance
from netwright.strategies.profiling.timing import durations, rewinder

_BENCH_SECONDS = 2.0


def profile(
    context: typer.Context,
    model: options.Model,
    inputs: options.Inputs = None,
    mean: options.Mean = None,
    scale: options.Scale = None,
    quantize: options.Quantize = False,
    seed: options.Seed = 0,
    dim: options.TimingDims = None,
    shape: options.Shapes = None,
    backends: options.Backends = None,
    device: options.Device = None,
    threads: options.Threads = None,
    optimize: options.Optimize = True,
    fast_math: options.FastMath = True,
    runs: options.Runs = None,
    top: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Show only the N slowest rows and scopes.")
    ] = None,
    depth: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Show the sums of only N levels of scopes.")
    ] = None,
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE.json", help="Write the last run as a Chrome trace.")
    ] = None,
    signature: options.Signature = None,
    in_json: options.Json = False,
    plugins: options.Plugins = None,
) -> None:
    """Show the time, backend, GFLOP/s and memory of each layer, the sums by scope, and the reason for each fallback."""
    with command(context, plugins, in_json) as publish:
        nw.require(not trace or trace.suffix.lower() == ".json", f"{trace}: a trace is JSON; end its name with .json")
        network = without_provenance(load_model(model, signature, shape))
        arrays, chosen = inputs_to_time(network, inputs, preparation(inputs, mean, scale, quantize), dim, shape, seed)
        compiled = compiled_for(network, backends, device, threads, optimize, fast_math)
        with advising_on_chosen(chosen):
            result = nw.profile(compiled, arrays, runs=runs)
        if trace:  # before any printing, which a closed pipe would end
            result.write_trace(trace)
        report = Profiling(
            inputs=types_of(arrays),
            chosen_shapes=chosen,
            devices=devices_of(compiled),
            profile=result,
            written=trace,
            top=top,
            depth=depth,
        )
        publish(report)


def bench(
    context: typer.Context,
    model: options.Model,
    inputs: options.Inputs = None,
    mean: options.Mean = None,
    scale: options.Scale = None,
    quantize: options.Quantize = False,
    seed: options.Seed = 0,
    dim: options.TimingDims = None,
    shape: options.Shapes = None,
    backends: options.Backends = None,
    device: options.Device = None,
    threads: options.Threads = None,
    optimize: options.Optimize = True,
    fast_math: options.FastMath = True,
    runs: options.Runs = None,
    signature: options.Signature = None,
    in_json: options.Json = False,
    plugins: options.Plugins = None,
) -> None:
    """Time a model: from loading to the first result, and then each run."""
    with command(context, plugins, in_json) as publish:
        start = time.perf_counter()
        network = load_model(model, signature, shape)
        loading = time.perf_counter() - start
        arrays, chosen = inputs_to_time(network, inputs, preparation(inputs, mean, scale, quantize), dim, shape, seed)
        start = time.perf_counter()
        compiled = compiled_for(network, backends, device, threads, optimize, fast_math)
        rewind = rewinder(compiled)
        with advising_on_chosen(chosen), doing("Running"):
            compiled.run(arrays)
        starting = time.perf_counter() - start
        seconds = durations(lambda: compiled.run(arrays), runs, _BENCH_SECONDS, rewind)
        report = Benchmark(
            inputs=types_of(arrays),
            chosen_shapes=chosen,
            devices=devices_of(compiled),
            layer_counts=Placement.of(compiled).layer_counts,
            runs=len(seconds),
            threads=compiled.assignment.factories[0].options.threads,
            loading_seconds=loading,
            first_result_seconds=loading + starting,
            seconds=Spread(*np.percentile(seconds, (0, 25, 50, 75, 100)).tolist()),
        )
        publish(report)
