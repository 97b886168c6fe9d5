"""The subcommands, and the one place where a mistake becomes a message and an exit status."""

import io
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

import netwright as nw
from netwright.cli import arguments, reports
from netwright.cli.printing import complain, say
from netwright.formats import tensor_files, writer_for
from netwright.strategies.sample_inputs import DEFAULT_SIZE, sample_inputs, sample_shapes
from netwright.strategies.summary import Summary

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file. The suffix picks the format.")]
Target = Annotated[Path | None, typer.Argument(metavar="[OUT]", help="The file to write. The suffix picks the format.")]
TargetOption = Annotated[Path | None, typer.Option("--output", "-o", metavar="OUT", help="The same as OUT.")]
Plugins = Annotated[
    list[Path] | None,
    typer.Option("--plugin", metavar="FILE.py", help="Import a file that defines layers or backends. Repeatable."),
]


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="netwright")


def _show_version(wanted: bool) -> None:
    if wanted:
        say(f"netwright {nw.__version__}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    context: typer.Context,
    plugins: Plugins = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Inspect, validate, optimize, convert and run neural networks."""
    context.obj = plugins or []


@contextmanager
def _command(context: typer.Context, plugins: list[Path] | None) -> Iterator[None]:
    """Load the plug-ins, and report what goes wrong."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: complain("warning", message)
            nw.load_plugins(*context.obj, *plugins or ())
            yield
    except BrokenPipeError:
        raise  # Typer ends quietly
    except (nw.NetwrightError, OSError) as error:
        complain("error", "\n".join([str(error), *getattr(error, "__notes__", ())]))
        raise typer.Exit(1) from None
    except MemoryError:
        complain("error", "out of memory; use a smaller model or smaller inputs")
        raise typer.Exit(1) from None
    except KeyboardInterrupt:
        complain("error", "interrupted")
        raise typer.Exit(130) from None


@contextmanager
def _advising(advice: str, applies: bool) -> Iterator[None]:
    """Add the command line's remedy to an error that speaks of the Python API."""
    try:
        yield
    except nw.NetwrightError as error:
        if applies:
            error.add_note(advice)
        raise


@app.command()
def inspect(
    context: typer.Context,
    model: Model,
    layers: Annotated[bool, typer.Option("--layers", help="List every layer too.")] = False,
    plugins: Plugins = None,
) -> None:
    """Show a model's inputs, outputs, layers and size."""
    with _command(context, plugins):
        network = nw.load(model)
        reports.overview(network)
        if layers:
            say(f"\n{network}")


@app.command()
def validate(context: typer.Context, model: Model, plugins: Plugins = None) -> None:
    """Check a model's structure, types and checksums."""
    with _command(context, plugins):
        network = nw.load(model)
        nw.validate(network)
        summary = Summary.of(network)
        summary.read_weights()
        say(f"{model} is valid")
        reports.stand_ins(summary)


@app.command()
def optimize(
    context: typer.Context, model: Model, out: Target = None, output: TargetOption = None, plugins: Plugins = None
) -> None:
    """Write a simpler model with the same results."""
    with _command(context, plugins):
        target = arguments.output_path(out, output)
        writer = writer_for(target)
        network, optimizer = nw.load(model), nw.Optimizer()
        optimized = network.execute_strategy(optimizer)
        summaries = Summary.of(network), Summary.of(optimized)
        optimized.execute_strategy(writer)
        reports.optimization(*summaries, optimizer.report.counts)
        say(f"Wrote {target}")


@app.command()
def convert(
    context: typer.Context, model: Model, out: Target = None, output: TargetOption = None, plugins: Plugins = None
) -> None:
    """Write a model in another format, without optimizing it."""
    with _command(context, plugins):
        target = arguments.output_path(out, output)
        writer = writer_for(target)
        network = nw.load(model)
        network.execute_strategy(writer)
        say(f"Wrote {target}")
        reports.stand_ins(Summary.of(network))


@app.command()
def run(
    context: typer.Context,
    model: Model,
    inputs: Annotated[
        list[str] | None,
        typer.Option(
            "--input",
            "-i",
            metavar="[NAME=]FILE",
            help="A .npy file, by name or in order, or a .npz file with the inputs' names. Repeatable. "
            "Without it, the inputs are random.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Write the outputs to a .npz file, or the only one to .npy."
        ),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="The seed of random inputs.")] = 0,
    dim: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=SIZE", help=f"A symbolic size of random inputs, {DEFAULT_SIZE} by default. Repeatable."
        ),
    ] = None,
    shape: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=SIZES", help="The shape of a random input: image=1,3,224,224. Repeatable."),
    ] = None,
    backends: Annotated[
        list[str] | None,
        typer.Option(
            "--backends", "--backend", metavar="A,B", help="In order of preference; CpuAcc,CpuRef by default."
        ),
    ] = None,
    threads: Annotated[int | None, typer.Option(min=1, metavar="N", help="One for each core by default.")] = None,
    optimize: Annotated[bool, typer.Option(help="Whether to optimize the model first.")] = True,
    placement: Annotated[
        bool, typer.Option("--placement", help="Show each layer's backend, and the reason for each fallback.")
    ] = False,
    plugins: Plugins = None,
) -> None:
    """Run a model on NumPy files or on random inputs."""
    with _command(context, plugins):
        nw.require(not (inputs and (dim or shape)), "--dim and --shape size random inputs; leave them out with --input")
        network = nw.load(model)
        infos = network.input_infos
        if output:
            tensor_files.check_holds(output, network.output_infos)
        if inputs:
            arrays = tensor_files.read_inputs([arguments.input_source(text, infos) for text in inputs], infos)
        else:
            sizes, shapes = arguments.dimension_sizes(dim or ()), arguments.input_shapes(shape or (), infos)
            arrays = sample_inputs(infos, sample_shapes(infos, sizes, shapes), seed)
        with _advising(f"The model has StandIn layers. {reports.PLUGIN_HINT}", bool(Summary.of(network).stand_ins)):
            compiled = nw.compile(network, arguments.backend_list(backends) if backends else None, threads, optimize)
        sizes_were_chosen = not inputs and not all(info.is_static for info in infos.values())
        with _advising(f"Symbolic sizes are {DEFAULT_SIZE} unless --dim or --shape sets them.", sizes_were_chosen):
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
