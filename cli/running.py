"""The subcommands that run models."""

from pathlib import Path
from typing import Annotated

import typer

import netwright as nw
from netwright.cli import arguments, reports
from netwright.cli.failures import advising, command
from netwright.cli.options import (
    Dims,
    Inputs,
    Model,
    Plugins,
    Seed,
    Shapes,
    Threads,
    inputs_for,
)
from netwright.cli.printing import say
from netwright.formats import tensor_files
from netwright.strategies.sample_inputs import DEFAULT_SIZE
from netwright.strategies.summary import Summary

DIVERGED = 3


def run(
    context: typer.Context,
    model: Model,
    inputs: Inputs = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Write the outputs to a .npz file, or the only one to .npy."
        ),
    ] = None,
    seed: Seed = 0,
    dim: Dims = None,
    shape: Shapes = None,
    backends: Annotated[
        list[str] | None,
        typer.Option(
            "--backends", "--backend", metavar="A,B", help="In order of preference; CpuAcc,CpuRef by default."
        ),
    ] = None,
    threads: Threads = None,
    optimize: Annotated[bool, typer.Option(help="Whether to optimize the model first.")] = True,
    fast_math: Annotated[
        bool, typer.Option(help="Whether to allow Winograd convolution, which spreads NaN and infinity over a tile.")
    ] = True,
    placement: Annotated[
        bool, typer.Option("--placement", help="Show each layer's backend, and the reason for each fallback.")
    ] = False,
    plugins: Plugins = None,
) -> None:
    """Run a model on NumPy files or on random inputs."""
    with command(context, plugins):
        network = nw.load(model)
        infos = network.input_infos
        if output:
            tensor_files.check_holds(output, network.output_infos)
        arrays = inputs_for(infos, inputs, dim, shape, seed)
        with advising(f"The model has StandIn layers. {reports.PLUGIN_HINT}", bool(Summary.of(network).stand_ins)):
            chosen = arguments.backend_list(backends) if backends else None
            compiled = nw.compile(network, chosen, threads, optimize, fast_math=fast_math)
        sizes_were_chosen = not inputs and not all(info.is_static for info in infos.values())
        with advising(f"Symbolic sizes are {DEFAULT_SIZE} unless --dim or --shape sets them.", sizes_were_chosen):
            results = compiled.run(arrays)
        if output:  # before any printing, which a closed pipe would end
            tensor_files.write_outputs(output, results)
        if not inputs:
            reports.tensors(f"Random inputs (seed {seed})", arrays)
        if placement:
            reports.placement(compiled)
        if output:
            say(f"Wrote {output}")
        else:
            reports.tensors("Outputs", results)


def compare(
    context: typer.Context,
    model: Model,
    other: Annotated[
        Path | None,
        typer.Argument(metavar="[OTHER]", help="A second model. Without it, MODEL is compared with itself."),
    ] = None,
    backends: Annotated[
        list[str] | None,
        typer.Option("--backends", "--backend", metavar="A,B", help="The first side's; CpuRef by default."),
    ] = None,
    against: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="The second side's backends: the first's for OTHER, or else CpuAcc,CpuRef."),
    ] = None,
    inputs: Inputs = None,
    seed: Seed = 0,
    dim: Dims = None,
    shape: Shapes = None,
    tolerance: Annotated[
        float, typer.Option(min=0, metavar="SHARE", help="A layer's allowed error, as a share of its largest value.")
    ] = 0.0,
    threads: Threads = None,
    optimize: Annotated[
        bool | None,
        typer.Option("--optimize/--no-optimize", help="Whether to optimize the second side; by default not OTHER."),
    ] = None,
    every_row: Annotated[bool, typer.Option("--all", help="Show every paired tensor.")] = False,
    plugins: Plugins = None,
) -> None:
    """Find the first layer at which two models, or two lists of backends, give different results."""
    with command(context, plugins):
        network = nw.load(model)
        comparison = nw.compare(
            network,
            other,
            inputs_for(network.input_infos, inputs, dim, shape, seed) if inputs or dim or shape else None,
            seed=seed,
            backends=arguments.backend_list(backends or ["CpuRef"]),
            against=arguments.backend_list(against) if against else None,
            tolerance=tolerance,
            threads=threads,
            optimize=optimize,
        )
        say(f"{comparison.table()}\n{comparison.verdict}" if every_row else str(comparison))
    if comparison.first_divergence:
        raise typer.Exit(DIVERGED)
