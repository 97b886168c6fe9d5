"""Implements `convert` and `extract`, which write a model or a piece of it in any format."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

import netwright as nw
from netwright.cli import arguments, options
from netwright.cli.frame import DivergenceError, Publish, advising, command
from netwright.cli.models import fix_sizes, inputs_for, load_model, preparation
from netwright.cli.reports.models import Check, Conversion, Extraction
from netwright.cli.tensor_files import Preparation
from netwright.cli.verification import verify_conversion
from netwright.formats.registry import writer_for
from netwright.strategies.sample_inputs import seeded_inputs

Opset = Annotated[int | None, typer.Option(metavar="N", help="ONNX: the opset to write.")]
SignedWeights = Annotated[
    bool, typer.Option("--signed-weights", help="ONNX: keep int8 weights, which ONNX Runtime may saturate.")
]
ChannelsLast = Annotated[bool, typer.Option("--channels-last", help="TFLite: make NCHW inputs and outputs NHWC too.")]
Runtime = Annotated[
    str | None, typer.Option("--target", metavar="tflite-micro", help="TFLite: write only what TFLite Micro runs.")
]
Release = Annotated[str | None, typer.Option(metavar="24.05|20.08", help=".armnn: Arm NN's release.")]
Dims = Annotated[
    list[str] | None, typer.Option(metavar="NAME=SIZE", help="Fix a named size in the new file. Repeatable.")
]
Shapes = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=SIZES", help="Fix or name the sizes of an input of MODEL. Repeatable."),
]
Verify = Annotated[bool, typer.Option("--verify", help="Keep the new file only if its runtime gives the same results.")]


def convert(
    context: typer.Context,
    model: options.Model,
    out: options.Target = None,
    output: options.TargetOption = None,
    opset: Opset = None,
    signed_weights: SignedWeights = False,
    channels_last: ChannelsLast = False,
    runtime: Runtime = None,
    release: Release = None,
    dim: Dims = None,
    shape: Shapes = None,
    verify: Verify = False,
    inputs: options.Inputs = None,
    mean: options.Mean = None,
    scale: options.Scale = None,
    quantize: options.Quantize = False,
    seed: options.Seed = 0,
    signature: options.Signature = None,
    in_json: options.Json = False,
    plugins: options.Plugins = None,
) -> None:
    """Write a model in another format, without optimizing it."""
    with command(context, plugins, in_json) as publish:
        nw.require(verify or not inputs, "--input is for --verify; add it")
        prepared = preparation(inputs, mean, scale, quantize)
        target = _Target(arguments.output_path(out, output), opset, signed_weights, channels_last, runtime, release)
        network = load_model(model, signature, shape)
        fix_sizes(network, dim, shape)
        target.write(network, _trial_inputs(network, inputs, prepared, seed) if verify else None, Conversion, publish)


def extract(
    context: typer.Context,
    model: options.Model,
    out: options.Target = None,
    output: options.TargetOption = None,
    starts: Annotated[
        list[str] | None,
        typer.Option(
            "--from", metavar="TENSOR", help="A tensor that becomes an input; by default MODEL's inputs. Repeatable."
        ),
    ] = None,
    ends: Annotated[
        list[str] | None,
        typer.Option(
            "--to", metavar="TENSOR", help="A tensor that becomes an output; by default MODEL's outputs. Repeatable."
        ),
    ] = None,
    opset: Opset = None,
    signed_weights: SignedWeights = False,
    channels_last: ChannelsLast = False,
    runtime: Runtime = None,
    release: Release = None,
    dim: Dims = None,
    shape: Shapes = None,
    verify: Verify = False,
    inputs: options.Inputs = None,
    mean: options.Mean = None,
    scale: options.Scale = None,
    quantize: options.Quantize = False,
    seed: options.Seed = 0,
    signature: options.Signature = None,
    in_json: options.Json = False,
    plugins: options.Plugins = None,
) -> None:
    """Write the piece of a model that computes some tensors from others, which `inspect --layers` lists."""
    with command(context, plugins, in_json) as publish:
        nw.require(verify or not inputs, "--input gives files to --verify; --from names the piece's inputs")
        nw.require(starts or ends, "name the tensors to cut at, with --from, --to or both")
        prepared = preparation(inputs, mean, scale, quantize)
        target = _Target(arguments.output_path(out, output), opset, signed_weights, channels_last, runtime, release)
        network = load_model(model, signature, shape)
        fix_sizes(network, dim, shape)
        with advising(
            "--from gives `inputs` and --to `outputs`; `netwright inspect --layers` lists the tensors.", True
        ):
            piece = nw.extract(network, starts or None, ends or None)
        target.write(piece, _trial_inputs(piece, inputs, prepared, seed) if verify else None, Extraction, publish)


def _trial_inputs(
    network: nw.INetwork, files: list[str] | None, prepared: Preparation, seed: int
) -> dict[str, nw.Array]:
    return inputs_for(network, files, prepared) if files else seeded_inputs(network, seed)


class _Target:
    """A file to write. Its suffix and options are checked at once, before a model is read for nothing."""

    def __init__(
        self,
        path: Path,
        opset: int | None,
        signed_weights: bool,
        channels_last: bool,
        runtime: str | None,
        release: str | None,
    ) -> None:
        flags = {"signed_weights": signed_weights or None, "channels_last": channels_last or None}
        given = {"opset": opset, "target": runtime, "release": release, **flags}
        self._path = path
        self._options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        self._writer = writer_for(path, **self._options)

    def write(
        self, network: nw.INetwork, trial: Mapping[str, nw.Array] | None, report: type[Conversion], publish: Publish
    ) -> None:
        """Write a network and report on it. With `trial` inputs, only if the file gives the network's results."""
        needs_sizes = self._path.suffix.lower() == ".armnn" or self._options.get("target") == "tflite-micro"
        varies = needs_sizes and not all(i.is_static for i in network.input_infos.values())
        checks: list[Check] = []
        with advising("On the command line, --dim NAME=SIZE fixes a size, and --shape NAME=SIZES an input.", varies):
            try:
                if trial is not None:
                    for check in verify_conversion(network, trial, self._path, self._options):
                        checks.append(check)
            except DivergenceError:
                publish(report.of(network, None, checks))
                raise
            network.execute_strategy(self._writer)
        publish(report.of(network, self._path, checks))
