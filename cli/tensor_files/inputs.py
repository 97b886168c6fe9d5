"""Matches files to a model's inputs, and reads each by its kind."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from netwright.cli.tensor_files import images, numpy_files
from netwright.cli.tensor_files.image_axes import layout_read_by
from netwright.cli.tensor_files.text import read_text
from netwright.cli.tensor_files.values import Preparation, quantized
from netwright.core import Array, Dim, FileError, INetwork, Shape, TensorInfo, dims, require
from netwright.core.errors import not_found
from netwright.strategies.execution.arguments import bound_sizes
from netwright.strategies.sample_inputs import first_run_infos, given_sizes

# Images and text have no array until it is known which input they are for.
_Source = tuple[Path, Array | None]


def read_inputs(
    files: Iterable[tuple[str | None, Path]],
    network: INetwork,
    sizes: Mapping[str, int],
    shapes: Mapping[str, Shape],
    preparation: Preparation,
) -> dict[str, Array]:
    """Read `files`, each with the name of its input or None, given `sizes` by dimension and `shapes` by input.

    An archive names its arrays. Files and arrays without a name go, in order, to the inputs that are left,
    and last to those that have a default.
    """
    infos = first_run_infos(network)
    defaults_last = sorted(infos, key=network.input_defaults.__contains__)
    sources, known = _matched(files, defaults_last), given_sizes(infos, sizes, shapes)
    require(
        not preparation.normalizes or any(images.is_image(path) for path, _ in sources.values()),
        "--mean and --scale are for images, and no input is one; leave them out",
    )

    def sized(name: str, sizes: Mapping[str, Dim]) -> TensorInfo:
        return infos[name].with_shape(dims.substitute(dim, sizes) for dim in shapes.get(name, infos[name].shape))

    def uncertainty(name: str) -> tuple[bool, bool, int]:
        """Rank a file by how little it says of its shape. Those that say more set the named sizes of the rest."""
        path, array = sources[name]
        return array is None, not images.is_image(path), sum(not isinstance(d, int) for d in sized(name, known).shape)

    inputs: dict[str, Array] = {}
    while sources:
        name = min(sources, key=uncertainty)
        (path, array), info = sources.pop(name), sized(name, known)
        if array is not None:
            bound_sizes({name: sized(name, sizes)}, {name: array.shape})
            quantizes = preparation.quantize and info.quantization and array.dtype.kind == "f"
            array = quantized(array, info, path) if quantizes else numpy_files.restored(array, info)
        elif images.is_image(path):
            array = images.read_image(path, name, info, layout_read_by(network.inputs[name].output), preparation)
        else:
            array = read_text(path, name, info, preparation.quantize)
        inputs[name] = array
        known = bound_sizes({name: infos[name]}, {name: array.shape}) | known
    return {name: inputs[name] for name in infos if name in inputs}


def _matched(files: Iterable[tuple[str | None, Path]], inputs: Collection[str]) -> dict[str, _Source]:
    sources: dict[str, _Source] = {}
    unnamed: list[_Source] = []
    for input_name, path in files:
        for name, array in _labelled(input_name, path, inputs):
            if name is None:
                unnamed.append((path, array))
                continue
            if name not in inputs:
                raise FileError(f"{path}: {not_found('input', name, inputs)}")
            require(name not in sources, f"{path}: the input {name!r} is given twice; give it once")
            sources[name] = path, array
    left = [name for name in inputs if name not in sources]
    if len(unnamed) > len(left):
        raise FileError(f"{unnamed[len(left)][0]}: no input is left for it; the model's inputs are {list(inputs)}")
    return sources | dict(zip(left, unnamed, strict=False))


def _labelled(name: str | None, path: Path, inputs: Collection[str]) -> list[tuple[str | None, Array | None]]:
    if path.suffix.lower() not in numpy_files.SUFFIXES:
        return [(name, None)]
    arrays = numpy_files.read_arrays(path)
    if name is not None:
        if name not in arrays and len(arrays) != 1:
            raise FileError(f"{path}: {not_found('array', name, map(str, arrays))}")
        return [(name, arrays[name] if name in arrays else next(iter(arrays.values())))]
    # `np.savez(path, a, b)` makes these names up.
    made_up = all(key == f"arr_{index}" and key not in inputs for index, key in enumerate(arrays))
    return [(None if made_up else key, array) for key, array in arrays.items()]
