"""The arguments and options that several subcommands share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

import netwright as nw
from netwright.cli import arguments
from netwright.formats import tensor_files
from netwright.strategies.sample_inputs import DEFAULT_SIZE, sample_inputs, sample_shapes

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file. The suffix picks the format.")]
Target = Annotated[Path | None, typer.Argument(metavar="[OUT]", help="The file to write. The suffix picks the format.")]
TargetOption = Annotated[Path | None, typer.Option("--output", "-o", metavar="OUT", help="The same as OUT.")]
Plugins = Annotated[
    list[Path] | None,
    typer.Option("--plugin", metavar="FILE.py", help="Import a file that defines layers or backends. Repeatable."),
]
Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "--input",
        "-i",
        metavar="[NAME=]FILE",
        help="A .npy file, by name or in order, or a .npz file with the inputs' names. Repeatable. "
        "Without it, the inputs are random.",
    ),
]
Seed = Annotated[int, typer.Option(min=0, metavar="N", help="The seed of random inputs.")]
Dims = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=SIZE", help=f"A symbolic size of random inputs, {DEFAULT_SIZE} by default. Repeatable."),
]
Shapes = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=SIZES", help="The shape of a random input: image=1,3,224,224. Repeatable."),
]
Backends = Annotated[
    list[str] | None,
    typer.Option("--backends", "--backend", metavar="A,B", help="In order of preference; CpuAcc,CpuRef by default."),
]
Device = Annotated[
    str | None,
    typer.Option(metavar="N|NAME", help="A device's number in `netwright backends`, or a part of its name."),
]
Optimize = Annotated[bool, typer.Option(help="Whether to optimize the model first.")]
FastMath = Annotated[
    bool, typer.Option(help="Whether to allow Winograd convolution, which spreads NaN and infinity over a tile.")
]
Threads = Annotated[int | None, typer.Option(min=1, metavar="N", help="One for each core by default.")]


def given_inputs(infos: Mapping[str, nw.TensorInfo], files: list[str]) -> dict[str, nw.Array]:
    return tensor_files.read_inputs([arguments.input_source(text, infos) for text in files], infos)


def inputs_for(
    infos: Mapping[str, nw.TensorInfo],
    files: list[str] | None,
    dim: list[str] | None,
    shape: list[str] | None,
    seed: int,
) -> dict[str, nw.Array]:
    """The arrays in `files`, or else random ones."""
    if files:
        nw.require(not (dim or shape), "--dim and --shape size random inputs; leave them out with --input")
        return given_inputs(infos, files)
    sizes, shapes = arguments.dimension_sizes(dim or ()), arguments.input_shapes(shape or (), infos)
    return sample_inputs(infos, sample_shapes(infos, sizes, shapes), seed)
