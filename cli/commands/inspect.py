"""Implements `inspect` and `validate`, which only read model files."""

from typing import Annotated

import typer

import netwright as nw
from netwright.cli import options, reports
from netwright.cli.errors import command
from netwright.cli.models import fix_shapes, load_model
from netwright.cli.printing import say
from netwright.strategies.summary import Summary


def inspect(
    context: typer.Context,
    model: options.Model,
    layers: Annotated[bool, typer.Option("--layers", help="List every layer too.")] = False,
    shape: options.Shapes = None,
    signature: options.Signature = None,
    plugins: options.Plugins = None,
) -> None:
    """Show a model's inputs, outputs, layers and size."""
    with command(context, plugins):
        network = load_model(model, signature, shape)
        fix_shapes(network, shape)
        reports.overview(network)
        if layers:
            say(f"\n{network}")


def validate(
    context: typer.Context,
    model: options.Model,
    shape: options.Shapes = None,
    signature: options.Signature = None,
    plugins: options.Plugins = None,
) -> None:
    """Check a model's structure, types and checksums."""
    with command(context, plugins):
        network = load_model(model, signature, shape)
        fix_shapes(network, shape)
        nw.validate(network)
        summary = Summary(network)
        summary.read_weights()
        say(f"{model} is valid")
        reports.stand_ins(summary)
