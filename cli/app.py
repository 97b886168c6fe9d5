"""Builds the program from its subcommands, and handles the options that come before one."""

import io
import sys
from typing import Annotated

import typer

import netwright as nw
from netwright.cli import arguments, options
from netwright.cli.commands.backends import backends
from netwright.cli.commands.convert import convert, extract
from netwright.cli.commands.diff import diff
from netwright.cli.commands.draw import draw
from netwright.cli.commands.export import export
from netwright.cli.commands.inspect import inspect, validate
from netwright.cli.commands.optimize import optimize
from netwright.cli.commands.profile import bench, profile
from netwright.cli.commands.quantize import quantize
from netwright.cli.commands.run import compare, run
from netwright.cli.printing import say
from netwright.core.limits import by_default

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for subcommand in (
    inspect,
    validate,
    optimize,
    quantize,
    convert,
    extract,
    export,
    diff,
    run,
    compare,
    profile,
    bench,
    draw,
    backends,
):
    app.command()(subcommand)


def main() -> None:
    """Run the command with the process's arguments."""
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
    plugins: options.Plugins = None,
    limit: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=N",
            help="Change a limit on model files: rank, nesting, layers, tensor_bytes or expanded_bytes. Repeatable.",
        ),
    ] = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Inspect, validate, optimize, quantize, convert, cut, export, run, compare and time neural networks."""
    context.obj = plugins or []
    try:
        context.with_resource(by_default(arguments.limits(limit or ())))
    except nw.NetwrightError as error:
        raise typer.BadParameter(str(error), param_hint="--limit") from None
