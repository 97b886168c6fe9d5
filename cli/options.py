"""The arguments and options that several subcommands share."""

import warnings
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

import netwright as nw
from netwright.cli import arguments
from netwright.cli.tensor_files import Preparation, read_inputs
from netwright.strategies.sample_inputs import DEFAULT_SIZE, sample_inputs, sample_shapes
from netwright.strategies.summary import Summary

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file. The suffix picks the format.")]
Target = Annotated[Path | None, typer.Argument(metavar="[OUT]", help="The file to write. The suffix picks the format.")]
TargetOption = Annotated[Path | None, typer.Option("--output", "-o", metavar="OUT", help="The same as OUT.")]
Signature = Annotated[
    str | None, typer.Option(metavar="NAME", help="Use only this one of the model's signatures, and drop the others.")
]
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
    typer.Option(metavar="NAME=SIZES", help="The shape of an input: image=1,3,224,224. Repeatable."),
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


def load_model(model: Path, signature: str | None, shape: list[str] | None) -> nw.INetwork:
    """The model, whose sizes stay symbolic unless some of it cannot be read without `--shape`."""
    if shapes := arguments.named_shapes(shape or ()):
        with suppress(nw.UnsupportedError):
            if not Summary.of(network := nw.load(model, signature=signature)).stand_ins:
                return network
    return nw.load(model, signature=signature, shapes=shapes)


def fix_shapes(network: nw.INetwork, shape: list[str] | None) -> None:
    for name, sizes in arguments.input_shapes(shape or (), network.required_inputs).items():
        nw.fix_input_shape(network, name, sizes)


def preparation(files: list[str] | None, mean: str | None, scale: str | None, quantize: bool) -> Preparation:
    chosen = Preparation(arguments.per_channel("--mean", mean), arguments.per_channel("--scale", scale), quantize)
    nw.require(files or chosen == Preparation(), "--mean, --scale and --quantize are for --input files; add one")
    nw.require(all(chosen.scale), "--scale divides the pixels, so it cannot be 0")
    if any(abs(each) < 1 for each in chosen.scale):
        warnings.warn("--scale divides pixels of 0 to 255; for values of 0 to 1, use --scale 255", stacklevel=2)
    return chosen


def inputs_for(
    network: nw.INetwork,
    files: list[str] | None,
    prepared: Preparation,
    dim: list[str] | None = None,
    shape: list[str] | None = None,
    seed: int = 0,
) -> dict[str, nw.Array]:
    """The arrays in `files`, or else random ones."""
    infos = network.input_infos
    sizes, shapes = arguments.dimension_sizes(dim or ()), arguments.input_shapes(shape or (), network.required_inputs)
    if files:
        return read_inputs([arguments.input_source(text, infos) for text in files], network, sizes, shapes, prepared)
    return sample_inputs(network.required_inputs, sample_shapes(infos, sizes, shapes), seed)
