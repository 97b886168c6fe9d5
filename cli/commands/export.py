"""Implements `export`, which writes a model as an object file and a C header."""

from pathlib import Path
from typing import Annotated

import attrs
import typer

import netwright as nw
from netwright.cli import arguments, options
from netwright.cli.commands.convert import Dims, Shapes
from netwright.cli.frame import command
from netwright.cli.models import fix_sizes, load_model
from netwright.cli.printing import say, section
from netwright.cli.reports.report import Report


@attrs.frozen
class Exporting(nw.Export, Report):
    """The report of `export`."""

    def show(self) -> None:
        sizes = {"code": self.code_bytes, "weights": self.weight_bytes, "workspace": self.workspace_bytes}
        sizes |= {"state": self.state_bytes} if self.state_bytes else {}
        section(f"Bytes for {self.triple} ({self.cpu})", ((name, f"{size:,}") for name, size in sizes.items()))
        say(f"Wrote {self.object_file} and {self.header}; call {self.prefix}_run")


def export(
    context: typer.Context,
    model: options.Model,
    out: Annotated[Path | None, typer.Argument(metavar="[OUT]", help="The .o file, with the .h beside it.")] = None,
    output: options.TargetOption = None,
    triple: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Such as aarch64-linux-gnu or armv7-linux-gnueabihf; this one by default."),
    ] = None,
    cpu: Annotated[
        str | None, typer.Option(metavar="NAME", help="Such as cortex-a76. With --triple, its baseline by default.")
    ] = None,
    fast_math: options.FastMath = True,
    dim: Dims = None,
    shape: Shapes = None,
    signature: options.Signature = None,
    in_json: options.Json = False,
    plugins: options.Plugins = None,
) -> None:
    """Write a model as an object file and a C header, for a program without Python."""
    with command(context, plugins, in_json) as publish:
        exporter = nw.Exporter(arguments.output_path(out, output), triple=triple, cpu=cpu, fast_math=fast_math)
        network = load_model(model, signature, shape)
        fix_sizes(network, dim, shape)
        publish(Exporting(**attrs.asdict(network.execute_strategy(exporter))))
