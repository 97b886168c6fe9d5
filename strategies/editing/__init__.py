"""Edits networks, each edit as a whole or not at all. Layers and tensors are given as objects or by name."""

from netwright.strategies.editing.connections import insert_after, insert_before, remove, remove_unused, replace, rewire
from netwright.strategies.editing.dimensions import fix_dimension, fix_input_shape, free_dimension, rename_dimension
from netwright.strategies.editing.names import rename_input, rename_layer, rename_output, rename_tensor
from netwright.strategies.editing.partitions import outline, partition
from netwright.strategies.editing.states import CarriedState, io_to_state, state_to_io
from netwright.strategies.editing.subgraphs import extract, join

__all__ = [
    "CarriedState",
    "extract",
    "fix_dimension",
    "fix_input_shape",
    "free_dimension",
    "insert_after",
    "insert_before",
    "io_to_state",
    "join",
    "outline",
    "partition",
    "remove",
    "remove_unused",
    "rename_dimension",
    "rename_input",
    "rename_layer",
    "rename_output",
    "rename_tensor",
    "replace",
    "rewire",
    "state_to_io",
]
