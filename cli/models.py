"""Loads and compiles a model, and gets its inputs, as the options that subcommands share say."""

import warnings
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import netwright as nw
from netwright.cli import arguments, reports
from netwright.cli.errors import advising
from netwright.cli.tensor_files import Preparation, read_inputs
from netwright.strategies.sample_inputs import DEFAULT_SIZE, first_run_infos, sample_inputs, sample_shapes
from netwright.strategies.summary import Summary


def load_model(model: Path, signature: str | None, shape: list[str] | None) -> nw.INetwork:
    """Load a model. Its sizes stay symbolic, unless some of it cannot be read without `--shape`."""
    if shapes := arguments.named_shapes(shape or ()):
        with suppress(nw.UnsupportedError):
            if not Summary(network := nw.load(model, signature=signature)).stand_ins:
                return network
    return nw.load(model, signature=signature, shapes=shapes)


def fix_shapes(network: nw.INetwork, shape: list[str] | None) -> None:
    """Give the network's inputs the shapes of `--shape`, in place."""
    for name, sizes in arguments.input_shapes(shape or (), network.required_inputs).items():
        nw.fix_input_shape(network, name, sizes)


def preparation(files: list[str] | None, mean: str | None, scale: str | None, quantize: bool) -> Preparation:
    """Parse and check `--mean`, `--scale` and `--quantize`."""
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
    """Read the network's inputs from `files`, or else make random ones."""
    infos = first_run_infos(network)
    sizes, shapes = arguments.dimension_sizes(dim or ()), arguments.input_shapes(shape or (), network.required_inputs)
    if files:
        return read_inputs([arguments.input_source(text, infos) for text in files], network, sizes, shapes, prepared)
    return sample_inputs(network.required_inputs, sample_shapes(infos, sizes, shapes), seed)


def compiled_for(
    network: nw.INetwork,
    backends: list[str] | None,
    device: str | None,
    threads: int | None,
    optimize: bool,
    fast_math: bool,
) -> nw.CompiledModel:
    """Compile a network as the options say. If that fails and it has StandIns, the error mentions `--plugin`."""
    with advising(f"The model has StandIn layers. {reports.PLUGIN_HINT}", bool(Summary(network).stand_ins)):
        chosen = arguments.backend_list(backends)
        return nw.compile(network, chosen, threads, optimize, fast_math=fast_math, device=device)


def advising_on_sizes(model: nw.CompiledModel, files: list[str] | None) -> AbstractContextManager[None]:
    """Add to any error inside that symbolic sizes were chosen for the user, if they were."""
    were_chosen = not files and not all(info.is_static for info in model.input_infos.values())
    return advising(f"Symbolic sizes are {DEFAULT_SIZE} unless --dim or --shape sets them.", were_chosen)
