"""The functions of the front door. Each runs one or two strategies."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from netwright.core import INetwork, IRule, require
from netwright.core.files import PathLike
from netwright.formats import reader_for, writer_for
from netwright.strategies import CompiledModel, Executor, Optimizer, Report, Validator

__all__ = ["compile", "load", "optimize", "save", "validate"]


def validate(network: INetwork) -> None:
    """Raise one `ValidationError` that lists every fault of `network`, if it has any."""
    _network(network, "validate").execute_strategy(Validator(), nested=True)


def optimize(
    network: INetwork,
    rules: Iterable[IRule] | None = None,
    verify: bool = False,
    *,
    inputs: Mapping[str, Any] | None = None,
    report: Report | None = None,
) -> INetwork:
    """A new, portable network with the same results. `rules` replaces the default set.

    With `verify`, each rewrite is run before and after on CpuRef, on generated values or on those that `inputs`
    lead to, and a wrong one raises `VerificationError`. A `report` is filled with what fired.
    """
    optimizer = Optimizer(rules, verify, inputs=inputs, report=report)
    optimized: INetwork = _network(network, "optimize").execute_strategy(optimizer)
    return optimized


def save(network: INetwork, path: PathLike) -> None:
    """Write `network` in the format that the suffix names. If that fails, an old file stays whole."""
    _network(network, "save").execute_strategy(writer_for(_path(path)))


def load(path: PathLike) -> INetwork:
    """Read a network in the format that the suffix names."""
    return reader_for(_path(path))(_path(path))


def compile(
    network: INetwork,
    backends: Iterable[str] | None = None,
    threads: int | None = None,
    optimize: bool = True,
) -> CompiledModel:
    """Make `network` ready to run. Each layer goes to the first of `backends` that supports it.

    The default is CpuAcc, then CpuRef, with a thread for each core that the process may use.
    """
    executor = Executor(backends, threads, folds_shapes=optimize)
    network = _network(network, "compile")
    model: CompiledModel = (network.execute_strategy(Optimizer()) if optimize else network).execute_strategy(executor)
    return model


def _network(value: INetwork, function: str) -> INetwork:
    require(isinstance(value, INetwork), f"`{function}` takes an INetwork, not {value!r:.80}; `load` reads one")
    return value


def _path(value: PathLike) -> Path:
    require(isinstance(value, str | os.PathLike), f"expected the path of a file, not {value!r:.80}")
    return Path(value)
