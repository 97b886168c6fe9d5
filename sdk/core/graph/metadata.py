"""Copies the metadata of networks and layers, and hands it on when layers are replaced."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from netwright.core.graph.layer import Layer


def copy_metadata(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """A copy whose lists and dicts can be changed without changing the original's."""
    return {key: copy.deepcopy(value) if isinstance(value, list | dict) else value for key, value in metadata.items()}


def inherit_metadata(heirs: Iterable[Layer], replaced: Iterable[Layer]) -> None:
    """Give each of `heirs` the entries of the `replaced` layers that it lacks. Of those, a later one prevails."""
    if merged := {key: value for layer in replaced for key, value in layer.metadata.items()}:
        for heir in heirs:
            heir.metadata = copy_metadata(merged) | heir.metadata
