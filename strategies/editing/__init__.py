"""Edits networks, each edit as a whole or not at all. Layers and tensors are given as objects or by name."""

from netwright.strategies.editing.connections import insert_after, insert_before, remove, remove_unused, replace, rewire
from netwright.strategies.editing.dimensions import fix_dimension, fix_input_shape, free_dimension, rename_dimension
from netwright.strategies.editing.names import rename_input, rename_layer, rename_output, rename_tensor
from netwright.strategies.editing.subgraphs import extract, join

__all__ = [
    "extract",
    "fix_dimension",
    "fix_input_shape",
    "free_dimension",
    "insert_after",
    "insert_before",
    "join",
    "remove",
    "remove_unused",
    "rename_dimension",
    "rename_input",
    "rename_layer",
    "rename_output",
    "rename_tensor",
    "replace",
    "rewire",
]
