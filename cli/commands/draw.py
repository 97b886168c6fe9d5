"""Implements `draw`, which writes a picture of a model."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import netwright as nw
from netwright.cli import arguments, options
from netwright.cli.frame import command
from netwright.cli.models import advising_on_chosen, compiled_for, inputs_for, inputs_to_time, load_model, preparation
from netwright.cli.printing import say
from netwright.strategies.drawing.colors import ColorSource
from netwright.strategies.drawing.visualizer import format_for


class ColorBy(StrEnum):
    """The choices of `--color-by`."""

    FAMILY = "family"
    BACKEND = "backend"
    TIME = "time"
    ERROR = "error"
    RULE = "rule"


def draw(
    context: typer.Context,
    model: options.Model,
    out: Annotated[Path | None, typer.Argument(metavar="[OUT]", help="A .html, .svg or .dot file to write.")] = None,
    output: options.TargetOption = None,
    color_by: Annotated[
        ColorBy,
        typer.Option(
            case_sensitive=False,
            help="What colours stand for. `error` is against CpuRef, and `rule` is what `optimize` would rewrite.",
        ),
    ] = ColorBy.FAMILY,
    before: Annotated[
        Path | None, typer.Option(metavar="EARLIER", help="Draw an earlier model beside MODEL, and mark what changed.")
    ] = None,
    depth: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Show N levels of scopes, the last as closed boxes. 0 ignores scopes."),
    ] = None,
    inputs: options.Inputs = None,
    mean: options.Mean = None,
    scale: options.Scale = None,
    quantize: options.Quantize = False,
    seed: options.Seed = 0,
    dim: options.Dims = None,
    shape: options.Shapes = None,
    backends: options.Backends = None,
    device: options.Device = None,
    threads: options.Threads = None,
    signature: options.Signature = None,
    plugins: options.Plugins = None,
) -> None:
    """Draw a model as an HTML page with pan, zoom and search, as SVG, or as DOT."""
    with command(context, plugins):
        target = arguments.output_path(out, output)
        format_for(target)  # before a model is timed for nothing
        runs = color_by in (ColorBy.TIME, ColorBy.ERROR)
        compiles = runs or color_by is ColorBy.BACKEND
        nw.require(runs or not (inputs or dim or shape), "--input, --dim and --shape are for --color-by time or error")
        nw.require(
            compiles or not (backends or device or threads),
            "--backends, --device and --threads are for --color-by backend, time or error",
        )
        network, earlier = load_model(model, signature, shape), load_model(before, signature, shape) if before else None
        network.name = network.name or model.stem
        prepared = preparation(inputs, mean, scale, quantize)
        source: ColorSource | None = None
        if color_by is ColorBy.RULE:
            nw.optimize(earlier or network, report=(source := nw.Report()))
        elif color_by is ColorBy.ERROR:
            source = nw.compare(
                earlier or network,
                network if earlier else None,
                inputs_for(network, inputs, prepared, dim, shape, seed) if inputs or dim or shape else None,
                against=arguments.backend_list(backends),
                seed=seed,
                threads=threads,
                device=device,
            )
        elif compiles:
            source = compiled = compiled_for(network, backends, device, threads, optimize=True, fast_math=True)
            if runs:
                arrays, chosen = inputs_to_time(network, inputs, prepared, dim, shape, seed)
                with advising_on_chosen(chosen):
                    source = nw.profile(compiled, arrays)
        nw.draw(network, target, color_by=source, before=earlier, depth=depth)
        say(f"Wrote {target}")
