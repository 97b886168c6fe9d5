"""Implements `run` and `compare`, which run models."""

import os
from pathlib import Path
from typing import Annotated

import typer

import netwright as nw
from netwright.cli import arguments, options, tensor_files
from netwright.cli.frame import DIVERGED, command
from netwright.cli.models import advising_on_sizes, compiled_for, inputs_for, load_model, preparation
from netwright.cli.reports.runs import Divergences, Placement, Run, Values
from netwright.core.progress import doing


def _targets(outputs: list[str], network: nw.INetwork) -> list[tuple[list[str], Path]]:
    """Pair each `--output` file with the names of its outputs, and refuse any that could not hold them."""
    targets = [arguments.output_target(text, network.output_infos) for text in outputs]
    files = [os.path.realpath(path) for _, path in targets]
    for (names, path), file in zip(targets, files, strict=True):
        tensor_files.check_holds(path, names)
        nw.require(files.count(file) == 1, f"{path}: is given twice with --output; give each output its own file")
    return targets


def run(
    context: typer.Context,
    model: options.Model,
    inputs: options.Inputs = None,
    mean: options.Mean = None,
    scale: options.Scale = None,
    quantize: options.Quantize = False,
    outputs: Annotated[
        list[str] | None,
        typer.Option(
            "--output",
            "-o",
            metavar="[NAME=]FILE",
            help="Write the outputs to a .npz file, or one to .npy, .txt, .csv or .tsv. Repeatable.",
        ),
    ] = None,
    dequantize: Annotated[bool, typer.Option("--dequantize", help="Give quantized outputs as real numbers.")] = False,
    seed: options.Seed = 0,
    dim: options.Dims = None,
    shape: options.Shapes = None,
    backends: options.Backends = None,
    device: options.Device = None,
    threads: options.Threads = None,
    optimize: options.Optimize = True,
    fast_math: options.FastMath = True,
    placement: Annotated[
        bool, typer.Option("--placement", help="Show each layer's backend, each fallback's reason and each edge.")
    ] = False,
    signature: options.Signature = None,
    in_json: options.Json = False,
    plugins: options.Plugins = None,
) -> None:
    """Run a model on NumPy files, images, numbers in text, or random inputs."""
    with command(context, plugins, in_json) as publish:
        network = load_model(model, signature, shape)
        targets = _targets(outputs or [], network)
        arrays = inputs_for(network, inputs, preparation(inputs, mean, scale, quantize), dim, shape, seed)
        compiled = compiled_for(network, backends, device, threads, optimize, fast_math)
        with advising_on_sizes(compiled, inputs), doing("Running"):
            results = compiled.run(arrays)
        if dequantize:
            infos = network.output_infos
            results = {name: tensor_files.real_values(results[name], info) for name, info in infos.items()}
        for names, path in targets:  # before any printing, which a closed pipe would end
            tensor_files.write_outputs(path, {name: results[name] for name in names})
        report = Run(
            seed=None if inputs else seed,
            inputs=[Values.of(*each) for each in arrays.items()],
            outputs=[Values.of(*each) for each in results.items()],
            placement=Placement.of(compiled) if placement else None,
            written=[path for _, path in targets],
        )
        publish(report)


def compare(
    context: typer.Context,
    model: options.Model,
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
    inputs: options.Inputs = None,
    mean: options.Mean = None,
    scale: options.Scale = None,
    quantize: options.Quantize = False,
    seed: options.Seed = 0,
    dim: options.Dims = None,
    shape: options.Shapes = None,
    tolerance: Annotated[
        float, typer.Option(min=0, metavar="SHARE", help="A layer's allowed error, as a share of its largest value.")
    ] = 0.0,
    device: options.Device = None,
    threads: options.Threads = None,
    optimize: Annotated[
        bool | None,
        typer.Option("--optimize/--no-optimize", help="Whether to optimize the second side; by default not OTHER."),
    ] = None,
    every_row: Annotated[bool, typer.Option("--all", help="Show every paired tensor.")] = False,
    signature: options.Signature = None,
    in_json: options.Json = False,
    plugins: options.Plugins = None,
) -> None:
    """Find the first layer at which two models, or two lists of backends, give different results."""
    with command(context, plugins, in_json) as publish:
        network, prepared = load_model(model, signature, shape), preparation(inputs, mean, scale, quantize)
        comparison = nw.compare(
            network,
            load_model(other, None, shape) if other else None,
            inputs_for(network, inputs, prepared, dim, shape, seed) if inputs or dim or shape else None,
            seed=seed,
            backends=arguments.backend_list(backends or ["CpuRef"]) or (),
            against=arguments.backend_list(against),
            tolerance=tolerance,
            threads=threads,
            device=device,
            optimize=optimize,
        )
        publish(Divergences(comparison.first_divergence is not None, comparison, every_row))
    if comparison.first_divergence:
        raise typer.Exit(DIVERGED)
