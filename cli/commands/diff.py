"""Implements `diff`, which tells how two models differ without running them."""

import warnings
from pathlib import Path
from typing import Annotated

import typer

from netwright.cli import options
from netwright.cli.frame import DIVERGED, command
from netwright.cli.models import fix_sizes, load_model
from netwright.cli.reports.diff import Diff
from netwright.core.progress import doing


def diff(
    context: typer.Context,
    first: Annotated[Path, typer.Argument(metavar="A", help="The earlier model. The suffix picks the format.")],
    second: Annotated[Path, typer.Argument(metavar="B", help="The later model, in any format.")],
    brief: Annotated[bool, typer.Option("--brief", help="Leave out the list of layers.")] = False,
    shape: options.Shapes = None,
    signature: options.Signature = None,
    in_json: options.Json = False,
    plugins: options.Plugins = None,
) -> None:
    """Show which inputs, outputs, layers, parameters and weights differ between two models."""
    with command(context, plugins, in_json) as publish:
        before, after = (load_model(path, signature, shape) for path in (first, second))
        for network in (before, after):
            fix_sizes(network, None, shape)
        if others := sorted({*before.other_signatures, *after.other_signatures}):
            warnings.warn(f"the signatures {others} are not compared; --signature picks one", stacklevel=1)
        with doing("Comparing"):
            report = Diff.of(before, after, is_brief=brief)
        publish(report)
    if report.differs:
        raise typer.Exit(DIVERGED)
