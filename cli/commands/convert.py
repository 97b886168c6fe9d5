"""Implements `convert`, which writes a model in another format."""

from typing import Annotated

import typer

import netwright as nw
from netwright.cli import arguments, options, reports
from netwright.cli.errors import advising, command
from netwright.cli.models import fix_shapes, inputs_for, load_model, preparation
from netwright.cli.printing import say
from netwright.cli.verification import verify_conversion
from netwright.formats.registry import writer_for
from netwright.strategies.sample_inputs import seeded_inputs
from netwright.strategies.summary import Summary


def convert(
    context: typer.Context,
    model: options.Model,
    out: options.Target = None,
    output: options.TargetOption = None,
    opset: Annotated[int | None, typer.Option(metavar="N", help="ONNX: the opset to write.")] = None,
    signed_weights: Annotated[
        bool, typer.Option("--signed-weights", help="ONNX: keep int8 weights, which ONNX Runtime may saturate.")
    ] = False,
    channels_last: Annotated[
        bool, typer.Option("--channels-last", help="TFLite: make NCHW inputs and outputs NHWC too.")
    ] = False,
    release: Annotated[str | None, typer.Option(metavar="24.05|20.08", help=".armnn: Arm NN's release.")] = None,
    dim: Annotated[
        list[str] | None, typer.Option(metavar="NAME=SIZE", help="Fix a named size in the new file. Repeatable.")
    ] = None,
    shape: Annotated[
        list[str] | None, typer.Option(metavar="NAME=SIZES", help="Fix an input's shape in the new file. Repeatable.")
    ] = None,
    verify: Annotated[
        bool, typer.Option("--verify", help="Keep the new file only if its runtime gives the same results.")
    ] = False,
    inputs: options.Inputs = None,
    mean: options.Mean = None,
    scale: options.Scale = None,
    quantize: options.Quantize = False,
    seed: options.Seed = 0,
    signature: options.Signature = None,
    plugins: options.Plugins = None,
) -> None:
    """Write a model in another format, without optimizing it."""
    with command(context, plugins):
        nw.require(verify or not inputs, "--input is for --verify; add it")
        prepared = preparation(inputs, mean, scale, quantize)
        target = arguments.output_path(out, output)
        flags = {"signed_weights": signed_weights or None, "channels_last": channels_last or None}
        given = {"opset": opset, "release": release, **flags}
        writer_options = {name: value for name, value in given.items() if value is not None}
        writer = writer_for(target, **writer_options)
        network = load_model(model, signature, shape)
        for name, size in arguments.dimension_sizes(dim or ()).items():
            nw.fix_dimension(network, name, size)
        fix_shapes(network, shape)
        varies = target.suffix.lower() == ".armnn" and not all(i.is_static for i in network.input_infos.values())
        with advising("On the command line, --dim NAME=SIZE fixes a size, and --shape NAME=SIZES an input.", varies):
            if verify:
                arrays = inputs_for(network, inputs, prepared) if inputs else seeded_inputs(network, seed)
                verify_conversion(network, arrays, target, writer_options)
            network.execute_strategy(writer)
        say(f"Wrote {target}")
        reports.stand_ins(Summary(network))
