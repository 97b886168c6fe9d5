"""One set of layer cases for every backend. Its modules mirror those of `netwright.layers`."""

import functools
import pkgutil
from importlib import import_module

from netwright.testing.cases.case import Case

__all__ = ["Case", "layer_cases"]


@functools.cache
def layer_cases() -> tuple[Case, ...]:
    """What the `cases()` of each module here yields."""
    modules = [import_module(module.name) for module in pkgutil.walk_packages(__path__, f"{__name__}.")]
    return tuple(case for module in modules if hasattr(module, "cases") for case in module.cases())
