"""Implements `quantize`, which writes a model in int8, or with packed weights."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

import netwright as nw
from netwright.cli import arguments, options
from netwright.cli.commands.convert import ChannelsLast, Dims, Shapes, SignedWeights
from netwright.cli.frame import command
from netwright.cli.models import fix_sizes, load_model, preparation
from netwright.cli.reports.quantization import Quantizing
from netwright.cli.tensor_files import Preparation, is_image, read_samples, sample_files
from netwright.core.progress import counting, doing
from netwright.formats.registry import writer_for
from netwright.strategies.drawing.visualizer import format_for
from netwright.strategies.quantization.calibration import spread

_MOST_SAMPLES = 500
_TARGETS = {".onnx": "onnx", ".tflite": "tflite", ".armnn": "armnn"}


def quantize(
    context: typer.Context,
    model: options.Model,
    out: options.Target = None,
    output: options.TargetOption = None,
    calibration: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Images, .npy or .npz files, one for each sample, in subfolders too."),
    ] = None,
    samples: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help=f"The most files to use, spread evenly; {_MOST_SAMPLES} by default."),
    ] = None,
    mean: options.Mean = None,
    scale: options.Scale = None,
    target: Annotated[
        str | None,
        typer.Option(metavar="RUNTIME", help="onnx, tflite, tflite-micro or armnn. By default OUT's suffix picks it."),
    ] = None,
    integer_io: Annotated[bool, typer.Option("--integer-io", help="Make the inputs and outputs int8 too.")] = False,
    min_agreement: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="Give layers more bits until this share of samples keeps its top class."),
    ] = None,
    keep_float: Annotated[
        list[str] | None, typer.Option(metavar="LAYER", help="A layer to leave in float. Repeatable.")
    ] = None,
    report: Annotated[bool, typer.Option("--report", help="Rank the layers by the error that they cause.")] = False,
    picture: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw that report, as a .html, .svg or .dot file.")
    ] = None,
    weights: Annotated[
        int | None, typer.Option(metavar="8|4", help="Quantize only the weights, to so many bits, without calibration.")
    ] = None,
    block_size: Annotated[
        int | None, typer.Option(metavar="N", help="For --weights: how many weights share a scale.")
    ] = None,
    signed_weights: SignedWeights = False,
    channels_last: ChannelsLast = False,
    dim: Dims = None,
    shape: Shapes = None,
    signature: options.Signature = None,
    in_json: options.Json = False,
    plugins: options.Plugins = None,
) -> None:
    """Write a model in int8, with scales fitted to a folder of samples, or quantize only its weights."""
    with command(context, plugins, in_json) as publish:
        path = arguments.output_path(out, output)
        _check_choice(
            calibration,
            weights,
            block_size,
            for_calibration={
                "--samples": samples,
                "--mean": mean,
                "--scale": scale,
                "--target": target,
                "--integer-io": integer_io or None,
                "--min-agreement": min_agreement,
                "--report": report or None,
                "--picture": picture,
            },
        )
        nw.require(
            min_agreement is None or 0 < min_agreement <= 1,
            f"--min-agreement is a share above 0 and up to 1, such as 0.98, not {min_agreement}",
        )
        target = target or _TARGETS.get(path.suffix.lower())
        writer_options: dict[str, Any] = {"signed_weights": signed_weights, "channels_last": channels_last}
        if target == "tflite-micro" and path.suffix.lower() == ".tflite":
            writer_options["target"] = target
        writer_options = {name: value for name, value in writer_options.items() if value}
        _check_outputs(path, writer_options, picture)
        files = sample_files(calibration) if calibration else []
        network = load_model(model, signature, shape)
        fix_sizes(network, dim, shape)
        used, found = spread(files, samples or _MOST_SAMPLES), None
        if weights is not None:
            quantized = nw.quantize_weights(network, weights, block_size=block_size, keep_float=keep_float or ())
        else:
            inputs = read_samples(used, network, _preparation(used, network, mean, scale))
            with doing("Quantizing"), counting("files") as count:

                def show(stage: str, done: int, total: int | None) -> None:
                    count.unit, count.done, count.total = f"({stage})", done, total

                quantizer = nw.Quantizer(
                    inputs,
                    target=target,
                    integer_io=integer_io,
                    min_agreement=min_agreement,
                    keep_float=keep_float or (),
                    progress=show,
                )
                quantized = network.execute_strategy(quantizer)
                found = quantizer.report() if report or picture else None
        nw.save(quantized, path, **writer_options)
        if picture:
            nw.draw(quantized, picture, color_by=found)
        publish(Quantizing.of(network, quantized, path, picture, len(used), len(files), found))


def _check_choice(
    calibration: Path | None, weights: int | None, block_size: int | None, for_calibration: dict[str, object]
) -> None:
    """Refuse anything but one way to quantize, with only the options that it has."""
    nw.require(
        (calibration is None) != (weights is None),
        "give either --calibration FOLDER, to compute in int8, or --weights 8 or 4, to quantize only the weights",
    )
    nw.require(weights in (None, 8, 4), f"--weights takes 8 or 4, not {weights}")
    nw.require(weights or block_size is None, "--block-size is for --weights; leave it out")
    for flag, value in for_calibration.items():
        nw.require(calibration or value is None, f"{flag} is for --calibration, not for --weights; leave it out")


def _check_outputs(path: Path, writer_options: dict[str, Any], picture: Path | None) -> None:
    """Refuse files that could not be written, before minutes are spent on them."""
    writer_for(path, **writer_options)
    if picture:
        format_for(picture)
    for each in filter(None, (path, picture)):
        nw.require(each.parent.is_dir(), f"{each}: cannot be written; make the folder {each.parent} first")
        nw.require(not each.is_dir(), f"{each}: is a folder; name a file to write")


def _preparation(files: Sequence[Path], network: nw.INetwork, mean: str | None, scale: str | None) -> Preparation:
    """Parse `--mean` and `--scale`, and warn if they seem forgotten: scales fitted to raw pixels suit nothing else."""
    prepared = preparation(list(map(str, files)), mean, scale, quantize=False)
    takes_floats = any(info.data_type.is_float for info in network.required_inputs.values())
    if takes_floats and not prepared.normalizes and all(map(is_image, files)):
        warnings.warn(
            "calibrating on pixels of 0 to 255; give the --mean and --scale that the model was trained with, "
            "or --scale 1 if it takes these",
            stacklevel=1,
        )
    return prepared
