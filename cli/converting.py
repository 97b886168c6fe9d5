"""The `convert` subcommand."""

import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

import netwright as nw
from netwright.cli import arguments, reports
from netwright.cli.failures import advising, command
from netwright.cli.options import (
    Inputs,
    Mean,
    Model,
    Plugins,
    Quantize,
    Scale,
    Seed,
    Signature,
    Target,
    TargetOption,
    fix_shapes,
    inputs_for,
    load_model,
    preparation,
)
from netwright.cli.printing import complain, say, section
from netwright.cli.running import DIVERGED
from netwright.core.files import writing
from netwright.formats import writer_for
from netwright.strategies.comparison.inputs import seeded_inputs
from netwright.strategies.comparison.outputs import OutputDifference, differences, results_of
from netwright.strategies.summary import Summary


def convert(
    context: typer.Context,
    model: Model,
    out: Target = None,
    output: TargetOption = None,
    opset: Annotated[int | None, typer.Option(metavar="N", help="ONNX: the opset to write.")] = None,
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
        bool, typer.Option("--verify", help="Read the new file back, and keep it only if its results agree.")
    ] = False,
    inputs: Inputs = None,
    mean: Mean = None,
    scale: Scale = None,
    quantize: Quantize = False,
    seed: Seed = 0,
    signature: Signature = None,
    plugins: Plugins = None,
) -> None:
    """Write a model in another format, without optimizing it."""
    with command(context, plugins):
        nw.require(verify or not inputs, "--input is for --verify; add it")
        prepared = preparation(inputs, mean, scale, quantize)
        target = arguments.output_path(out, output)
        given = {"opset": opset, "channels_last": channels_last or None, "release": release}
        options = {name: value for name, value in given.items() if value is not None}
        writer = writer_for(target, **options)
        network = load_model(model, signature, shape)
        for name, size in arguments.dimension_sizes(dim or ()).items():
            nw.fix_dimension(network, name, size)
        fix_shapes(network, shape)
        varies = target.suffix.lower() == ".armnn" and not all(i.is_static for i in network.input_infos.values())
        with advising("On the command line, --dim NAME=SIZE fixes a size, and --shape NAME=SIZES an input.", varies):
            if verify:
                arrays = inputs_for(network, inputs, prepared) if inputs else seeded_inputs(network, seed)
                _report(_round_trip(network, arrays, target, options), target)
            network.execute_strategy(writer)
        say(f"Wrote {target}")
        reports.stand_ins(Summary.of(network))


def _round_trip(
    network: nw.INetwork, inputs: Mapping[str, nw.Array], target: Path, options: Mapping[str, Any]
) -> list[OutputDifference]:
    """Through a trial file with the same bytes, since the target may be the only copy of the model."""
    with advising("--verify has to run the model; leave it out to convert anyway.", True):
        before = results_of(network, inputs)
    with writing(target), tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as folder:
        trial = Path(folder, target.name)
        try:
            with warnings.catch_warnings(action="ignore", category=nw.RoundingWarning):
                writer = writer_for(trial, **options)
                network.execute_strategy(writer)
        except (nw.UnsupportedError, nw.FileError) as error:
            raise type(error)(str(error).replace(str(trial), str(target))) from error
        orders = getattr(writer, "input_permutations", {}), getattr(writer, "output_permutations", {})
        after = results_of(nw.load(trial), _as_written(inputs, orders[0]))
    return differences(network, _as_written(before, orders[1]), after)


def _as_written(arrays: Mapping[str, nw.Array], permutations: Mapping[str, tuple[int, ...]]) -> dict[str, nw.Array]:
    return {name: each.transpose(permutations[name]) if name in permutations else each for name, each in arrays.items()}


def _report(found: list[OutputDifference], target: Path) -> None:
    rows = [(each.name, f"{each.error:.3g}", f"{each.allowed:.3g}", "DIFFERS" * each.is_too_large) for each in found]
    section("Read back", [("output", "error", "allowed", ""), *rows])
    if any(each.is_too_large for each in found):
        remedy = "convert without --verify, and `netwright compare` finds the first layer that differs"
        complain("error", f"{target} was not written, as its results would differ; {remedy}")
        raise typer.Exit(DIVERGED)
