"""Loads and compiles a model, and gets its inputs, as the options that subcommands share say."""

import shlex
import warnings
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import netwright as nw
from netwright.cli import arguments
from netwright.cli.frame import advising
from netwright.cli.reports.models import PLUGIN_HINT
from netwright.cli.tensor_files import Preparation, read_inputs
from netwright.core import UNKNOWN, Dim, Shape, SymbolicDim
from netwright.formats.common.input_shapes import impose_shapes
from netwright.strategies.editing.dimensions import substitute_dimensions
from netwright.strategies.profiling.sizes import timing_shapes
from netwright.strategies.sample_inputs import DEFAULT_SIZE, first_run_infos, sample_inputs, sample_shapes
from netwright.strategies.summary import Summary


def load_model(model: Path, signature: str | None, shape: list[str] | None) -> nw.INetwork:
    """Load a model, with the names that `--shape` gives to sizes.

    Its numbers are left to the command, unless some of the model cannot be read without them.
    """
    network = _loaded(model, signature, arguments.named_shapes(shape or ()))
    shapes = arguments.input_shapes(shape or (), network.required_inputs)
    names = {name: tuple(UNKNOWN if isinstance(size, int) else size for size in each) for name, each in shapes.items()}
    if named := {name: each for name, each in names.items() if any(size is not UNKNOWN for size in each)}:
        _name_sizes(network, named)
    return network


def _loaded(model: Path, signature: str | None, shapes: Mapping[str, Shape]) -> nw.INetwork:
    if shapes:
        with suppress(nw.UnsupportedError):
            if not Summary(network := nw.load(model, signature=signature)).stand_ins:
                return network
    return nw.load(model, signature=signature, shapes=shapes)


def _name_sizes(network: nw.INetwork, shapes: Mapping[str, Shape]) -> None:
    """Rename the sizes that have names all at once, since two may swap or merge, and then free the others."""
    renamed: dict[str, Dim] = {}
    for name, shape in shapes.items():
        info = network.inputs[name].output.info
        nw.require(len(shape) == info.rank, f"the input {name!r} is {info}, so --shape must give it {info.rank} sizes")
        for dim, size in zip(info.shape, shape, strict=True):
            if isinstance(dim, SymbolicDim) and dim.name and size is not UNKNOWN:
                first = renamed.setdefault(dim.name, size)
                nw.require(first == size, f"--shape calls the size {dim} both {first} and {size}; give it one name")
    with network.edit():
        substitute_dimensions(network, renamed)
    impose_shapes(network, shapes)


def fix_sizes(network: nw.INetwork, dim: list[str] | None, shape: list[str] | None) -> None:
    """Give the network's inputs the numbers of `--dim` and `--shape`, in place."""
    for name, size in arguments.dimension_sizes(dim or ()).items():
        nw.fix_dimension(network, name, size)
    for name, sizes in arguments.input_shapes(shape or (), network.required_inputs).items():
        nw.fix_input_shape(network, name, [size if isinstance(size, int) else None for size in sizes])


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


def inputs_to_time(
    network: nw.INetwork,
    files: list[str] | None,
    prepared: Preparation,
    dim: list[str] | None,
    shape: list[str] | None,
    seed: int,
) -> tuple[dict[str, nw.Array], dict[str, tuple[int, ...]]]:
    """Get inputs as `inputs_for` does, but at usual sizes. Also return, and warn of, the shapes that were chosen."""
    if files:
        return inputs_for(network, files, prepared, dim, shape, seed), {}
    sizes, shapes = arguments.dimension_sizes(dim or ()), arguments.input_shapes(shape or (), network.required_inputs)
    found = timing_shapes(network, sizes, shapes)
    if found.chosen is None:
        flags = _flags(found.open, {})
        raise nw.InvalidArgumentError(f"no usual size fits {found.listed()}; add {flags}, or an --input")
    if found.open:
        flags = _flags(found.open, found.chosen)
        warnings.warn(f"sizes vary, so this times {flags}; give the sizes that you use", stacklevel=1)
    return sample_inputs(network.required_inputs, found.chosen, seed), {name: found.chosen[name] for name in found.open}


def _flags(shapes: Mapping[str, Shape], chosen: Mapping[str, tuple[int, ...]]) -> str:
    """Spell the options that give `shapes` the `chosen` numbers, or else have N in their place."""
    flags = {}
    for name, shape in shapes.items():
        sizes = chosen.get(name) or [dim if isinstance(dim, int) else "N" for dim in shape]
        varying = [(dim, size) for dim, size in zip(shape, sizes, strict=True) if isinstance(dim, SymbolicDim)]
        if all(dim.name for dim, _ in varying):
            flags.update({f"{dim.name}={size}": "--dim" for dim, size in varying})
        else:
            flags[f"{name}={','.join(map(str, sizes))}"] = "--shape"
    return " ".join(f"{flag} {shlex.quote(value)}" for value, flag in flags.items())


def compiled_for(
    network: nw.INetwork,
    backends: list[str] | None,
    device: str | None,
    threads: int | None,
    optimize: bool,
    fast_math: bool,
) -> nw.CompiledModel:
    """Compile a network as the options say. If that fails and it has StandIns, the error mentions `--plugin`."""
    with advising(f"The model has StandIn layers. {PLUGIN_HINT}", bool(Summary(network).stand_ins)):
        chosen = arguments.backend_list(backends)
        return nw.compile(network, chosen, threads, optimize, fast_math=fast_math, device=device)


def advising_on_sizes(model: nw.CompiledModel, files: list[str] | None) -> AbstractContextManager[None]:
    """Add to any error inside that symbolic sizes were chosen for the user, if they were."""
    were_chosen = not files and not all(info.is_static for info in model.input_infos.values())
    return advising(f"Symbolic sizes are {DEFAULT_SIZE} unless --dim or --shape sets them.", were_chosen)


def advising_on_chosen(shapes: Mapping[str, tuple[int, ...]]) -> AbstractContextManager[None]:
    """Add to any error inside that `inputs_to_time` chose some `shapes`, if it did."""
    return advising("The sizes were chosen for you; --dim or --shape sets others.", bool(shapes))
