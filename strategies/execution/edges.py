"""Describes how tensors cross between backends, for `model.edges`."""

from enum import auto

import attrs

from netwright.core import BackendId, Choice


class EdgeStrategy(Choice):
    """How a tensor gets across an `Edge`: read where it lies, imported, or copied."""

    DIRECT = auto()
    """The reader takes the tensor where it lies."""
    IMPORTED = auto()
    """A device works in the caller's array."""
    COPIED = auto()


@attrs.frozen
class Edge:
    """A tensor's way from one backend to another. None stands for the caller of `run`."""

    tensor: str
    """At the caller's end, the name of the input or output."""
    source: BackendId | None
    target: BackendId | None
    strategy: EdgeStrategy
