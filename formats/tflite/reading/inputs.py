"""Chooses the names and the types with which a subgraph's inputs are read."""

from netwright.core import UNKNOWN, DimLike, TensorInfo
from netwright.formats.common.input_shapes import Shapes, with_open_sizes
from netwright.formats.common.names import unique_names
from netwright.formats.tflite.schema import Subgraph, Tensor
from netwright.formats.tflite.tensors import given_info_of

Inputs = list[TensorInfo]


def named_inputs(graph: Subgraph) -> dict[str, Tensor]:
    """Map the names that the network gives the inputs to their tensors."""
    return dict(zip(unique_names(tensor.name or "input" for tensor in graph.inputs), graph.inputs, strict=True))


def input_types(graph: Subgraph, shapes: Shapes) -> tuple[Inputs, Inputs]:
    """Return the types twice: with names for the sizes that `shapes` leaves open, and with their stored values."""
    tensors = named_inputs(graph)
    varying = {
        name: _with_named_sizes(tensor, index, len(shapes.get(name, ())))
        for index, (name, tensor) in enumerate(tensors.items())
    }
    named, pinned = with_open_sizes(varying, shapes), []
    for name, tensor in tensors.items():
        info, given = named[name], shapes.get(name, ())
        if info.is_declared and info.rank == len(tensor.shape):
            given = given if len(given) == info.rank else (UNKNOWN,) * info.rank
            sizes = zip(given, info.shape, tensor.shape, strict=True)
            info = info.with_shape(stored if wanted is UNKNOWN else size for wanted, size, stored in sizes)
        pinned.append(info)
    return list(named.values()), pinned


def _with_named_sizes(tensor: Tensor, index: int, given_rank: int) -> TensorInfo:
    """Name the sizes of an input that may change.

    Nothing in a file ties one input's size to another's, so each has a name of its own.
    """
    info, suffix = given_info_of(tensor), f"_{index}" if index else ""
    sizes = tensor.signature if tensor.has_rank else (-1,) * given_rank
    names = [f"axis{axis}{suffix}" if axis else f"batch{suffix}" for axis in range(len(sizes))]
    shape: list[DimLike] = [name if size < 0 else size for name, size in zip(names, sizes, strict=True)]
    return info.with_shape(shape) if info.is_declared and min(sizes, default=0) < 0 else info
