"""Edits that hold as a whole or not at all. Each takes a network, and its layers and tensors as objects or by name."""

from netwright.strategies.editing.dimensions import fix_dimension, fix_input_shape, free_dimension, rename_dimension
from netwright.strategies.editing.pieces import extract, join
from netwright.strategies.editing.renaming import rename_input, rename_layer, rename_output, rename_tensor
from netwright.strategies.editing.wiring import insert_after, insert_before, remove, remove_unused, replace, rewire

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
