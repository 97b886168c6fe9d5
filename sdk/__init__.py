"""Netwright: build, rewrite, save and run neural networks, on Arm NN's architecture."""

import importlib as _importlib
import typing as _typing

from netwright import backends as backends  # registers the stock ones by name, and loads none
from netwright import core as core
from netwright.core import *

__version__ = "0.1.0"
_PACKAGES = "cli", "formats", "layers", "strategies", "testing"

if _typing.TYPE_CHECKING:
    from netwright import layers as layers
    from netwright._exports import *
else:

    def _deferred():
        module = _importlib.import_module("netwright._exports")
        return {name: value for name, value in vars(module).items() if not name.startswith("_")}

    def __getattr__(name):
        if name in _PACKAGES:
            return _importlib.import_module(f"netwright.{name}")
        if name == "__all__":
            return sorted([*core.__all__, *_deferred(), "layers"])
        if name.startswith("_") or name not in (exports := _deferred()):
            raise AttributeError(f"module 'netwright' has no attribute {name!r}")
        globals().update(exports)
        return exports[name]

    def __dir__():
        return sorted({*globals(), *__getattr__("__all__")})
