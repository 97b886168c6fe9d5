"""Collects the layer cases, on which every backend and format is tested.

A family's cases have the same path here as its layers have under `netwright.layers`. Any module here that defines
`cases()` adds what that yields.
"""

import functools

from netwright.core.importing import import_package
from netwright.testing.cases.case import Case

__all__ = ["Case", "layer_cases"]


@functools.cache
def layer_cases() -> tuple[Case, ...]:
    """Return the stock cases: small uses of every layer type, with their expected results."""
    return tuple(case for module in import_package(__name__) if hasattr(module, "cases") for case in module.cases())
