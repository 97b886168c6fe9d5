"""Declares the arguments and options that several subcommands share."""

from pathlib import Path
from typing import Annotated

import typer

from netwright.strategies.sample_inputs import DEFAULT_SIZE

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file. The suffix picks the format.")]
Target = Annotated[Path | None, typer.Argument(metavar="[OUT]", help="The file to write. The suffix picks the format.")]
TargetOption = Annotated[Path | None, typer.Option("--output", "-o", metavar="OUT", help="The same as OUT.")]
Signature = Annotated[
    str | None, typer.Option(metavar="NAME", help="Use only this one of the model's signatures, and drop the others.")
]
Json = Annotated[bool, typer.Option("--json", help="Print the report as one JSON object, with whole names.")]
Plugins = Annotated[
    list[Path] | None,
    typer.Option(
        "--plugin", metavar="FILE.py", help="Import a file that adds layers, backends or formats. Repeatable."
    ),
]
Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "--input",
        "-i",
        metavar="[NAME=]FILE",
        help="A .npy file, an image or numbers in text, by name or in order; or a .npz file with the inputs' names. "
        "Repeatable. Without it, the inputs are random.",
    ),
]
Mean = Annotated[
    str | None, typer.Option(metavar="M|R,G,B", help="Subtract this from an image's pixels, which are 0 to 255.")
]
Scale = Annotated[str | None, typer.Option(metavar="S|R,G,B", help="Then divide the pixels by this.")]
Quantize = Annotated[
    bool, typer.Option("--quantize", "-q", help="The files of quantized inputs hold real numbers: quantize them.")
]
Seed = Annotated[int, typer.Option(min=0, metavar="N", help="The seed of random inputs.")]
Dims = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=SIZE", help=f"A symbolic size; else a file's, or {DEFAULT_SIZE}. Repeatable."),
]
Shapes = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=SIZES", help="An input's shape, in numbers or names: image=batch,3,224,224. Repeatable."
    ),
]
TimingDims = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=SIZE", help="A symbolic size; else a file's, 1 for a batch, or a usual one. Repeatable."
    ),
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
    bool, typer.Option(help="Whether to allow Winograd convolution, which is faster but rounds a little more.")
]
Threads = Annotated[int | None, typer.Option(min=1, metavar="N", help="One for each core by default.")]
Runs = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="The timed runs; by default, more for a faster model.")
]
